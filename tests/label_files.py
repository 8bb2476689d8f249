"""Builders of small labeled datasets. Every image is 200x100 pixels, and the default label is `BOX`."""

import json

from PIL import Image

BOX = [20, 10, 60, 70]
YOLO_BOX = "0 0.2 0.4 0.2 0.6\n"
IMAGE = None
"""The content that makes `write_files` create an image."""


def build_voc(name="face", coordinates=(21, 11, 60, 70), object_xml="", header_xml=""):
    box = "".join(f"<{tag}>{value}</{tag}>" for tag, value in zip(("xmin", "ymin", "xmax", "ymax"), coordinates))
    size = "<size><width>200</width><height>100</height></size>"
    face = f"<object><name>{name}</name>{object_xml}<bndbox>{box}</bndbox></object>"
    return f"<annotation>\n{header_xml}{size}\n{face}\n</annotation>\n"


def build_coco(file_name="a.jpg", annotations=({"bbox": [20, 10, 40, 60]},), **top_level):
    document = {
        "images": [{"id": 1, "file_name": file_name}],
        "annotations": [{"image_id": 1, **annotation} for annotation in annotations],
    }
    return json.dumps(document | top_level, indent=1)


def write_files(root, contents_by_name):
    """Create files from text, bytes or `IMAGE`, and return `root`."""
    for name, content in contents_by_name.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is IMAGE:
            Image.new("RGB", (200, 100)).save(path)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return root
