"""The Python API for anonymization, and `Faces` from saved detections or a user's boxes."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from saved_detections import LEFT_BOX, RIGHT_BOX, compute_black_fraction, create_texture
from videos import crop_portrait, write_video

from edgeface import Anonymizer, Edit, Faces
from edgeface.io.frames import load_rgb


@pytest.fixture(scope="module")
def anonymizer():
    return Anonymizer(style="solid")


def test_defaults_are_those_of_the_command_line(detect, sample_image):
    portrait = crop_portrait(sample_image)
    Image.fromarray(portrait).save("a.png")
    write_video("b.mp4", [portrait] * 2)
    _, records, _ = detect("a.png", "b.mp4", "--blur", "out")
    anonymizer = Anonymizer()
    for frame in (portrait, "a.png", Image.fromarray(portrait)):
        np.testing.assert_array_equal(anonymizer.anonymize_image(frame), load_rgb("out/a.png"))
    results = [anonymizer.anonymize_file(name, f"api/{name}") for name in ("a.png", "b.mp4")]
    assert results[0].records + results[1].records == records
    for name in ("a.png", "b.mp4"):
        assert Path("api", name).read_bytes() == Path("out", name).read_bytes()


def test_frames_are_streamed_from_a_reused_buffer_with_gaps_filled(anonymizer):
    buffer, read_count = create_texture(), 0

    def iter_frames():
        nonlocal read_count
        for read_count in range(1, 31):
            buffer[0, 0] = read_count
            yield buffer

    faces = [Faces.from_boxes([LEFT_BOX] if index in (10, 13) else []) for index in range(30)]
    is_masked = []
    for index, copy in enumerate(anonymizer.anonymize_frames(iter_frames(), 10, faces)):
        assert copy[0, 0, 0] == index + 1 and read_count <= index + 5
        is_masked.append(compute_black_fraction(copy, LEFT_BOX) == 1)
    assert is_masked == [False] * 7 + [True] * 10 + [False] * 13
    assert compute_black_fraction(buffer, LEFT_BOX) == 0


def test_own_boxes_and_edits_apply_to_an_image(anonymizer):
    faces = Faces.from_boxes(np.array([LEFT_BOX, RIGHT_BOX]) * 2, frame_size=(320, 192))
    copy = anonymizer.anonymize_image(create_texture(), faces, edits=[Edit("exempt", LEFT_BOX)])
    assert (compute_black_fraction(copy, LEFT_BOX), compute_black_fraction(copy, RIGHT_BOX)) == (0, 1)
    assert anonymizer.anonymize_image(create_texture()[..., 0], faces).shape == (96, 160)


@pytest.mark.parametrize(
    ("boxes", "edit", "expected_message"),
    [
        ([], Edit("mask", [500, 0, 600, 50]), "applies to no frame"),
        ([LEFT_BOX], Edit("exempt", track_id=2), "track_id"),
        ([[500, 0, 600, 50]], Edit("mask", LEFT_BOX), "outside the 160x96 frame"),
    ],
)
def test_boxes_and_edits_that_do_not_fit_an_image_are_errors(anonymizer, boxes, edit, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        anonymizer.anonymize_image(create_texture(), Faces.from_boxes(boxes), edits=[edit])


def test_file_is_written_only_where_it_is_safe(anonymizer, tmp_path):
    source, destination = tmp_path / "a.png", tmp_path / "b.png"
    Image.fromarray(create_texture()).save(source)
    with pytest.raises(FileExistsError, match="is the source"):
        anonymizer.anonymize_file(source, source, overwrite=True)
    with pytest.raises(ValueError, match="must end in"):
        anonymizer.anonymize_file(source, tmp_path / "b.mp4")
    with pytest.raises(ValueError, match="applies to no frame"):
        anonymizer.anonymize_file(source, destination, edits=[Edit("mask", LEFT_BOX, start=1)])
    assert list(tmp_path.iterdir()) == [source]
    anonymizer.anonymize_file(source, destination, edits=[Edit("mask", LEFT_BOX)])
    with pytest.raises(FileExistsError):
        anonymizer.anonymize_file(source, destination)
    assert compute_black_fraction(load_rgb(destination), LEFT_BOX) == 1


def test_faces_round_trip_through_a_list_with_an_added_box(faces, sample_image):
    entries = [faces.to_list()[0] | {"track_id": 4}, {"xyxy": LEFT_BOX, "confidence": 0.5, "landmarks": None}]
    rebuilt = Faces.from_list(entries, faces.frame_size)
    assert rebuilt.to_list() == entries and rebuilt.frame_size == (512, 512)
    assert abs(rebuilt[:1].aligned(sample_image).astype(int) - faces.aligned(sample_image)).max() <= 2
    assert (rebuilt.draw(sample_image) != sample_image)[20:70, 30:70].any()
    with pytest.raises(ValueError, match="some of these faces lack"):
        rebuilt.aligned(sample_image)
