import pickle

import numpy as np
import pytest
from conftest import resize_image
from PIL import Image

from edgeface import Detector

UPPER_TRIANGLE = [(0, 0), (1, 0), (0, 1)]
LOWER_TRIANGLE = [(512, 0), (512, 512), (0, 512)]


@pytest.mark.parametrize(
    ("options", "expected_count"),
    [
        ({"zones": {"upper": UPPER_TRIANGLE}}, 1),
        ({"zones": [LOWER_TRIANGLE]}, 0),
        ({"ignore": [UPPER_TRIANGLE]}, 0),
        ({"ignore": [LOWER_TRIANGLE]}, 1),
        ({"zones": np.array([(0.3, 0.1, 0.6, 0.4)])}, 1),
        ({"zones": [(0.6, 0, 1, 1)]}, 0),
        ({"zones": [(-np.inf, 0, np.inf, 300)], "ignore": [(900, 900, 990, 990)]}, 1),
    ],
)
@pytest.mark.parametrize("angle", [0, 90])
def test_polygons_and_fractions_select_faces_by_center(sample_image, options, expected_count, angle):
    # Transposing the photo keeps both triangles, and turns the face by 90 degrees.
    frame = np.rot90(sample_image[:, ::-1], 1) if angle else sample_image
    if angle and np.shape([*options.get("zones", [])])[1:] == (4,):
        options = options | {"zones": np.array(options["zones"])[:, [1, 0, 3, 2]]}
    detector = pickle.loads(pickle.dumps(Detector(rotations=(-angle % 360,), **options)))
    assert len(detector.detect(frame)) == expected_count


def test_fractions_apply_to_a_jpeg_that_is_decoded_smaller(sample_image, tmp_path):
    Image.fromarray(resize_image(sample_image, 3)).save(path := tmp_path / "large.jpg")
    assert len(Detector(min_face=160, zones=[(0.3, 0.1, 0.6, 0.4)]).detect(path)) == 1


@pytest.mark.parametrize("shape", [(512, 0, 640, 480), [(400, 700), (700, 400), (700, 700)]])
def test_zone_outside_the_frame_is_an_error(sample_image, shape):
    with pytest.raises(ValueError, match=r"zone 'gate'.* outside the 512x512 frame"):
        Detector(zones={"door": (0, 0, 1, 1), "gate": shape}).detect(sample_image)


@pytest.mark.parametrize(
    ("zones", "message"),
    [
        ([[(0, 0), (90, 90)]], "three or more"),
        ([(0, 0, np.nan, 90)], "three or more"),
        ([[(0, 0), (50, 50), (90, 90)]], "enclose an area"),
        ([(0.5, 0, 0.2, 1)], "enclose an area"),
        ([(0, 0, 0.5, 480)], "at least 8 pixels"),
        ({1: (0, 0, 90, 90)}, "strings"),
        (5, "a list of"),
    ],
)
def test_invalid_shapes_are_rejected(zones, message):
    with pytest.raises(ValueError, match=message):
        Detector(zones=zones)
