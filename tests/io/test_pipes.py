"""`edgeface detect` on standard input and named pipes."""

import io
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from videos import PORTRAIT_FACE_BOX, crop_portrait, find_only_video, read_video, write_video


def create_named_pipe(data):
    """Create `pipe` in the working directory, with a thread that writes `data` to it."""
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").absolute().write_bytes, args=[data], daemon=True).start()
    return "pipe"


def encode_image(pixels, image_format, **options):
    Image.fromarray(pixels).save(buffer := io.BytesIO(), image_format, **options)
    return buffer.getvalue()


@pytest.mark.parametrize("argument", ["-", "/dev/stdin"])
def test_standard_input_loses_no_frame(tmp_path, sample_image, argument):
    stream = write_video(tmp_path / "a.h264", [crop_portrait(sample_image)] * 12).read_bytes()
    command = [sys.executable, "-m", "edgeface", "detect", argument, "--track", "--draw", "out"]
    process = subprocess.run(command, input=stream, capture_output=True, cwd=tmp_path, check=True)
    records = [json.loads(line) for line in process.stdout.splitlines()]
    assert [(r["source"], r["frame"], len(r["faces"])) for r in records] == [(argument, k, 1) for k in range(12)]
    assert len(read_video(find_only_video(tmp_path / "out"))) == 12


def test_named_pipe_without_suffix_is_read_as_video(detect, sample_image):
    stream = Path(write_video("a.ts", [crop_portrait(sample_image)] * 12)).read_bytes()
    status, records, _ = detect(create_named_pipe(stream))
    assert status == 0 and [record["time"] for record in records] == pytest.approx(np.arange(12) / 15, abs=0.002)


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
def test_single_image_in_pipe_is_read_upright(detect, sample_image, image_format):
    exif = Image.Exif()
    exif[0x0112] = 6
    data = encode_image(np.rot90(crop_portrait(sample_image)), image_format, exif=exif.tobytes())
    status, records, errors = detect(create_named_pipe(data), "--draw", "out")
    assert (status, errors, len(records)) == (0, "", 1)
    np.testing.assert_allclose([face["xyxy"] for face in records[0]["faces"]], [PORTRAIT_FACE_BOX], atol=9)
    assert len(read_video(find_only_video("out"))) == 1


def test_piped_image_size_is_bounded(detect, monkeypatch):
    monkeypatch.setattr("edgeface.io.pipes.MAX_IMAGE_BYTES", 2**20)
    status, _, errors = detect(create_named_pipe(b"II*\0" + bytes(2**20)))
    assert status == 1 and "exceeds 1 MiB" in errors


def test_endless_device_is_rejected(detect):
    status, _, errors = detect("/dev/zero")
    assert status == 1 and "cannot open the video" in errors


def test_pipe_without_writer_times_out(detect):
    os.mkfifo("pipe.h264")
    status, _, errors = detect("pipe.h264", "--timeout", 0.3)
    assert status == 1 and "timed out after 0.3 s" in errors


def test_silent_standard_input_times_out():
    command = [sys.executable, "-m", "edgeface", "detect", "-", "--timeout", "0.3"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.wait(60) == 1 and b"timed out after 0.3 s" in process.stderr.read()
