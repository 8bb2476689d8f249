import pickle

import numpy as np
import pytest
from conftest import resize_image
from PIL import Image, ImageFilter
from tracker_scenes import collect_events, render_frame

from edgeface import Detector, Tracker
from edgeface.io.video_reader import VideoReader
from edgeface.ops.boxes import compute_box_centers, compute_box_iou


def test_static_face_jitters_less_than_detections(detector):
    tracker, frames = Tracker(detector), [render_frame((200, 100)) for _ in range(40)]
    tracked = [tracker.update(frame) for frame in frames]
    assert [faces.track_id.tolist() for faces in tracked] == [[1]] * 40
    jitter = [
        abs(np.diff([faces.xyxy[0] for faces in results[10:]], axis=0)).mean()
        for results in (tracked, [*map(detector.detect, frames)])
    ]
    assert jitter[0] < jitter[1] / 2


@pytest.mark.parametrize("speed", [1, 6, 20])
def test_moving_faces_keep_their_ids_and_do_not_lag(detector, speed):
    tracker, ids = Tracker(detector), set()
    start = compute_box_centers(detector.detect(render_frame((0, 40))).xyxy)[0]
    for x in range(0, 25 * speed, speed):
        faces = tracker.update(render_frame((x, 40), (540 - x, 300)))
        upper, lower = np.argsort(faces.xyxy[:, 1])
        ids.add((faces.track_id[upper], faces.track_id[lower]))
        assert abs(compute_box_centers(faces.xyxy[upper]) - start - (x, 0)).max() < 4
    assert len(ids) == 1


@pytest.mark.parametrize("delay", range(1, 8))
@pytest.mark.parametrize("corner", [(30, 10), (300, 180), (500, 350)])
def test_new_face_is_detected_within_six_frames(detector, delay, corner):
    tracker = Tracker(detector)
    assert not any(tracker.update(render_frame()) for _ in range(delay))
    assert [len(tracker.update(render_frame(corner))) for _ in range(6)][-1] == 1


@pytest.mark.parametrize("height", [85, 100, 115, 135, 160])
@pytest.mark.parametrize("spec", ["npd+mtcnn", "vj", "fcn", "headhunter"])
def test_new_face_of_any_size_is_detected(sample_image, spec, height):
    tracker, frame, head = (
        Tracker(Detector(spec)),
        render_frame(),
        resize_image(sample_image[40:200, 155:295], height / 106),
    )
    assert not tracker.update(frame)
    frame[10 : 10 + len(head), 200 : 200 + head.shape[1]] = head
    assert [len(tracker.update(frame)) for _ in range(6)][-1] == 1


def test_new_face_is_detected_in_low_contrast_video(detector):
    tracker = Tracker(detector)
    assert [len(tracker.update(render_frame(*[(300, 180)] * (index > 7)) // 5 + 170)) for index in range(14)][7::6] == [
        0,
        1,
    ]


@pytest.mark.parametrize("blank", [False, True])
def test_missed_face_is_reported_for_two_frames(detector, blank):
    tracker, empty_frame = Tracker(detector), render_frame() * (not blank)
    frames = [render_frame((200, 100))] * 4 + [empty_frame] * 2 + [render_frame((200, 100))] + [empty_frame] * 3
    assert [tracker.update(frame).track_id.tolist() for frame in frames] == [[1]] * 9 + [[]]


def test_scene_cut_or_resize_ends_all_tracks(detector, sample_image):
    tracker, ids = Tracker(detector), []
    for frame in (
        render_frame((200, 100)),
        resize_image(sample_image, 1.25)[:480],
        sample_image,
        sample_image[:300, 100:],
    ):
        faces = tracker.update(frame)
        np.testing.assert_allclose(faces.xyxy, detector.detect(frame).xyxy)
        ids += faces.track_id.tolist()
    assert ids == [1, 2, 3, 4]
    assert len([tracker.update(np.zeros((0, 0, 3), np.uint8)) for _ in range(3)][-1]) == 0


@pytest.mark.parametrize("options", [{"spec": "npd"}, {"rotations": (0, 270)}])
def test_other_detector_configurations_are_tracked(options):
    tracker = Tracker(Detector(**options))
    frames = [np.rot90(render_frame((200 + 2 * index, 100)), "rotations" in options) for index in range(10)]
    tracked = [tracker.update(frame) for frame in frames]
    assert len({tuple(faces.track_id) for faces in tracked}) == 1
    assert compute_box_iou(tracked[-1].xyxy, tracker.detector.detect(frames[-1]).xyxy).item() > 0.6


@pytest.mark.parametrize("speed", [5, 12, 25])
@pytest.mark.parametrize("reverses", [False, True])
def test_ids_survive_mutual_occlusion(detector, speed, reverses):
    tracker, positions = Tracker(detector), range(-200, 201, speed)
    offsets = [-abs(x) if reverses else x for x in positions]
    tracked = [tracker.update(render_frame((270 + x, 100), other_corner=(270 - x, 110))) for x in offsets]
    first, last = (faces.track_id[faces.xyxy[:, 0].argsort()].tolist() for faces in (tracked[0], tracked[-1]))
    assert len(first) == 2 and last == (first if reverses else first[::-1])


def test_fast_face_keeps_its_id(detector):
    tracker = Tracker(detector)
    assert [
        tracker.update(render_frame((500 - abs(50 * index - 500), 100))).track_id.tolist() for index in range(21)
    ] == [[1]] * 21


@pytest.mark.parametrize(
    ("absent_frame_count", "options", "keeps_id"),
    [(4, {}, True), (30, {}, True), (45, {}, False), (45, {"memory": 60}, True)],
)
def test_memory_limits_how_long_an_id_is_kept(detector, absent_frame_count, options, keeps_id):
    tracker = Tracker(detector, **options)
    for frame in (
        [render_frame((200, 100))] * 4 + [render_frame()] * absent_frame_count + [render_frame((210, 100))] * 6
    ):
        faces = tracker.update(frame)
    assert faces.track_id.tolist() == [1 if keeps_id else 2]


def test_visits_are_announced_with_their_sharpest_snapshot(detector):
    tracker, sharp = Tracker(detector, memory=8, margin=0), render_frame((200, 100))
    blurred = np.array(Image.fromarray(sharp).filter(ImageFilter.GaussianBlur(3)))
    frames = (
        [blurred] * 4
        + [sharp] * 35
        + [blurred] * 4
        + [render_frame()] * 4
        + [render_frame(other_corner=(200, 100))] * 14
    )
    events = collect_events(tracker, frames)
    expected_events = [("arrive", 1), ("leave", 1), ("arrive", 2), ("leave", 2)]
    assert sorted(((name, visit.track_id) for name, visit in events), key=lambda event: event[1]) == expected_events
    visit = events[0][1]
    assert (
        frames[visit.best_frame] is sharp and (visit.first_frame, visit.last_frame) == (0, 44) and not tracker.present
    )
    left, top = visit.face.xyxy[:2].astype(int)
    np.testing.assert_array_equal(visit.snapshot[:30, :30], sharp[top : top + 30, left : left + 30])


@pytest.mark.parametrize("angle", [0, 90, 180, 270])
@pytest.mark.parametrize(
    ("options", "expected_indices"),
    [
        ({"zones": [(0, 0, 320, 480)]}, [0]),
        ({"ignore": [(0, 0, 320, 480)]}, [1]),
        ({"zones": [(100, 100, 640, 400), (0, 0, 500, 300)]}, [0, 1]),
        ({"zones": [(100, 100, 640, 400)], "ignore": [(420, 300, 480, 380)]}, [0]),
        ({"zones": [(500, 0, 640, 100)]}, []),
    ],
)
def test_rectangular_zones_apply_at_each_rotation(detector, options, expected_indices, angle):
    upright = render_frame((100, 100), (400, 280))
    frame, rotations = np.rot90(upright, -angle // 90), (angle,)

    def rotate_box(box):
        mask = np.zeros((480, 640), bool)
        mask[box[1] : box[3], box[0] : box[2]] = True
        rows, columns = np.nonzero(np.rot90(mask, -angle // 90))
        return (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)

    options = {name: [*map(rotate_box, boxes)] for name, boxes in options.items()}
    expected_boxes = np.reshape(
        [rotate_box([(122, 129, 173, 192), (422, 309, 473, 372)][index]) for index in expected_indices], (-1, 4)
    )
    zoned_detector = pickle.loads(pickle.dumps(Detector(rotations=rotations, **options)))
    trackers = Tracker(zoned_detector), Tracker(Detector(rotations=rotations), **options)
    for faces in (zoned_detector.detect(frame), *(tracker.update(frame) for tracker in trackers for _ in range(8))):
        assert (
            len(faces) == len(expected_boxes)
            and (compute_box_iou(expected_boxes, faces.xyxy).max(1, initial=0) > 0.7).all()
        )


def test_recall_on_real_video_matches_detection(detector, shared):
    detected_count = matched_count = 0
    for path in sorted((shared / "data" / "video").glob("*.mkv")):
        tracker = Tracker(detector)
        with VideoReader(path) as video:
            frames = [frame.rgb for frame in video]
        for frame in frames:
            boxes = detector.detect(frame).xyxy
            detected_count += len(boxes)
            matched_count += (compute_box_iou(boxes, tracker.update(frame).xyxy).max(1, initial=0) > 0.5).sum()
    assert detected_count > 100 and matched_count >= 0.99 * detected_count
