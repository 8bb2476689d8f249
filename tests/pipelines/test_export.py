"""`edgeface export`, checked with the readers of each format: pycocotools, supervision, `csv` and ExifTool."""

import csv
import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
import supervision
from conftest import FACE
from PIL import Image
from pycocotools.coco import COCO

from edgeface.cli import main
from edgeface.utils.system import SAMPLE_IMAGE_PATH

BOX = [10.0, 20.0, 50.0, 80.0]
LANDMARKS = [[20.0, 40.0], [40.0, 40.0], [30.0, 50.0], [22.0, 65.0], [38.0, 65.0]]
DETECTED_FACE = {"xyxy": BOX, "confidence": 0.9, "landmarks": LANDMARKS}
EXPECTED_AREA = {"X": 0.15, "Y": 0.5, "W": 0.2, "H": 0.6, "Unit": "normalized"}
STORING_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}
NAMED_REGION = "{Name=Ada,Type=Face,Area={X=0.8,Y=0.5,W=0.1,H=0.2,Unit=normalized}}"
REGION_ARGUMENT = f"-RegionInfo={{AppliedToDimensions={{W=200,H=100,Unit=pixel}},RegionList=[{NAMED_REGION}]}}"
ATTRIBUTE_STYLE_SIDECAR = """<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/"><!-- a comment -->
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description rdf:about="uuid:1" xmlns:own="urn:own" own:note="a&#10;b"
  xmlns:mwg-rs="http://www.metadataworkinggroup.com/schemas/regions/" xmlns:a="http://ns.adobe.com/xmp/sType/Area#">
<own:text>Zoë &amp; c&#13;d</own:text>
<mwg-rs:Regions><rdf:Description><mwg-rs:RegionList><rdf:Seq><rdf:li>
<rdf:Description mwg-rs:Name="Ada" mwg-rs:Type="Face"><mwg-rs:Area a:x="0.8" a:y="0.5" a:w="0.1" a:h="0.2"/>
</rdf:Description></rdf:li></rdf:Seq></mwg-rs:RegionList></rdf:Description></mwg-rs:Regions>
</rdf:Description></rdf:RDF></x:xmpmeta><?xpacket end="w"?>"""


@pytest.fixture
def export(capsys, tmp_path, monkeypatch):
    """Runs the command in a directory with `images/a.jpg`, and returns its status and its standard error."""
    monkeypatch.chdir(tmp_path)
    Path("images").mkdir()
    Image.new("RGB", (200, 100)).save("images/a.jpg")
    save_records(create_record())

    def run_export(*arguments, detections="faces.jsonl"):
        return main(["export", str(detections), *arguments]), capsys.readouterr().err

    return run_export


def create_record(source="images/a.jpg", faces=(DETECTED_FACE,), **position):
    return json.dumps({"source": source, **position, "width": 200, "height": 100, "faces": faces})


def save_records(*records):
    Path("faces.jsonl").write_text("".join(f"{record}\n" for record in records))


def read_rows():
    with open("faces.csv", newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def run_exiftool(*arguments):
    if not shutil.which("exiftool") and not os.environ.get("CI"):
        pytest.skip("requires ExifTool")
    return subprocess.run(["exiftool", "-q", *arguments], capture_output=True, check=True).stdout


def read_tags(*paths):
    return json.loads(run_exiftool("-json", "-struct", "-XMP:all", "-Warning", "-Error", *paths))


def get_region_names(tags):
    return [region.get("Name") for region in tags["RegionInfo"]["RegionList"]]


def test_coco_is_read_by_pycocotools_and_supervision(export):
    Path("images/sub").mkdir()
    shutil.copy("images/a.jpg", "images/sub/empty.jpg")
    save_records(create_record(), create_record("images/sub/empty.jpg", []))
    assert export("--coco", "coco.json")[0] == 0
    coco = COCO("coco.json")
    assert [image["file_name"] for image in coco.imgs.values()] == ["a.jpg", "sub/empty.jpg"]
    (annotation,) = coco.loadAnns(coco.getAnnIds(imgIds=1, catIds=coco.getCatIds(["face"])))
    assert (annotation["bbox"], annotation["area"], annotation["score"]) == ([10, 20, 40, 60], 2400, 0.9)
    assert np.reshape(annotation["keypoints"], (5, 3))[:, :2].tolist() == LANDMARKS
    assert len(coco.loadRes(coco.dataset["annotations"]).anns) == 1
    dataset = supervision.DetectionDataset.from_coco("images", "coco.json")
    assert [detections.xyxy.tolist() for _, _, detections in dataset] == [[BOX], []]


def test_yolo_is_read_by_supervision(export):
    shutil.copy("images/a.jpg", "images/b.jpg")
    save_records(create_record(), create_record("images/b.jpg", []))
    assert export("--yolo", "labels")[0] == 0
    dataset = supervision.DetectionDataset.from_yolo("images", "labels", "labels/data.yaml")
    boxes = {Path(path).name: detections.xyxy.round(3).tolist() for path, _, detections in dataset}
    assert dataset.classes == ["face"] and boxes == {"a.jpg": [BOX], "b.jpg": []}


def test_frames_are_exported_with_their_tracks(export):
    face = DETECTED_FACE | {"landmarks": None, "track_id": 7}
    save_records(*(create_record("images/clip.mp4", [face], frame=index, time=index / 2) for index in range(2)))
    status, errors = export("--coco", "coco.json", "--yolo", "labels", "--csv", "faces.csv", "--xmp", "--images", ".")
    assert status == 0 and "skipped 1 videos" in errors
    coco = COCO("coco.json")
    assert coco.imgs[2]["file_name"] == "images/clip.mp4.frame-000001.jpg" and coco.anns[2]["track_id"] == 7
    assert Path("labels/images/clip.mp4.frame-000001.txt").read_text() == "0 0.150000 0.500000 0.200000 0.600000\n"
    assert [(row["time"], row["track_id"], row["nose_x"]) for row in read_rows()] == [
        ("0.0", "7", ""),
        ("0.5", "7", ""),
    ]


def test_images_with_one_stem_get_no_yolo_label(export):
    save_records(create_record(), create_record("images/A.png"), create_record("images/b.jpg"))
    status, errors = export("--yolo", "labels")
    assert status == 1 and "would share" in errors and sorted(os.listdir("labels")) == ["b.txt", "data.yaml"]


def test_csv_keeps_file_names_and_makes_no_formula(export):
    formulas = ["=1+1.jpg", "+a.jpg", "-a.jpg", "@SUM(1).jpg", "\t=a.jpg", "\r=a.jpg", " =a.jpg", "\uff1da.jpg"]
    plain_names = ['a,"b"\n=c.jpg', "a;=1.jpg", "Zoë.jpg"]
    save_records(*map(create_record, formulas + plain_names), create_record("empty.jpg", []))
    assert export("--csv", "faces.csv")[0] == 0
    *rows, empty_row = read_rows()
    assert [row["source"] for row in rows] == [f"./{name}" for name in formulas] + plain_names
    assert [float(rows[0][name]) for name in ("left", "top", "right", "bottom", "nose_y")] == [*BOX, 50]
    assert (empty_row["source"], empty_row["face"], empty_row["left"]) == ("empty.jpg", "", "")
    assert '\n"a;=1.jpg",' in Path("faces.csv").read_text()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_saved_detections_are_read_whole(export, encoding):
    lines = [create_record("a.jpg"), "", create_record("b.jpg"), " ", create_record("a.jpg"), create_record("c.jpg")]
    Path("faces.jsonl").write_bytes("\r\n".join(lines).encode(encoding))
    assert export("--csv", "faces.csv") == (0, "")
    assert [row["source"] for row in read_rows()] == ["a.jpg", "b.jpg", "c.jpg"]


def test_latest_record_of_an_image_is_used(export):
    save_records('{"source": "images/a.jpg", "error": "corrupt"}', create_record(), create_record(faces=[]))
    status, errors = export("--coco", "coco.json")
    assert status == 0 and "1 records are superseded" in errors and not COCO("coco.json").anns


def test_failed_and_truncated_records_are_reported(export):
    Path("faces.jsonl").write_text(f'{{"source": "b.jpg", "error": "corrupt"}}\n{create_record()}\n{{"source": "c')
    status, errors = export("--csv", "faces.csv")
    assert status == 1 and "b.jpg: detection failed: corrupt" in errors and "line 3 is truncated" in errors
    assert len(read_rows()) == 1


@pytest.mark.parametrize(
    "line", ["[]", "7", "text", '{"source": "a"}', create_record(faces=[1]), create_record().replace("10.0", "NaN")]
)
def test_invalid_line_writes_nothing(export, line):
    save_records(create_record(), line)
    status, errors = export("--csv", "faces.csv")
    assert status == 2 and "line 2 of faces.jsonl" in errors and not Path("faces.csv").exists()


def test_existing_files_and_inputs_are_protected(export):
    Path("labels").mkdir()
    Path("labels/a.txt").write_text("by hand")
    status, errors = export("--csv", "faces.csv", "--yolo", "labels")
    assert status == 2 and "--overwrite" in errors and not Path("faces.csv").exists()
    assert Path("labels/a.txt").read_text() == "by hand"
    for input_path in ("faces.jsonl", "images/a.jpg"):
        status, errors = export("--csv", input_path, "--overwrite")
        assert status == 2 and "never replaced" in errors
    assert export("--csv", "out", "--coco", "out")[0] == export()[0] == 2
    assert export("--yolo", "labels", "--overwrite")[0] == 0 and Path("labels/a.txt").read_text().startswith("0 ")


def test_run_is_exported_through_standard_input(export, capsys, monkeypatch):
    main(["detect", str(SAMPLE_IMAGE_PATH)])
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(capsys.readouterr().out.encode())))
    assert export("--csv", "faces.csv", detections="-")[0] == 0
    assert [float(row["left"]) for row in read_rows()] == pytest.approx(FACE[:, 0], abs=8)


def test_resume_log_is_exported_from_another_directory(export, monkeypatch):
    shutil.copy(SAMPLE_IMAGE_PATH, "images/a.jpg")
    assert main(["detect", "images", "--resume", "log.jsonl"]) == 0
    monkeypatch.chdir("images")
    assert export("--xmp", detections="../log.jsonl")[0] == 0 and Path("a.jpg.xmp").exists()


@pytest.mark.parametrize("suffix", [".jpg", ".tif", ".heic"])
def test_xmp_regions_refer_to_stored_image_in_every_orientation(export, suffix):
    pillow_heif.register_heif_opener()
    upright = Image.new("L", (200, 100))
    upright.paste(255, (10, 20, 50, 70))
    stored_images = {}
    for orientation in range(1, 9):
        stored = upright.transpose(STORING_TRANSPOSES[orientation]) if orientation > 1 else upright
        exif = Image.Exif()
        exif[0x0112] = orientation
        stored.save(f"{orientation}{suffix}", exif=exif.tobytes())
        stored_images[f"{orientation}{suffix}"] = stored
    save_records(*(create_record(name, [DETECTED_FACE | {"xyxy": upright.getbbox()}]) for name in stored_images))
    assert export("--xmp") == (0, "edgeface: wrote 8 XMP sidecars\n")
    all_tags = read_tags(*(f"{name}.xmp" for name in stored_images))
    for tags, stored in zip(all_tags, stored_images.values(), strict=True):
        (region,) = tags["RegionInfo"]["RegionList"]
        assert tags["RegionInfo"]["AppliedToDimensions"] == {"W": stored.width, "H": stored.height, "Unit": "pixel"}
        assert (region["Name"], region["Type"], tags.get("Warning")) == ("Unknown", "Face", None)
        center, size = np.reshape([region["Area"][name] for name in "XYWH"], (2, 2)) * stored.size
        assert [*(center - size / 2), *(center + size / 2)] == pytest.approx(stored.getbbox(), abs=0.01)


@pytest.mark.parametrize("sidecar_name", ["a.jpg.xmp", "a.xmp"])
@pytest.mark.parametrize("has_regions", [False, True])
def test_exiftool_sidecar_loses_nothing(export, sidecar_name, has_regions):
    tag_arguments = ["-Rating=4", "-Subject=Zoë", "-Description=a & b", *[REGION_ARGUMENT] * has_regions]
    run_exiftool(*tag_arguments, f"images/{sidecar_name}")
    (expected_tags,) = read_tags(f"images/{sidecar_name}")
    assert export("--xmp", "--region-name", "<A & B>")[0] == 0
    (tags,) = read_tags("images/a.jpg.xmp")
    assert tags["RegionInfo"]["RegionList"].pop() == {"Name": "<A & B>", "Type": "Face", "Area": EXPECTED_AREA}
    assert tags == {"RegionInfo": tags["RegionInfo"]} | expected_tags | {"SourceFile": "images/a.jpg.xmp"}


def test_linked_sidecar_keeps_its_text_and_mode_and_rerun_adds_nothing(export):
    target = Path("target.xmp")
    target.write_text(ATTRIBUTE_STYLE_SIDECAR)
    target.chmod(0o640)
    Path("images/a.jpg.xmp").symlink_to("../target.xmp")
    assert export("--xmp", "--region-name", "")[0] == 0
    content = target.read_text()
    assert all(text in content for text in ("<!-- a comment -->", '"a&#10;b"', "Zoë &amp; c&#13;d", "<?xpacket end"))
    assert get_region_names(read_tags(target)[0]) == ["Ada", None] and target.stat().st_mode & 0o777 == 0o640
    save_records(create_record(faces=[DETECTED_FACE, DETECTED_FACE | {"xyxy": [148, 35, 172, 65]}]))
    assert export("--xmp") == (0, "edgeface: wrote 0 XMP sidecars\n") and target.read_text() == content


def test_sidecar_does_not_hide_embedded_regions(export):
    run_exiftool(REGION_ARGUMENT, "-overwrite_original", "images/a.jpg")
    image_content = Path("images/a.jpg").read_bytes()
    assert export("--xmp")[0] == 0 and Path("images/a.jpg").read_bytes() == image_content
    assert get_region_names(read_tags("images/a.jpg.xmp")[0]) == ["Ada", "Unknown"]


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [
        (ATTRIBUTE_STYLE_SIDECAR[:300], "not well-formed"),
        ("<html/>", "rdf:RDF"),
        (
            ATTRIBUTE_STYLE_SIDECAR.replace(
                "<mwg-rs:RegionList>",
                '<mwg-rs:AppliedToDimensions xmlns:d="http://ns.adobe.com/xap/1.0/sType/Dimensions#" d:w="100" '
                'd:h="200"/><mwg-rs:RegionList>',
            ),
            "100x200",
        ),
    ],
    ids=["truncated", "not XMP", "rotated"],
)
def test_unusable_sidecar_is_unchanged(export, content, expected_error):
    Path("images/a.jpg.xmp").write_text(content)
    status, errors = export("--xmp", "--overwrite")
    assert status == 1 and expected_error in errors and Path("images/a.jpg.xmp").read_text() == content


def test_changed_or_missing_image_gets_no_sidecar(export):
    Image.new("RGB", (100, 200)).save("images/a.jpg")
    save_records(create_record(), create_record("images/missing.jpg"))
    status, errors = export("--xmp")
    assert status == 1 and "is 100x200" in errors and "is not a file" in errors and os.listdir("images") == ["a.jpg"]
