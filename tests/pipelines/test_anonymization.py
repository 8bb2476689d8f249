"""`edgeface detect --blur` with its default settings: what is masked, what is left untouched, and the warnings."""

import os

import numpy as np
import pytest
from PIL import Image
from videos import read_video, write_video

from edgeface.io.frames import load_rgb

FACE_REGION = np.s_[70:174, 182:267]
"""Of the sample image, from the forehead to the chin."""


@pytest.fixture
def anonymize(detect):
    """Run `detect --blur out`, assert success, and return the records and the warnings."""

    def run(*arguments):
        status, records, errors = detect(*arguments, "--blur", "out", "--overwrite")
        assert status == 0, errors
        return records, [line.removeprefix("edgeface: ") for line in errors.splitlines()[1:]]

    return run


def compute_max_gradient(pixels):
    return abs(np.diff(pixels.astype(int), axis=0)).max()


def read_rgb_frames(path):
    return [frame.to_ndarray(format="rgb24") for frame in read_video(path)]


def detect_strong_and_weak_face(image):
    return [[10, 10, 50, 60], [100, 100, 140, 150]], [0.9, 0.3]


def detect_weak_large_face(image):
    return [[50, 50, 250, 300]], [0.05]


@pytest.mark.parametrize("style", ["blur", "mosaic", "solid"])
@pytest.mark.parametrize("quarter_turns", range(4))
def test_only_the_head_is_masked_at_every_rotation(anonymize, sample_image, style, quarter_turns):
    Image.fromarray(np.rot90(sample_image, quarter_turns)).save("a.png")
    (record,), _ = anonymize("a.png", "--style", style)
    copy = np.rot90(load_rgb("out/a.png"), -quarter_turns)
    is_changed = (copy != sample_image).any(2)
    assert len(record["faces"]) >= 1
    assert is_changed[70:174, 172:277].mean() > 0.97  # includes the ears
    assert len(np.unique(copy[FACE_REGION][..., 0])) <= 16 or compute_max_gradient(copy[FACE_REGION]) <= 6
    is_changed[25:218, 148:301] = False
    assert is_changed.mean() < 0.01


def test_sideways_face_is_masked_next_to_upright_faces(anonymize, sample_image):
    portrait = sample_image[:256, 100:356]
    Image.fromarray(np.hstack([portrait, portrait, np.rot90(portrait)])).save("a.png")
    anonymize("a.png")
    assert compute_max_gradient(np.rot90(load_rgb("out/a.png")[:, 512:], -1)[70:174, 82:167]) <= 6


def test_image_without_faces_is_unchanged_and_reported(anonymize, sample_image):
    Image.fromarray(sample_image[272:]).save("a.png")
    _, warnings = anonymize("a.png")
    np.testing.assert_array_equal(load_rgb("out/a.png"), sample_image[272:])
    assert warnings == ["a.png: no face was detected, so nothing is masked"]


def test_explicit_margin_applies_to_the_mask(anonymize, sample_image):
    Image.fromarray(sample_image).save("a.png")
    (record,), _ = anonymize("a.png", "--style", "solid", "--margin", 0.5, "--threshold", 0.5)
    left, top, right, bottom = record["faces"][0]["xyxy"]
    masked_area = (load_rgb("out/a.png") != sample_image).any(2).sum()
    assert masked_area == pytest.approx(4 * (right - left) * (bottom - top), rel=0.03)


def test_explicit_threshold_applies_at_every_size(anonymize, sample_image):
    Image.fromarray(sample_image).save("a.png")
    arguments = ["a.png", "--detector", "test_anonymization:detect_weak_large_face", "--rotations", 0]
    assert anonymize(*arguments)[0][0]["faces"] == []
    (record,), warnings = anonymize(*arguments, "--threshold", 0.03)
    assert [face["xyxy"] for face in record["faces"]] == [[50, 50, 250, 300]]
    assert warnings == ["a.png: only detections with a confidence below 0.25 are masked"]


@pytest.mark.parametrize("is_inverted", [False, True])
@pytest.mark.parametrize("color", [0, 128, 255])
def test_face_in_the_alpha_channel_is_masked(anonymize, sample_image, color, is_inverted):
    portrait = sample_image[:256, 100:356]
    gray = np.array(Image.fromarray(portrait).convert("L"))
    rgb = np.hstack([portrait, np.full_like(portrait, color)])
    alpha = np.hstack([np.zeros_like(gray), 255 - gray if is_inverted else gray])  # the first face is transparent
    Image.fromarray(np.dstack([rgb, alpha])).save("a.png")
    anonymize("a.png")
    with Image.open("out/a.png") as copy:
        pixels = np.array(copy)
    assert pixels.shape == (256, 512, 4)
    assert compute_max_gradient(pixels[70:174, 82:167]) <= 6 and compute_max_gradient(pixels[70:174, 338:423]) <= 6


def test_video_gaps_are_masked_and_unmasked_times_are_reported(anonymize, sample_image):
    face, background = sample_image[:240, 100:356], sample_image[272:, 100:356]
    write_video("a.mp4", [background] * 12 + [face] * 3 + [background] * 2 + [face] * 3 + [background] * 30)
    _, warnings = anonymize("a.mp4", "--style", "solid")
    is_masked = [frame[80:170, 90:160].max() < 12 for frame in read_rgb_frames("out/a.mp4")]
    assert is_masked == [False] * 8 + [True] * 16 + [False] * 26
    assert warnings == ["a.mp4: nothing is masked at 0.0-0.5 s, 1.6-3.3 s"]


def test_panning_video_keeps_everything_but_the_face(anonymize, sample_image):
    offsets = range(0, 72, 6)
    write_video("a.mp4", [sample_image[:400, offset : offset + 400] for offset in offsets])
    anonymize("a.mp4", "--quality", 95)
    for offset, source, copy in zip(offsets, read_rgb_frames("a.mp4"), read_rgb_frames("out/a.mp4"), strict=True):
        assert compute_max_gradient(copy[70:174, 182 - offset : 267 - offset]) <= 12
        is_changed = abs(source.astype(int) - copy).max(2) > 30
        is_changed[25:218, 148 - offset : 301 - offset] = False
        assert is_changed.mean() < 0.02


@pytest.mark.parametrize(("name", "expected"), [("a.png", [True, True, True]), ("a.tif", [True, False, True])])
def test_gaps_are_filled_in_animations_but_not_between_pages(anonymize, sample_image, name, expected):
    face, background = Image.fromarray(sample_image[:240, 100:356]), Image.fromarray(sample_image[272:, 100:356])
    face.save(name, save_all=True, append_images=[background, face], duration=100)
    anonymize(name, "--style", "solid")
    is_masked = []
    with Image.open(f"out/{name}") as copy:
        for index in range(3):
            copy.seek(index)
            is_masked.append(np.array(copy.convert("RGB"))[80:170, 90:160].max() == 0)
    assert is_masked == expected


def test_low_confidence_detection_is_reported_and_quality_applies(anonymize, sample_image):
    Image.fromarray(sample_image).save("a.jpg")
    write_video("b.mp4", [sample_image] * 3)
    names = ["a.jpg", "b.mp4"]
    options = ["--detector", "test_anonymization:detect_strong_and_weak_face", "--rotations", 0, "--threshold", 0.5]
    records, warnings = anonymize(*names, *options)
    assert [len(record["faces"]) for record in records] == [1] * 4
    assert warnings == [
        "a.jpg: there is a low-confidence detection",
        "b.mp4: there is a low-confidence detection at 0.0-0.1 s",
    ]
    default_sizes = np.array([os.path.getsize(f"out/{name}") for name in names])
    anonymize(*names, *options, "--quality", 20)
    assert ([os.path.getsize(f"out/{name}") for name in names] < default_sizes / 2).all()
