"""`edgeface detect --resume`."""

import json
import os
import resource
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from conftest import run_python
from PIL import Image
from videos import write_video

from edgeface.pipelines.resume_log import ResumeLog, open_resume_log

RESUME = ("--resume", "faces.jsonl")
COMPLETE_LISTING = sorted(
    [
        *((f"photos/{index:02d}.jpg", -1, False) for index in range(12)),
        *(("photos/05.mp4", frame, False) for frame in range(4)),
    ]
)
KILL_SCRIPT = """
import os, signal, sys
from pathlib import Path
from edgeface.cli import main

replace = Path.replace

def replace_or_kill(self, target):
    if Path(target).name == "b.png":
        os.kill(os.getpid(), signal.SIGKILL)
    return replace(self, target)

Path.replace = replace_or_kill
main(sys.argv[1:])
"""
"""Runs a command, and kills it just before the output b.png would be renamed from its temporary name."""


@pytest.fixture
def library(tmp_path, sample_image):
    (directory := tmp_path / "photos").mkdir()
    for index in range(12):
        Image.fromarray(np.roll(sample_image[:256], 9 * index, 1)).save(directory / f"{index:02d}.jpg")
    write_video(directory / "05.mp4", [sample_image[:256]] * 4)
    return directory


def save_image(path, pixels):
    Path(path).parent.mkdir(exist_ok=True)
    Image.fromarray(pixels).save(path)


def read_records(path="faces.jsonl"):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def read_listing():
    """Return the sorted (source, frame, has_error) of each record."""
    return sorted((record["source"], record.get("frame", -1), "error" in record) for record in read_records())


def read_face_counts(path="faces.jsonl"):
    return [(record["source"], len(record["faces"])) for record in read_records(path)]


@pytest.mark.parametrize("line_count", [0, 3, 8, 15])
@pytest.mark.parametrize("outputs", [(), ("--crop", "crops", "--draw", "photos/drawn")])
def test_interrupted_run_resumes(detect, library, monkeypatch, line_count, outputs):
    command, append_record = ("photos", *RESUME, "--jobs", 2, *outputs), ResumeLog.append_record

    def append_until_interrupted(self, media, record):
        if len(read_records()) == line_count:
            with open("faces.jsonl", "a") as file:  # As after a power failure.
                file.write('{"source": "photos/0')
            raise KeyboardInterrupt
        append_record(self, media, record)

    with monkeypatch.context() as patch:
        patch.setattr(ResumeLog, "append_record", append_until_interrupted)
        assert detect(*command)[0] == 130
    for _ in range(2):
        assert detect(*command) == (0, [], "")
        assert read_listing() == COMPLETE_LISTING
    if outputs:
        assert (len(os.listdir("crops")), len(list(library.glob("drawn/[!.]*")))) == (16, 13)


def test_failure_is_listed_until_a_retry_succeeds(detect, library):
    (library / "03.jpg").write_bytes(b"junk")
    for _ in range(2):
        assert detect("photos", *RESUME)[0] == 1
        assert len(read_listing()) == 16 and ("photos/03.jpg", -1, True) in read_listing()
    shutil.copy(library / "04.jpg", library / "03.jpg")
    assert detect(library, *RESUME)[0] == 0
    assert len(read_listing()) == 16 and not any(has_error for *_, has_error in read_listing())


def test_foreign_files_and_other_options_are_rejected(detect, library):
    Path("notes.txt").write_text("original")
    Path("out").mkdir()
    Path("out/00.jpg").write_text("original")
    status, _, errors = detect("photos", "--resume", "notes.txt")
    assert status == 2 and "line 1 of notes.txt" in errors and not list(Path().glob(".notes*"))
    assert detect("photos", *RESUME, "--draw", "out")[0] == 1
    assert Path("notes.txt").read_text() == Path("out/00.jpg").read_text() == "original"
    status, _, errors = detect("photos", *RESUME, "--crop", "out", "--zone", "0,0,99,99")
    assert status == 2 and "another --draw, --crop, --zone:" in errors


def test_live_sources_are_rejected(detect):
    os.mkfifo("pipe")
    for source in ("pipe", "-"):
        status, _, errors = detect(source, *RESUME)
        assert status == 2 and "cannot be resumed" in errors


def test_same_relative_path_in_another_working_directory(detect, tmp_path, monkeypatch, sample_image):
    save_image("2023/IMG_1.jpg", sample_image)
    save_image("2024/IMG_1.jpg", sample_image[256:] // 8)
    for directory in ("2023", "2024", "2023", "2024"):
        monkeypatch.chdir(tmp_path / directory)
        assert detect(".", "--resume", "../faces.jsonl", "--draw", "../out", "--overwrite")[0] == 0
    assert read_face_counts("../faces.jsonl") == [("IMG_1.jpg", 1), (str(tmp_path / "2024/IMG_1.jpg"), 0)]
    for name, expected_height in {"IMG_1.jpg": 512, "IMG_1-2.jpg": 256}.items():
        with Image.open(tmp_path / "out" / name) as copy:
            assert copy.height == expected_height


def test_moved_directory_resumes(detect, tmp_path, monkeypatch, sample_image):
    save_image("old/a.jpg", sample_image)
    monkeypatch.chdir("old")
    assert detect(".", *RESUME)[0] == 0
    monkeypatch.chdir((tmp_path / "old").rename(tmp_path / "new"))
    save_image("b.jpg", sample_image)
    assert detect(".", *RESUME)[0] == 0
    assert read_face_counts() == [("a.jpg", 1), ("b.jpg", 1)]


def test_replaced_file_gets_a_new_record_and_output(detect, sample_image):
    for name in ("a.bmp", "b.bmp"):
        save_image(f"in/{name}", sample_image)
    command = ("in", *RESUME, "--draw", "out")
    assert detect(*command)[0] == 0
    original_status = os.stat("in/a.bmp")
    save_image("in/a.bmp", np.zeros_like(sample_image))  # The size and the modification time stay the same.
    os.utime("in/a.bmp", ns=(original_status.st_atime_ns, original_status.st_mtime_ns))
    assert detect(*command) == (0, [], "")
    assert read_face_counts() == [("in/b.bmp", 1), ("in/a.bmp", 0)]
    with Image.open("out/a.bmp.png") as copy:
        assert not np.array(copy).any()

    Path("out/a.bmp.png").write_text("edited by the user")
    save_image("in/a.bmp", sample_image)
    status, _, errors = detect(*command)
    assert status == 1 and "--overwrite" in errors and Path("out/a.bmp.png").read_text() == "edited by the user"


def test_concurrent_run_is_rejected(detect, library):
    Path("link.jsonl").symlink_to("faces.jsonl")
    with open_resume_log(Path("faces.jsonl"), {}, {}, []):
        for name in ("faces.jsonl", "link.jsonl"):
            status, _, errors = detect("photos", "--resume", name)
            assert status == 2 and "in use by another run" in errors
    assert detect("photos", *RESUME)[0] == 0 and read_listing() == COMPLETE_LISTING


def test_killed_blur_keeps_its_warnings_and_leaves_no_temporary_files(detect, sample_image):
    save_image("in/a.png", np.zeros((64, 64), np.uint8))
    save_image("in/b.png", sample_image[:256])
    command = ("in", *RESUME, "--blur", "out", "--jobs", 1)
    assert run_python("-c", KILL_SCRIPT, "detect", *command).returncode == -signal.SIGKILL
    assert read_face_counts() == [("in/a.png", 0)] and list(Path("out").glob(".*.png"))
    status, _, errors = detect(*command)
    assert status == 0 and errors.count("in/a.png: no face was detected") == 1
    assert sorted(os.listdir("out")) == ["a.png", "b.png"]


@pytest.mark.parametrize("size_limit", [700, 1900])
def test_full_disk_ends_the_run_without_a_partial_line(detect, library, size_limit):
    """The limits are reached during an image and during the video."""

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, size_limit))

    process = run_python("-B", "-m", "edgeface", "detect", "photos", *RESUME, preexec_fn=limit_file_size)
    assert (process.returncode, process.stderr) == (2, "edgeface: cannot write to faces.jsonl: File too large\n")
    assert Path("faces.jsonl").read_text().endswith("}\n") and 2 <= len(read_records()) < 16
    assert detect("photos", *RESUME)[0] == 0 and read_listing() == COMPLETE_LISTING
