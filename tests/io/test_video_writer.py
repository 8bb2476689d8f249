"""Write failures, simulated with a limit on the file size."""

import contextlib
import os
import resource

import numpy as np
import pytest
from videos import read_video, write_video

from edgeface.io.video_reader import VideoReader
from edgeface.io.video_writer import open_video_writer

FRAME_COUNT = 40


@pytest.fixture(scope="module")
def source_path(tmp_path_factory):
    frames = np.random.default_rng(0).integers(0, 256, (FRAME_COUNT, 64, 64, 3), np.uint8)
    return write_video(tmp_path_factory.mktemp("source") / "a.mp4", frames, audio_codec="aac")


@contextlib.contextmanager
def limit_file_size(max_bytes):
    previous_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, previous_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous_limits)


def copy_video(source_path, path, is_live):
    """Return the size of the copy in bytes."""
    with VideoReader(source_path, keep_audio=True) as reader:
        reader.is_live = is_live
        with open_video_writer(path, reader) as writer:
            for frame in reader:
                with writer.edit_frame(frame):
                    pass
    return path.stat().st_size


@pytest.mark.parametrize("fraction", [0, 0.1, 0.6, 0.99, 0.99999])
def test_full_disk_leaves_no_partial_copy(source_path, tmp_path, fraction):
    full_size = copy_video(source_path, tmp_path / "a.mp4", is_live=False)
    with pytest.raises(OSError, match="File too large"), limit_file_size(int(full_size * fraction)):
        copy_video(source_path, tmp_path / "out/a.mp4", is_live=False)
    assert os.listdir(tmp_path / "out") == []


@pytest.mark.parametrize(
    ("fraction", "min_frame_count"),
    [(0, 0), (0.05, 0), (0.6, 14), (0.8, 21), (0.99, FRAME_COUNT), (0.99999, FRAME_COUNT)],
)
def test_full_disk_leaves_playable_recording_or_no_file(source_path, tmp_path, fraction, min_frame_count):
    full_size = copy_video(source_path, tmp_path / "a.mp4", is_live=True)
    with pytest.raises(OSError, match="File too large"), limit_file_size(int(full_size * fraction)):
        copy_video(source_path, tmp_path / "out/a.mp4", is_live=True)
    if not min_frame_count:
        assert os.listdir(tmp_path / "out") == []
        return
    frames = read_video(tmp_path / "out/a.mp4")
    assert len(frames) >= min_frame_count and not any(frame.is_corrupt for frame in frames)
