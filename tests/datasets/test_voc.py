"""The Pascal VOC reader."""

import pytest
from label_files import IMAGE, build_voc, write_files

from edgeface.datasets.label_discovery import read_labels


@pytest.mark.parametrize(
    ("coordinates", "database", "expected"),
    [
        ((1, 1, 200, 100), "The VOC2007 Database", [0, 0, 200, 100]),
        ((21, 11, 60, 70), "roboflow.ai", [20, 10, 60, 70]),
        ((20, 10, 60, 70), "Unknown", [20, 10, 60, 70]),
        ((0, 10, 60, 70), "", [0, 10, 60, 70]),
        ((20.5, 10, 60, 70), "", [20.5, 10, 60, 70]),
    ],
)
def test_coordinates_are_one_based_unless_the_file_shows_otherwise(tmp_path, coordinates, database, expected):
    xml = build_voc(coordinates=coordinates, header_xml=f"<source><database>{database}</database></source>")
    (image,) = read_labels(write_files(tmp_path, {"a.jpg": IMAGE, "a.xml": xml}))
    assert image.boxes.tolist() == [expected]


def test_one_zero_coordinate_makes_the_whole_dataset_zero_based(tmp_path):
    labels = {"a.xml": build_voc(coordinates=(20, 10, 60, 70)), "b.xml": build_voc(coordinates=(0, 10, 60, 70))}
    images = read_labels(write_files(tmp_path, {"a.jpg": IMAGE, "b.jpg": IMAGE, **labels}))
    assert [image.boxes[0, 0] for image in images] == [20, 0]


def test_difficult_faces_are_ignored(tmp_path):
    labels = {"a.xml": build_voc(object_xml="<difficult>1</difficult>"), "b.xml": build_voc()}
    images = read_labels(write_files(tmp_path, {"a.jpg": IMAGE, "b.jpg": IMAGE, **labels}))
    assert [image.ignored.tolist() for image in images] == [[True], [False]]


def test_classes_selects_categories_by_name(tmp_path):
    labels = {"a.xml": build_voc("with_mask"), "b.xml": build_voc("without_mask")}
    write_files(tmp_path, {"a.jpg": IMAGE, "b.jpg": IMAGE, **labels})
    with pytest.raises(ValueError, match=r"with_mask, without_mask.*--classes"):
        read_labels(tmp_path)
    assert [len(image.boxes) for image in read_labels(tmp_path, classes=["with_mask"])] == [1, 0]
    assert [len(image.boxes) for image in read_labels(tmp_path, classes=["all"])] == [1, 1]


@pytest.mark.parametrize(
    ("xml", "message"),
    [
        (build_voc()[:-20], "a.xml"),
        (build_voc().replace("<xmin>21</xmin>", ""), "lacks a bndbox"),
        (build_voc(coordinates=(1, 1, "inf", 9)), "not finite"),
        (build_voc(coordinates=(0.1, 0.1, 0.5, 0.5)), "must be in pixels"),
        (build_voc().replace("200", "400"), "a resized copy"),
        ("<annotations/>", "root element"),
    ],
)
def test_invalid_xml_error_names_the_cause(tmp_path, xml, message):
    with pytest.raises(ValueError, match=message):
        read_labels(write_files(tmp_path, {"a.jpg": IMAGE, "a.xml": xml}))
