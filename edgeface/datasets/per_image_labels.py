"""The steps that Pascal VOC and YOLO have in common, as formats with one label file per image."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from edgeface.datasets.annotations import AnnotatedImage, Annotation
from edgeface.datasets.categories import select_face_categories
from edgeface.datasets.validation import ImageSize, log_label_summary, validate_labels


class ImageLabels(NamedTuple):
    """The content of one label file."""

    image_path: Path
    annotations: list[Annotation]
    """The objects of every category."""
    declared_size: ImageSize | None = None


@contextlib.contextmanager
def wrap_label_errors(location: Path | str) -> Iterator[None]:
    """Add `location`, a label file or one of its lines, to the message of a parsing error."""
    try:
        yield
    except (ValueError, SyntaxError) as error:  # `ElementTree.ParseError` is a `SyntaxError`.
        raise ValueError(f"invalid labels in {location}: {error}") from error


def build_annotated_images(
    directory: Path, labels: Sequence[ImageLabels], classes: Sequence[str], declared_categories: Iterable[str] = ()
) -> list[AnnotatedImage]:
    """Keep the faces of `labels`, validate them and log a summary.

    Args:
        directory: The dataset's directory, for messages.
        labels: One entry per image.
        classes: See `select_face_categories`.
        declared_categories: The names in the dataset's class lists, which may include unused ones.
    """
    category_counts = Counter(annotation.category for entry in labels for annotation in entry.annotations)
    with wrap_label_errors(directory):
        face_categories = select_face_categories(list(dict.fromkeys([*category_counts, *declared_categories])), classes)
        images = []
        for entry in labels:
            faces = [annotation for annotation in entry.annotations if annotation.category in face_categories]
            images.append(AnnotatedImage.from_annotations(entry.image_path, faces))
        validate_labels(images, [entry.declared_size for entry in labels])
    log_label_summary(directory, images, category_counts, face_categories)
    return images
