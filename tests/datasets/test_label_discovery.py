"""Finding labels in the directory layouts that tools export."""

import json

import numpy as np
import pytest
from label_files import BOX, IMAGE, YOLO_BOX, build_coco, build_voc, write_files
from PIL import Image

from edgeface.cli import main
from edgeface.datasets.label_discovery import LabelsNotFoundError, read_labels


@pytest.mark.parametrize(
    ("argument", "image_name", "label_files"),
    [
        (".", "a.jpg", {"a.xml": build_voc()}),
        (".", "a.JPG", {"a.TXT": YOLO_BOX, "classes.txt": "face\n", "readme.txt": "hello"}),
        (".", "IMG_1.jpg", {"img_1.txt": YOLO_BOX}),
        (".", "a.jpg", {"a.jpg.txt": YOLO_BOX}),
        (".", "a.jpg", {"_annotations.coco.json": build_coco(), "other.json": "{}"}),
        (".", "JPEGImages/a.jpg", {"Annotations/a.xml": build_voc(), "ImageSets/Main/train.txt": "a\n"}),
        ("JPEGImages", "JPEGImages/a.jpg", {"Annotations/a.xml": build_voc()}),
        (".", "images/train/a.jpg", {"labels/train/a.txt": YOLO_BOX, "labels/val/a.txt": "invalid"}),
        ("images/train", "images/train/a.jpg", {"labels/train/a.txt": YOLO_BOX, "data.yaml": "names: {0: face}"}),
        ("images/train", "images/train/a.jpg", {"labels/train/a.txt": YOLO_BOX, "labels/val/b.txt": YOLO_BOX}),
        ("data.yaml", "train/images/a.jpg", {"train/labels/a.txt": YOLO_BOX, "data.yaml": "names: ['face', 'cat']"}),
        (".", "obj_train_data/a.jpg", {"obj_train_data/a.txt": "0 .1 .1 .3 .1 .3 .7 .1 .7", "obj.names": "face"}),
        (".", "images/default/a.jpg", {"annotations/instances_default.json": build_coco()}),
        ("train2017", "train2017/a.jpg", {"annotations/instances_train2017.json": build_coco()}),
        (".", "images/a.jpg", {"result.json": build_coco("C:\\export\\images\\a.jpg")}),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_every_layout_gives_the_same_face(tmp_path, caplog, argument, image_name, label_files, encoding):
    encoded = {name: ("\r\n" + text.replace("\n", " \r\n\r\n")).encode(encoding) for name, text in label_files.items()}
    root = write_files(tmp_path / "dataset", {image_name: IMAGE, **encoded})
    (image,) = read_labels(root / argument)
    assert image.path == root / image_name
    assert not image.ignored.any()
    np.testing.assert_allclose(image.boxes, [BOX], atol=1e-4)
    assert "no image" not in caplog.text


def test_coco_file_name_selects_the_split_of_images_with_equal_names(tmp_path):
    write_files(tmp_path, {"train/a.jpg": IMAGE, "val/a.jpg": IMAGE, "annotations/instances_val.json": build_coco()})
    assert [image.path for image in read_labels(tmp_path)] == [tmp_path / "val/a.jpg"]


def test_unlabeled_image_is_negative_in_yolo_and_skipped_in_voc(tmp_path):
    write_files(tmp_path, {"a.jpg": IMAGE, "b.jpg": IMAGE, "a.txt": YOLO_BOX, "a.xml": build_voc()})
    assert [len(image.boxes) for image in read_labels(tmp_path, formats=["yolo"])] == [1, 0]
    assert [len(image.boxes) for image in read_labels(tmp_path)] == [1]
    with pytest.raises(LabelsNotFoundError):
        read_labels(tmp_path, formats=["coco"])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            {"labels.json": build_coco(), "labels_old.json": build_coco(annotations=[{"bbox": [5, 5, 9, 9]}])},
            r"labels\.json and .*labels_old\.json have different labels for .*a\.jpg",
        ),
        ({"a.txt": YOLO_BOX, "labels/a.txt": "0 .5 .5 .1 .1"}, r"a\.txt and .*a\.txt have different labels"),
        ({"a.xml": build_voc(), "a.jpg.xml": build_voc("cat")}, r"a\.xml and .*a\.jpg\.xml have different labels"),
        (
            {"labels.json": build_coco(images=[{"id": index, "file_name": "a.jpg"} for index in (1, 2)])},
            r"lists .*a\.jpg twice",
        ),
    ],
)
def test_conflicting_labels_are_rejected(tmp_path, files, message):
    with pytest.raises(ValueError, match=message):
        read_labels(write_files(tmp_path, {"a.jpg": IMAGE, **files}))


@pytest.mark.parametrize(
    "files", [{"all.json": build_coco(), "train.json": build_coco()}, {"a.txt": YOLO_BOX, "labels/a.txt": YOLO_BOX}]
)
def test_identical_copies_of_labels_are_accepted(tmp_path, caplog, files):
    (image,) = read_labels(write_files(tmp_path, {"a.jpg": IMAGE, **files}))
    np.testing.assert_allclose(image.boxes, [BOX], atol=1e-4)
    assert "no image" not in caplog.text


@pytest.mark.parametrize(("suffix", "content"), [(".txt", YOLO_BOX), (".xml", build_voc())])
def test_label_file_without_an_image_is_reported(tmp_path, caplog, suffix, content):
    write_files(tmp_path, {"images/a.jpg": IMAGE, f"labels/orphan{suffix}": content})
    with pytest.raises(LabelsNotFoundError, match=f"orphan{suffix} matches no image"):
        read_labels(tmp_path / "images")
    write_files(tmp_path, {f"labels/a{suffix}": content})
    assert len(read_labels(tmp_path / "images")) == 1
    assert f"orphan{suffix} matches no image" in caplog.text


def test_eval_reads_a_directory(tmp_path, sample_image, capsys):
    Image.fromarray(sample_image).save(tmp_path / "a.png")
    write_files(tmp_path, {"a.txt": "0 0.44 0.236 0.166 0.207", "orphan.txt": YOLO_BOX})
    assert main(["eval", "yolo", str(tmp_path), "--json"]) == 0
    output, errors = capsys.readouterr()
    assert json.loads(output)["results"][0]["AP"] == 1
    assert "orphan.txt matches no image" in errors
