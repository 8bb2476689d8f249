"""The outputs of a live source never replace those of an earlier or concurrent run."""

import os
import re
import subprocess
import sys
from datetime import datetime
from pathlib import Path

from videos import write_video

from edgeface.pipelines.live_names import reserve_live_name

START_TIME = datetime(2027, 1, 10, 8, 30)


def test_concurrent_runs_in_one_second_get_distinct_names(tmp_path):
    with (
        reserve_live_name(Path("stdin.mp4"), START_TIME, [tmp_path / "crops"]) as first_name,
        reserve_live_name(Path("stdin.mp4"), START_TIME, [tmp_path / "copies", tmp_path / "crops"]) as second_name,
    ):
        assert (first_name.name, second_name.name) == ("stdin-20270110-083000.mp4", "stdin-20270110-083000-2.mp4")
    assert list(tmp_path.glob("*/*")) == []


def test_name_of_an_existing_output_is_skipped_and_stale_locks_are_removed(tmp_path):
    outputs = ["stdin-20270110-083000-2.mp4", "stdin-20270110-083000.mp4.id-7.jpg"]
    for name in [*outputs, ".edgeface-live-stdin-20270109-120000.lock"]:
        (tmp_path / name).touch()
    with reserve_live_name(Path("stdin.mp4"), START_TIME, [tmp_path]) as name:
        assert name == Path("stdin-20270110-083000-3.mp4")
    assert sorted(os.listdir(tmp_path)) == outputs


def test_restart_keeps_earlier_crops_and_recordings(tmp_path, sample_image):
    stream = write_video(tmp_path / "a.h264", [sample_image[:240, 100:356]] * 6).read_bytes()
    command = [sys.executable, "-m", "edgeface", "detect", "-", "--track", "--crop", "visitors", "--draw", "out"]
    for options in ([], [], ["--overwrite"]):
        subprocess.run([*command, *options], input=stream, capture_output=True, cwd=tmp_path, check=True)
    recordings = os.listdir(tmp_path / "out")
    assert len(recordings) == 3 and all(re.fullmatch(r"stdin-\d{8}-\d{6}(-\d)?\.mp4", name) for name in recordings)
    assert set(os.listdir(tmp_path / "visitors")) == {f"{name}.id-1.jpg" for name in recordings}
