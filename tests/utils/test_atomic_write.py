import contextlib
import errno
import subprocess
import sys

import numpy as np
import pytest
from conftest import ROOT
from PIL import Image

from edgeface.io.image_writer import save_image
from edgeface.io.images import ImagePage
from edgeface.utils.atomic_write import remove_stale_temporary_files, write_atomically

PIXELS = np.random.default_rng(0).integers(0, 256, (24, 24, 3), np.uint8)
BLOCKED_WRITER_SOURCE = """
import pathlib, sys
from edgeface.utils.atomic_write import write_atomically
with write_atomically(pathlib.Path(sys.argv[1])) as path:
    path.write_text("content")
    print(flush=True)
    sys.stdin.read()
"""


@contextlib.contextmanager
def limit_file_size(byte_count):
    """Simulate a full disk, like `ulimit -f`."""
    resource = pytest.importorskip("resource")
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, hard_limit))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))


def write_with_edgeface(path):
    save_image(path, [ImagePage(PIXELS)])


def write_with_pillow(path):
    with write_atomically(path) as temporary_path:
        Image.fromarray(PIXELS).save(temporary_path)


def write_with_numpy(path):
    with write_atomically(path) as temporary_path:
        np.save(temporary_path, PIXELS)


@pytest.mark.parametrize("missing_byte_count", [1, 300])
@pytest.mark.parametrize(
    ("write_file", "suffix"),
    [
        *((write_with_edgeface, suffix) for suffix in (".jpg", ".png", ".webp", ".tif")),
        *((write_with_pillow, suffix) for suffix in (".jpg", ".tif", ".bmp")),
        (write_with_numpy, ".npy"),
    ],
)
def test_short_write_raises_and_keeps_the_previous_file(tmp_path, write_file, suffix, missing_byte_count):
    path = tmp_path / f"output{suffix}"
    write_file(path)
    complete_size = path.stat().st_size
    path.write_text("previous")
    with pytest.raises(OSError) as error, limit_file_size(complete_size - missing_byte_count):
        write_file(path)
    assert path.read_text() == "previous"
    assert list(tmp_path.iterdir()) == [path]
    if write_file is write_with_edgeface:
        assert (error.value.errno, error.value.filename) == (errno.EFBIG, str(path))


@contextlib.contextmanager
def start_blocked_writer(path):
    """Yield a process that is inside `write_atomically` until its standard input is closed."""
    command = [sys.executable, "-c", BLOCKED_WRITER_SOURCE, path]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield process


def test_cleanup_removes_only_files_of_dead_processes(tmp_path):
    directory = tmp_path / "nested"
    with start_blocked_writer(directory / "killed.txt") as process:
        process.kill()
    assert any(directory.iterdir())
    user_file_names = {".edgeface-tmp-notes.lock", ".edgeface-tmp-notes.data.txt", ".0123456789ab.jpg"}
    for file_name in user_file_names:
        (directory / file_name).touch()

    with start_blocked_writer(directory / "running.txt") as process, write_atomically(directory / "own.txt") as path:
        path.write_text("content")
        remove_stale_temporary_files(tmp_path)

    assert process.returncode == 0
    assert {path.name for path in directory.iterdir()} == user_file_names | {"running.txt", "own.txt"}
    assert (directory / "running.txt").read_text() == (directory / "own.txt").read_text() == "content"
