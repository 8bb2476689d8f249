"""Checks an installed wheel: installed.py RUNTIME [PACKAGE==VERSION.*]..."""

import json
import subprocess
import sys
import tempfile
from importlib.metadata import distributions, version
from pathlib import Path

import av
import numpy as np
from PIL import ExifTags, Image

import edgeface
from edgeface.detectors import REGISTRY
from edgeface.utils.system import SAMPLE_IMAGE_PATH

runtime, *pins = sys.argv[1:]
for name, expected_version in (pin.split("==") for pin in pins):
    assert version(name).startswith(expected_version.rstrip("*")), (name, version(name))
assert {"py.typed", "_core.pyi"} <= {file.name for package in distributions(name="edgeface") for file in package.files}
for spec in ("npd+mtcnn", *REGISTRY):
    # At a threshold of 0.5, vj has a false positive.
    assert len(edgeface.Detector(spec).detect(SAMPLE_IMAGE_PATH, threshold=0.8)) == 1, spec
assert edgeface.Tracker().update(SAMPLE_IMAGE_PATH).aligned(SAMPLE_IMAGE_PATH).shape == (1, 112, 112, 3)
assert not {"onnxruntime", "openvino"} & sys.modules.keys()

# The native backend does not run float models, so they select the installed runtime.
assert len(edgeface.Detector(precision="fp32").detect(SAMPLE_IMAGE_PATH)) == 1
assert runtime in sys.modules
native_boxes, runtime_boxes = (
    edgeface.Detector(backend=backend).detect(SAMPLE_IMAGE_PATH).xyxy for backend in ("native", runtime)
)
np.testing.assert_allclose(runtime_boxes, native_boxes, atol=1, strict=True)

with tempfile.TemporaryDirectory() as directory, Image.open(SAMPLE_IMAGE_PATH) as photo:
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    photo.rotate(90).save(Path(directory, "rotated.jpg"), exif=exif)
    photo.save(Path(directory, "animated.webp"), save_all=True, append_images=[photo.rotate(5)])
    with av.open(Path(directory, "clip.mp4"), "w") as clip:
        stream = clip.add_stream("libx264")
        stream.cctx.width, stream.cctx.height = photo.size
        clip.mux([*stream.encode(av.VideoFrame.from_image(photo)), *stream.encode(None)])
    blur_options = ["--blur", f"{directory}/out", "--threshold", "0.5"]
    lines = subprocess.check_output([sys.executable, "-m", "edgeface", "detect", directory, *blur_options])
    assert [len(json.loads(line)["faces"]) for line in lines.splitlines()] == [1] * 4
