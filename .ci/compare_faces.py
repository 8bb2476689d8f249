"""Compares the faces of two machines: `compare_faces.py write FILE`, then `compare_faces.py check FILE SIMD_PATH`."""

import sys

import numpy as np
from PIL import Image

import edgeface
from edgeface import _core
from edgeface.utils.system import SAMPLE_IMAGE_PATH


def create_frame() -> np.ndarray:
    """Return the sample photo at three sizes, side by side."""
    frame = Image.new("RGB", (448, 256))
    with Image.open(SAMPLE_IMAGE_PATH) as photo:
        for left, size in ((0, 256), (256, 128), (384, 64)):
            frame.paste(photo.resize((size, size)), (left, 0))
    return np.asarray(frame)


def detect_faces(frame: np.ndarray) -> dict[str, np.ndarray]:
    results = {}
    for preset in ("fast", "balanced", "accurate", "thorough"):
        faces = edgeface.Detector(preset=preset, threshold=0.05).detect(frame)
        assert len(faces) > 0, preset
        results |= {f"{preset} {name}": getattr(faces, name) for name in ("xyxy", "confidence", "landmarks")}
    return results


if sys.argv[1] == "write":
    frame = create_frame()
    np.savez(sys.argv[2], frame=frame, **detect_faces(frame))
else:
    assert _core.get_simd_path() == sys.argv[3], _core.get_simd_path()
    with np.load(sys.argv[2]) as expected:
        for key, values in detect_faces(expected["frame"]).items():
            # The networks' outputs are identical, but `exp` and `log` may differ in the last bit between C libraries.
            np.testing.assert_allclose(values, expected[key], rtol=0, atol=1e-3, err_msg=key, strict=True)
    print(f"The wheel finds the same faces on the {sys.argv[3]} path.")
