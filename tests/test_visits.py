import itertools
import json
import math
import pickle

import numpy as np
import pytest
from conftest import resize_image
from tracker_scenes import collect_events, render_frame

from edgeface import Detector, Tracker
from edgeface.tracker.visits import MAX_PATH_LENGTH

CORNER = (200, 100)


@pytest.fixture(scope="module")
def face_frame():
    return render_frame(CORNER)


@pytest.fixture(scope="module")
def empty_frame():
    return render_frame()


def get_event_ids(events):
    return [(name, visit.track_id) for name, visit in events]


@pytest.mark.parametrize(("options", "expected_count"), [({}, 0), ({"min_duration": 0}, 2)])
def test_brief_face_has_boxes_but_no_events(detector, face_frame, empty_frame, options, expected_count):
    tracker = Tracker(detector, **options)
    assert tracker.update(face_frame).track_id.tolist() == [1]
    events = [*tracker.arrived]
    assert tracker.present[1].is_confirmed == bool(expected_count)
    events += collect_events(tracker, [face_frame] * 2 + [empty_frame] * 40)
    assert len(events) == expected_count and not tracker.present


def test_confident_face_is_confirmed_when_the_video_ends(detector, face_frame):
    assert get_event_ids(collect_events(Tracker(detector), [face_frame] * 2)) == [("arrive", 1), ("leave", 1)]


@pytest.mark.parametrize(("confidence", "expected_count"), [(0.6, 0), (0.99, 2)])
def test_weak_face_needs_longer_to_be_confirmed(detector, face_frame, confidence, expected_count):
    def detect_with_confidence(pixels):
        boxes = detector.detect(pixels).xyxy
        return boxes, np.full(len(boxes), confidence)

    assert len(collect_events(Tracker(Detector(detect_with_confidence)), [face_frame] * 30)) == expected_count


@pytest.mark.parametrize("frame_rate", [5, 10, 30, 60])
def test_event_times_do_not_depend_on_the_frame_rate(detector, face_frame, empty_frame, frame_rate):
    tracker, event_times = Tracker(detector), []
    for time in np.arange(6 * frame_rate) / frame_rate:
        tracker.update(face_frame if time <= 1 or 2.5 <= time <= 3 else empty_frame, timestamp=1000 + time)
        event_times += [time] * len(tracker.arrived + tracker.left)
        if tracker.left:
            (visit,) = tracker.left
    assert event_times == pytest.approx([0.5, 5.1], abs=0.15)
    assert visit.first_time == 1000 and visit.path[-1, 0] == 1003 and visit.duration == pytest.approx(3.1, abs=0.15)


def test_dropped_frames_keep_the_id_of_a_moving_face(detector):
    indices = [*range(8), 22, 23, 40, 41]
    frames = [render_frame((12 * index, 100)) for index in indices]
    events = collect_events(Tracker(detector), frames, [index / 30 for index in indices])
    assert get_event_ids(events) == [("arrive", 1), ("leave", 1)] and len(events[0][1].path) == len(indices)


def test_long_outage_ends_the_visit(detector, face_frame):
    events = collect_events(Tracker(detector), [face_frame] * 16, [*np.arange(8) / 5, *(60 + np.arange(8) / 5)])
    assert get_event_ids(events) == [("arrive", 1), ("leave", 1), ("arrive", 2), ("leave", 2)]


def test_change_of_the_background_is_not_a_scene_cut(detector, face_frame):
    changed_frame = 255 - face_frame
    changed_frame[80:320, 150:350] = face_frame[80:320, 150:350]
    events = collect_events(Tracker(detector), [face_frame] * 10 + [changed_frame] * 10)
    assert get_event_ids(events) == [("arrive", 1), ("leave", 1)]


@pytest.mark.parametrize(
    ("timestamps", "message"),
    [([1, 0.5], "must not decrease"), ([math.nan], "finite"), (["1"], "finite"), ([1, None], "every frame")],
)
def test_invalid_timestamps_are_rejected(detector, face_frame, timestamps, message):
    with pytest.raises(ValueError, match=message):
        collect_events(Tracker(detector), [face_frame] * len(timestamps), timestamps)


def test_path_is_bounded_and_spans_the_visit(detector, face_frame):
    visit = collect_events(Tracker(detector), [face_frame] * 700)[0][1]
    times = visit.path[:, 0]
    assert MAX_PATH_LENGTH / 2 <= len(times) <= MAX_PATH_LENGTH
    assert (times[0], times[-1]) == (0, 699 / 30) and np.diff(times[:-1]) == pytest.approx(4 / 30)
    assert abs(visit.path[:, 1:] - (247, 160)).max() < 8


def test_visit_lists_zones_in_order_of_entry(detector):
    zones = {"door": (0, 0, 0.4, 1), "path": [(256, 0), (640, 0), (640, 480), (256, 400)], "mat": (0, 400, 99, 480)}
    frames = [render_frame((x, 100)) for x in range(300, 100, -10)]
    visit = collect_events(Tracker(detector, zones=zones), frames)[0][1]
    assert visit.zones == json.loads(json.dumps(visit.to_dict()))["zones"] == ["path", "door"]


@pytest.mark.parametrize("reverses", [False, True])
def test_whole_face_is_preferred_to_a_sharper_truncated_one(detector, sample_image, reverses):
    blurred = resize_image(resize_image(sample_image, 0.25), 4)
    frames = [(sample_image if left > 186 else blurred)[:300, left : left + 300] for left in range(196, 140, -2)]
    events = collect_events(Tracker(detector), frames[::-1] if reverses else frames)
    assert len(events) == 2 and events[0][1].face.xyxy[0] > 5


@pytest.mark.parametrize("margin", [0, 0.25, 2])
@pytest.mark.parametrize("template", ["arcface", "dlib"])
def test_snapshot_aligns_like_its_frame(detector, face_frame, margin, template):
    visit = pickle.loads(pickle.dumps(collect_events(Tracker(detector, margin=margin), [face_frame])[0][1]))
    expected = detector.detect(face_frame)[0].aligned(face_frame, template=template)
    np.testing.assert_array_equal(visit.face.aligned(face_frame, template=template), expected)
    np.testing.assert_allclose(visit.face.aligned(visit.snapshot, template=template), expected, atol=1)
    np.testing.assert_array_equal(visit.face.crop(face_frame, margin), visit.snapshot)
    np.testing.assert_array_equal(visit.face.crop(visit.snapshot), visit.face.crop(face_frame))
    np.testing.assert_array_equal(visit.face.crop(visit.snapshot[..., ::-1]), visit.face.crop(face_frame)[..., ::-1])


def test_fragment_is_merged_into_the_visit_that_it_continues(detector, sample_image):
    def render_portrait(scale):
        frame = np.full((480, 640, 3), 128, np.uint8)
        frame[:, :100] = 0
        if scale:
            portrait = resize_image(sample_image[:330, 105:345], scale)
            left, top = 350 - round(120 * scale), 150 - round(120 * scale)
            frame[top : top + len(portrait), left : left + portrait.shape[1]] = portrait
        return frame

    # The size changes too much for the association of a single detection.
    frames = [render_portrait(0.4)] * 12 + [render_portrait(0)] * 12 + [render_portrait(0.72)] * 12
    tracker = Tracker(detector)
    ids = [track_id for frame in frames for track_id in tracker.update(frame).track_id.tolist()]
    assert [track_id for track_id, _ in itertools.groupby(ids)] == [1, 2, 1]
    (visit,) = tracker.finish()
    assert (visit.first_frame, visit.last_frame, visit.face.track_id) == (0, 35, 1) and visit.best_frame >= 24
    assert (np.diff(visit.path[:, 0]) > 0).all() and not tracker.present
