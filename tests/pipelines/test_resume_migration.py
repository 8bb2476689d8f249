"""Resuming the files of edgeface 0.2.0. The fixtures are literal copies of its format."""

import json
import os
from pathlib import Path

import pytest
from PIL import Image
from videos import read_video, write_video

LEGACY_OPTIONS = (
    '{"detector": "npd+mtcnn", "draw": null, "crop": null, "align": null, "template": "arcface", "blur": null, '
    '"track": false, "margin": 0.25, "style": "blur", "quality": null, "memory": 30, "every_frame": false, '
    '"keep_sound": false, "frames": null, "preset": null, "min_face": null, "max_face": null, "threshold": null, '
    '"backend": null, "precision": null, "rotations": null, "models": null, "nms": null, "zones": null, "ignore": null}'
)
IMAGE_LINE = '{"source": "in/a.jpg", "width": 512, "height": 256, "faces": []}\n'
"""The image has a face, so this line shows that it was not processed again."""
FRAME_LINE = '{"source": "in/c.mp4", "frame": 0, "time": 0.0, "width": 512, "height": 256, "faces": []}\n'
RUN_START, RUN_END = 1_700_000_000, 1_700_000_100
RESUME = ("in", "--resume", "faces.jsonl")


def set_mtime(path, timestamp):
    os.utime(path, (timestamp, timestamp))


def write_legacy_log(results, blur_directory=None):
    blur_value = json.dumps(blur_directory and os.path.abspath(blur_directory))
    Path(".faces.jsonl.options").write_text(LEGACY_OPTIONS.replace('"blur": null', f'"blur": {blur_value}'))
    Path("faces.jsonl").write_text(results)
    set_mtime(".faces.jsonl.options", RUN_START)
    set_mtime("faces.jsonl", RUN_END)


def read_face_counts():
    records = map(json.loads, Path("faces.jsonl").read_text().splitlines())
    return [(record["source"], len(record["faces"])) for record in records]


@pytest.fixture(autouse=True)
def input_directory(tmp_path, sample_image):
    (directory := tmp_path / "in").mkdir()
    for name in ("a.jpg", "b.jpg"):
        Image.fromarray(sample_image[:256]).save(directory / name)
    write_video(directory / "c.mp4", [sample_image[:256]] * 2)
    for path in directory.iterdir():
        set_mtime(path, RUN_START - 1000)


@pytest.mark.parametrize("options", [(), ("--margin", 0.25, "--jobs", 1, "--ca-file", __file__)])
@pytest.mark.parametrize(
    "last_lines", ["", IMAGE_LINE, FRAME_LINE, '{"source": "in/b.jpg", "error": "damaged"}\n', '{"source": "in/b.j']
)
def test_legacy_log_resumes(detect, options, last_lines):
    write_legacy_log(IMAGE_LINE + last_lines)
    for _ in range(2):
        assert detect(*RESUME, *options) == (0, [], "")
        assert read_face_counts() == [("in/a.jpg", 0), ("in/b.jpg", 1), ("in/c.mp4", 1), ("in/c.mp4", 1)]


def test_redirected_output_without_an_options_file_resumes(detect):
    Path("faces.jsonl").write_text(IMAGE_LINE)
    assert detect(*RESUME)[0] == 0 and read_face_counts()[:2] == [("in/a.jpg", 0), ("in/b.jpg", 1)]


def test_legacy_log_rejects_other_options(detect):
    write_legacy_log(IMAGE_LINE)
    status, _, errors = detect(*RESUME, "--margin", 0.5, "--threshold", 0)
    assert status == 2 and "another --margin, --threshold:" in errors
    assert Path(".faces.jsonl.options").read_text() == LEGACY_OPTIONS


def test_file_modified_after_the_legacy_run_is_processed_again(detect):
    write_legacy_log(IMAGE_LINE)
    set_mtime("in/a.jpg", RUN_END + 1)
    assert detect(*RESUME)[0] == 0 and read_face_counts()[:2] == [("in/a.jpg", 1), ("in/b.jpg", 1)]


@pytest.mark.parametrize("options", [(), ("--margin", 0.25)])
def test_killed_legacy_blur_resumes(detect, options):
    Path("out").mkdir()
    for name in ("a.jpg", "b.jpg", ".0123456789ab.jpg"):  # b.jpg was written, but its record was not.
        Image.new("RGB", (8, 8)).save(f"out/{name}")
        set_mtime(f"out/{name}", RUN_END + 1)
    write_legacy_log(IMAGE_LINE, "out")
    for _ in range(2):
        status, _, errors = detect(*RESUME, "--blur", "out", *options)
        assert status == 0 and "in/a.jpg: no face was detected" in errors
    assert sorted(os.listdir("out")) == ["a.jpg", "b.jpg", "c.mp4"] and len(read_video("out/c.mp4")) == 2
    with Image.open("out/a.jpg") as skipped_copy, Image.open("out/b.jpg") as new_copy:
        assert (skipped_copy.size, new_copy.size) == ((8, 8), (512, 256))


@pytest.mark.parametrize(
    ("image_format", "mtime"), [("JPEG", RUN_START - 1), ("JPEG", RUN_END + 3600), ("PNG", RUN_END)]
)
def test_file_that_the_legacy_run_did_not_write_is_kept(detect, image_format, mtime):
    Path("out").mkdir()
    Image.new("RGB", (8, 8)).save("out/b.jpg", image_format)
    set_mtime("out/b.jpg", mtime)
    original_bytes = Path("out/b.jpg").read_bytes()
    write_legacy_log(IMAGE_LINE, "out")
    status, _, errors = detect(*RESUME, "--blur", "out")
    assert status == 1 and "--overwrite" in errors and Path("out/b.jpg").read_bytes() == original_bytes
