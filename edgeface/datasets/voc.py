"""Reader of Pascal VOC XML labels.

The VOC development kit defines a box by 1-based, inclusive pixel indices, so xmin=1 and xmax=W span an image of width
W. Subtracting 1 from xmin and ymin converts that to xyxy. Some tools, such as LabelImg, write 0-based coordinates
instead, which need no conversion.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from edgeface.datasets.annotations import AnnotatedImage, Annotation
from edgeface.datasets.per_image_labels import ImageLabels, build_annotated_images, wrap_label_errors
from edgeface.datasets.text_files import read_unicode_text
from edgeface.datasets.validation import parse_declared_size

BOX_TAGS = ("xmin", "ymin", "xmax", "ymax")
ONE_BASED_OFFSET = np.array([1, 1, 0, 0])
LABELIMG_DATABASE_NAME = "Unknown"
"""The text that LabelImg writes in <source><database>."""


def is_voc_file(path: Path) -> bool:
    """Return whether an XML file has VOC's root element. It need not be valid XML."""
    return "<annotation" in read_unicode_text(path)


def read_voc(directory: Path, label_paths: Mapping[Path, Path], classes: Sequence[str] = ()) -> list[AnnotatedImage]:
    """Read one XML file per image.

    Coordinates are 1-based unless any file comes from LabelImg, or has a coordinate that is fractional or below 1.

    Args:
        directory: The dataset's directory, for messages.
        label_paths: The label file of each image path.
        classes: See `select_face_categories`.
    """
    labels, is_zero_based = [], False
    for image_path, label_path in label_paths.items():
        with wrap_label_errors(label_path):
            root = ElementTree.fromstring(read_unicode_text(label_path).strip())
            if root.tag != "annotation":
                raise ValueError(f"the root element of Pascal VOC is <annotation>, got <{root.tag}>")
            annotations = [_parse_object(element) for element in root.findall("object")]
            size = parse_declared_size(root.findtext("size/width"), root.findtext("size/height"))
        labels.append(ImageLabels(image_path, annotations, size))
        is_zero_based |= root.findtext("source/database", "").strip() == LABELIMG_DATABASE_NAME
        is_zero_based |= not all(_is_pixel_index(annotation.box).all() for annotation in annotations)
    if not is_zero_based:
        for entry in labels:
            for annotation in entry.annotations:
                annotation.box[:] -= ONE_BASED_OFFSET
    return build_annotated_images(directory, labels, classes)


def _is_pixel_index(coordinates: np.ndarray) -> np.ndarray:
    return (coordinates >= 1) & (coordinates % 1 == 0)


def _parse_object(element: ElementTree.Element) -> Annotation:
    coordinates = [element.findtext(f"bndbox/{tag}") for tag in BOX_TAGS]
    if not all(coordinates):
        raise ValueError("an object lacks a bndbox with xmin, ymin, xmax and ymax")
    box = np.array(coordinates, float)
    if not np.isfinite(box).all():
        raise ValueError(f"the bndbox {box.tolist()} is not finite")
    is_difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")
    return Annotation(element.findtext("name", "").strip(), box, ignored=is_difficult)
