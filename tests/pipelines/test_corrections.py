"""`edgeface detect --blur` with `--detections` and `--edits`."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from saved_detections import (
    LEFT_BOX,
    RIGHT_BOX,
    compute_black_fraction,
    create_record,
    create_texture,
    write_json_lines,
)
from videos import crop_portrait, read_video, write_video

from edgeface import Anonymizer
from edgeface.io.frames import load_rgb

FRAME_COUNT = 20
FREE_BOX = [130, 30, 154, 60]
FACES = [{"xyxy": LEFT_BOX}, {"xyxy": RIGHT_BOX}]


def detect_adjacent_faces(image):
    return [LEFT_BOX, RIGHT_BOX, [90, 20, 130, 70]], [0.9, 0.9, 0.0]


def detect_left_face(image):
    return [LEFT_BOX], [0.9]


def fail_detection(image):
    raise AssertionError("the detector ran")


@pytest.fixture
def render(detect):
    """Write a.png, b.mp4 at 10 frames per second, and their detections. Return a function that renders with edits."""
    Image.fromarray(create_texture()).save("a.png")
    write_video("b.mp4", [create_texture()] * FRAME_COUNT, rate=10)
    tracked_faces = [face | {"track_id": track_id} for face, track_id in zip(FACES, (7, 3))]
    frames = [create_record("b.mp4", tracked_faces, frame=index) for index in range(FRAME_COUNT)]
    write_json_lines("faces.jsonl", [create_record("a.png", FACES), *frames])

    def run(edits, *arguments):
        Path("edits.json").write_text(edits if isinstance(edits, str) else json.dumps(edits))
        files = ["--detections", "faces.jsonl", "--edits", "edits.json", "--blur", "out"]
        options = ["--style", "solid", "--detector", "test_corrections:fail_detection"]
        return detect(*(arguments or ["a.png", "b.mp4"]), *files, *options)

    return run


def read_black_fractions(path, box):
    return [round(compute_black_fraction(frame.to_ndarray(format="rgb24"), box), 1) for frame in read_video(path)]


def test_saved_detections_reproduce_the_first_run(detect, sample_image):
    Image.fromarray(sample_image[:256]).save("a.png")
    frames = [crop_portrait(sample_image[:, offset:]) for offset in range(0, 18, 3)]
    write_video("b.mp4", [*frames[:3], frames[3] // 40, *frames[4:]])
    _, records, _ = detect("a.png", "b.mp4", "--blur", "first")
    write_json_lines("faces.jsonl", records)
    status, replayed, _ = detect("a.png", "b.mp4", "--blur", "second", "--detections", "faces.jsonl")
    assert status == 0 and replayed == records
    assert {record["faces"][0]["track_id"] for record in records[1:4]} == {1}
    assert abs(load_rgb("first/a.png").astype(int) - load_rgb("second/a.png")).mean() < 0.01
    for first, second in zip(read_video("first/b.mp4"), read_video("second/b.mp4"), strict=True):
        assert abs(first.to_ndarray().astype(int) - second.to_ndarray()).mean() < 1


def test_rectangle_is_masked_in_every_frame_shown_during_its_time_range(render):
    assert render([{"source": "b.mp4", "action": "mask", "xyxy": FREE_BOX, "start": 0.55, "end": 1.0}])[0] == 0
    assert read_black_fractions("out/b.mp4", FREE_BOX) == [0] * 5 + [1] * 6 + [0] * 9
    assert compute_black_fraction(load_rgb("out/a.png"), FREE_BOX) == 0


def test_exempt_track_is_untouched_by_its_neighbor(render):
    assert render([{"source": "./b.mp4", "action": "exempt", "track_id": 7, "start": 1}])[0] == 0
    assert read_black_fractions("out/b.mp4", LEFT_BOX) == [1] * 10 + [0] * 10
    assert read_black_fractions("out/b.mp4", RIGHT_BOX) == [1] * FRAME_COUNT


def test_exempt_rectangle_frees_the_whole_face_but_not_its_neighbor_or_an_added_mask(render):
    exemption = {"source": "a.png", "action": "exempt", "xyxy": [45, 30, 88, 60]}
    assert render([exemption, {"source": "a.png", "action": "mask", "xyxy": [30, 60, 70, 70]}], "a.png")[0] == 0
    copy = load_rgb("out/a.png")
    np.testing.assert_array_equal(copy[20:60, 30:70], create_texture()[20:60, 30:70])
    assert compute_black_fraction(copy, [77, 26, 107, 64]) == compute_black_fraction(copy, [30, 60, 70, 70]) == 1


def test_face_in_front_of_an_exempt_track_stays_masked(render):
    faces = [{"xyxy": LEFT_BOX, "track_id": 1}, {"xyxy": [40, 24, 80, 72], "track_id": 2}]
    write_json_lines("faces.jsonl", [create_record("a.png", faces)])
    assert render([{"source": "a.png", "action": "exempt", "track_id": 1}], "a.png")[0] == 0
    assert compute_black_fraction(load_rgb("out/a.png"), [45, 30, 75, 66]) == 1


def test_exempt_track_does_not_uncover_the_face_that_takes_its_position(render):
    faces = [[{"xyxy": LEFT_BOX, "track_id": 1 + (index >= 10)}] for index in range(FRAME_COUNT)]
    write_json_lines("faces.jsonl", [create_record("b.mp4", faces[index], frame=index) for index in range(FRAME_COUNT)])
    assert render([{"source": "b.mp4", "action": "exempt", "track_id": 1}], "b.mp4")[0] == 0
    fractions = read_black_fractions("out/b.mp4", LEFT_BOX)
    assert fractions[:7] == [0] * 7 and fractions[10:] == [1] * 10


@pytest.mark.parametrize("style", ["blur", "mosaic", "solid"])
def test_ignored_face_is_untouched_by_its_neighbor(detect, style):
    Image.fromarray(create_texture()).save("a.png")
    options = ["--detector", "test_corrections:detect_adjacent_faces", "--rotations", 0, "--threshold", 0.5]
    _, (record,), _ = detect(
        "a.png", "--blur", "out", "--ignore", "40,35,60,55", "--margin", 1, "--style", style, *options
    )
    assert [face["xyxy"] for face in record["faces"]] == [RIGHT_BOX]
    is_changed = (load_rgb("out/a.png") != create_texture()).any(2)
    assert not is_changed[20:70, 30:70].any() and is_changed[20:70, 72:112].mean() > 0.99


def test_ignored_polygon_can_be_given_in_fractions():
    ignore = [[(0, 0), (0.45, 0), (0.45, 1)], [(0, 0), (0.45, 1), (0, 1)]]
    anonymizer = Anonymizer(detect_adjacent_faces, style="solid", rotations=[0], threshold=0.5, ignore=ignore)
    copy = anonymizer.anonymize_image(create_texture())
    assert compute_black_fraction(copy, [0, 0, 72, 96]) == 0 and compute_black_fraction(copy, [74, 20, 112, 70]) == 1


def test_track_ends_at_a_scene_cut(detect, sample_image):
    write_video("a.mp4", [sample_image[:96, :160]] * 3 + [sample_image[300:396, 200:360]] * 3)
    options = ["--detector", "test_corrections:detect_left_face", "--rotations", 0, "--threshold", 0.5]
    _, records, _ = detect("a.mp4", "--blur", "out", *options)
    assert [record["faces"][0]["track_id"] for record in records] == [1, 1, 1, 2, 2, 2]


def test_edit_applies_to_one_page(detect):
    pages = [Image.fromarray(create_texture(seed)) for seed in range(2)]
    pages[0].save("a.tif", save_all=True, append_images=pages[1:])
    Path("edits.json").write_text(json.dumps([{"source": "a.tif", "action": "mask", "xyxy": FREE_BOX, "frame": 1}]))
    assert detect("a.tif", "--blur", "out", "--style", "solid", "--edits", "edits.json", "--threshold", 0.9)[0] == 0
    with Image.open("out/a.tif") as copy:
        assert compute_black_fraction(np.array(copy), FREE_BOX) == 0
        copy.seek(1)
        assert compute_black_fraction(np.array(copy), FREE_BOX) == 1


@pytest.mark.parametrize(
    ("changes", "expected_message"),
    [
        ({"source": "c.mp4"}, "not among the input files"),
        ({"source": None}, '"source" is missing'),
        ({"start": 2.5}, "applies to no frame: the last is frame 19 at 1.9 s"),
        ({"source": "a.png", "start": 1}, "applies to no frame"),
        ({"frame": 20}, "applies to no frame"),
        ({"xyxy": [160, 0, 200, 50]}, "of 160x96 pixels"),
        ({"xyxy": [130, 30, 24, 30]}, "left < right"),
        ({"xyxy": [0.1, 0.1, 0.5, 0.5]}, "in pixels"),
        ({"xyxy": [0, 0, float("nan"), 9]}, "got nan"),
        ({"start": "0:01"}, "start must be a number"),
        ({"start": 1, "end": 0.5}, "end must be at least 1"),
        ({"until": 1}, "unknown key 'until'"),
        ({"action": "blur"}, "unknown action"),
        ({"action": "exempt", "track_id": 3}, "either xyxy or track_id"),
        ({"action": "exempt", "xyxy": None, "track_id": 4}, "not in the saved detections"),
    ],
)
def test_invalid_edit_is_an_error_before_anything_is_written(render, changes, expected_message):
    status, records, errors = render([{"source": "b.mp4", "action": "mask", "xyxy": FREE_BOX} | changes])
    assert status == 2 and expected_message in errors
    assert not records and not Path("out").exists()


@pytest.mark.parametrize("text", ["", "{}", '[{"source": "a.png", "source": "b.mp4"}]', "[1]"])
def test_malformed_edits_file_is_named_in_the_error(render, text):
    status, _, errors = render(text)
    assert status == 2 and "edits.json" in errors


@pytest.mark.parametrize(
    ("records", "expected_status", "expected_message"),
    [
        ([], 2, "has no saved detections"),
        ([create_record("b.mp4", [])] * 2, 2, "line 2: frame 0 of b.mp4 is listed twice"),
        ([create_record("b.mp4", [{"box": LEFT_BOX}])], 2, 'line 1: a face must be an object with "xyxy"'),
        ([create_record("a.png", [])], 1, "no record of this file"),
        ([create_record("b.mp4", [], frame=index) for index in range(9)], 1, "no record of frame 9"),
        ([create_record("b.mp4", []) | {"width": 320}], 1, "of a 320x96 frame"),
    ],
)
def test_no_copy_is_written_from_detections_that_do_not_fit(render, records, expected_status, expected_message):
    write_json_lines("faces.jsonl", records)
    status, _, errors = render([], "b.mp4")
    assert status == expected_status and expected_message in errors
    assert not list(Path().glob("out/*"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_reformatted_detections_from_windows_are_read(render, encoding):
    Path("faces.jsonl").write_text(json.dumps(create_record("a.png", FACES), indent=2), encoding, newline="\r\n")
    assert render([], "a.png")[0] == 0
    assert compute_black_fraction(load_rgb("out/a.png"), LEFT_BOX) == 1


def test_resumed_run_rejects_changed_edits(render):
    assert render([], "a.png", "--resume", "log.jsonl")[0] == render([], "a.png", "--resume", "log.jsonl")[0] == 0
    status, _, errors = render(
        [{"source": "a.png", "action": "mask", "xyxy": FREE_BOX}], "a.png", "--resume", "log.jsonl"
    )
    assert status == 2 and "another --edits" in errors
