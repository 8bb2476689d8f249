"""`edgeface detect` on files and directories: traversal, output names and the protection of existing files."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageSequence

from edgeface.pipelines.inputs import InputCollection
from edgeface.utils.system import SAMPLE_IMAGE_PATH


def copy_sample_image(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return Path(shutil.copy(SAMPLE_IMAGE_PATH, path))


def read_pixels(path):
    with Image.open(path) as image:
        return np.array(image, int)


def test_corrupt_file_does_not_stop_a_directory(detect, faces):
    for name in ("a.JPG", "deep/z.jpg", ".hidden/b.jpg"):
        copy_sample_image(f"in/{name}")
    for name in ("bad.png", "bad.mp4", "notes.txt"):
        Path("in", name).write_text("plain text")
    status, records, errors = detect("in", "missing.jpg")
    assert status == 1
    assert records == [
        {"source": f"in/{name}", "width": 512, "height": 512, "faces": faces.to_list()}
        for name in ("a.JPG", "deep/z.jpg")
    ]
    assert [line.split(": ")[1] for line in errors.splitlines()] == ["in/bad.mp4", "in/bad.png", "missing.jpg"]


def test_directory_without_media_is_an_error(detect):
    Path("in").mkdir()
    Path("in/notes.txt").write_text("plain text")
    assert detect("in") == (2, [], "edgeface: there are no images or videos in in\n")


def test_inputs_with_the_same_name_get_distinct_outputs(detect):
    inputs = copy_sample_image("a/x.jpg"), copy_sample_image("b/x.jpg")
    assert detect(*inputs, "--draw", "drawn", "--crop", "crops", "--blur", "blurred", "--threshold", 0.5)[0] == 0
    assert sorted(os.listdir("drawn")) == sorted(os.listdir("blurred")) == ["x-2.jpg", "x.jpg"]
    assert len(read_pixels("crops/x-2.face-0.jpg")) == pytest.approx(160, abs=15)


def test_output_names_differ_ignoring_case_and_appended_suffixes(detect, sample_image):
    os.mkdir("in")
    for index, name in enumerate(["y.bmp", "y.bmp.png", "Y.BMP.png", "y-2.bmp.png"]):
        Image.fromarray(sample_image[: 300 + index]).save(f"in/{name}")
    assert detect("in", "--draw", "out", "--crop", "faces", "--overwrite")[0] == 0
    assert sorted(len(read_pixels(path)) for path in Path("out").iterdir()) == [300, 301, 302, 303]
    assert len({name.lower() for name in os.listdir("faces")}) == 4


def test_many_arguments_with_the_same_name():
    names = [str(media.output_name) for media in InputCollection([f"{index}/x.jpg" for index in range(20_000)], [])]
    assert names[:2] == ["x.jpg", "x-2.jpg"] and len(set(names)) == 20_000


@pytest.mark.parametrize("output_directory", ["in", "link"])
def test_input_is_never_overwritten(detect, output_directory):
    original = copy_sample_image("in/x.jpg")
    Path("link").symlink_to("in")
    status, _, errors = detect("in", "--draw", output_directory, "--overwrite")
    assert status == 1 and "is an input" in errors
    assert original.read_bytes() == SAMPLE_IMAGE_PATH.read_bytes()


def test_existing_output_requires_overwrite(detect):
    copy_sample_image("in/x.jpg")
    assert detect("in", "--draw", "in/out")[0] == 0
    assert "--overwrite" in detect("in", "--draw", "in/out")[2]
    status, records, _ = detect("in", "--draw", "in/out", "--overwrite")
    assert (status, len(records)) == (0, 1)


@pytest.mark.parametrize(
    ("output_directory", "original_directory"),
    [("p/best", "p/best"), ("p/.best", "p/.best"), ("link", "p/best"), ("p/linked", "elsewhere")],
)
def test_original_in_the_output_directory_is_kept(detect, output_directory, original_directory):
    original = copy_sample_image(f"{original_directory}/1.jpg")
    copy_sample_image("p/1.jpg")
    if output_directory != original_directory:
        Path(output_directory).symlink_to(original.parent.absolute())
    status, _, errors = detect("p", "--draw", output_directory, "--overwrite")
    assert status == 1 and "may be an original" in errors
    assert original.read_bytes() == SAMPLE_IMAGE_PATH.read_bytes()


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--draw", "same", "--crop", "same"], "different directories"),
        (["--blur", "out", "--track"], "--track"),
        (["--keep-sound"], "requires --draw or --blur"),
        (["--margin", "nan"], "--margin"),
        (["--quality", "0"], "--quality"),
        (["--ca-file", "missing.pem"], "missing.pem is not a file"),
    ],
)
def test_invalid_options_are_rejected_before_any_write(detect, options, expected_message):
    status, records, errors = detect(SAMPLE_IMAGE_PATH, *options)
    assert (status, records, os.listdir()) == (2, [], []) and expected_message in errors


def test_blurred_copy_has_no_metadata(detect, sample_image):
    exif = Image.Exif()
    exif[0x0112], exif[0x010E] = 6, "SECRET"
    Image.fromarray(np.rot90(sample_image)).save("x.jpg", exif=exif, comment="SECRET")
    assert detect("x.jpg", "--blur", "out", "--threshold", 0.5)[0] == 0
    with Image.open("out/x.jpg") as blurred:
        assert not blurred.getexif() and "comment" not in blurred.info
    difference = abs(read_pixels("out/x.jpg") - sample_image)
    assert difference[300:].mean() < 6 and difference[90:160, 190:260].mean() > 15


@pytest.mark.parametrize("quarter_turns", range(4))
def test_blur_masks_every_rotation_and_lists_files_without_faces(detect, sample_image, quarter_turns):
    Image.fromarray(np.rot90(sample_image[:300], quarter_turns)).save("a.png")
    Image.linear_gradient("L").save("b.png")
    status, _, errors = detect("a.png", "b.png", "--blur", "out")
    assert status == 0 and errors.endswith("edgeface: b.png: no face was detected, so nothing is masked\n")
    upright = np.rot90(read_pixels("out/a.png"), -quarter_turns)
    assert abs(np.diff(upright[75:170, 185:265], axis=0)).max() <= 6


@pytest.mark.parametrize(
    ("option", "region", "expected_area"),
    [("--zone", "100,0,350,250", "outside --zone"), ("--ignore", "0,300,512,512", "inside --ignore")],
)
def test_blur_summary_names_the_area_that_was_not_searched(detect, option, region, expected_area):
    status, _, errors = detect(SAMPLE_IMAGE_PATH, "--blur", "out", option, region)
    assert status == 0 and f"the area {expected_area} was not searched" in errors
    assert errors.count("not searched") == 1
    assert detect(SAMPLE_IMAGE_PATH, option, region)[2] == ""


@pytest.mark.parametrize(
    ("name", "image_format", "copy_name"),
    [
        ("a.webp", "WEBP", "a.webp"),
        ("a.png", "PNG", "a.png"),
        ("a.tif", "TIFF", "a.tif"),
        ("a.jpg", "PNG", "a.jpg.png"),
    ],
)
def test_every_frame_of_an_image_is_processed_and_copied(detect, sample_image, name, image_format, copy_name):
    first_frame, *other_frames = (Image.fromarray(sample_image[:260, left : left + 300]) for left in (0, 60, 120))
    first_frame.save(name, image_format, save_all=True, append_images=other_frames, duration=[100, 200, 300], loop=2)
    status, records, _ = detect(name, "--blur", "out", "--crop", "faces", "--threshold", 0.5)
    assert status == 0 and [(record["frame"], len(record["faces"])) for record in records] == [(0, 1), (1, 1), (2, 1)]
    with Image.open(f"out/{copy_name}") as copy:
        pages = [(np.array(page, int), dict(page.info)) for page in ImageSequence.Iterator(copy)]
    assert len(pages) == len(os.listdir("faces")) == 3
    for index, (pixels, info) in enumerate(pages):
        assert abs(np.diff(pixels[90:160, 224 - 60 * index], axis=0)).max() <= 8
        assert image_format == "TIFF" or (info["duration"], info["loop"]) == (100 * (index + 1), 2)


def test_files_in_a_directory_are_classified_by_content(detect, tmp_path, sample_image):
    for name in ("in/no suffix", "in/clip.THM", "elsewhere/b.jpg"):
        copy_sample_image(name)
    Image.fromarray(sample_image).save("in/a.tga")
    text_files = {
        "notes.txt": "word " * 9000,
        "list.m3u8": "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\na.tga\n",
        "list.ffconcat": "ffconcat version 1.0\nfile a.tga\n",
        "a.xmp": "<x:xmpmeta/>",
        "a.srt": "1\n00:00:00,000 --> 00:00:01,000\nHello\n",
        "code.ts": "let x = 1;\n",
        "BMW.md": "BMW makes cars. " * 20,
        "empty": "",
    }
    for name, text in text_files.items():
        Path("in", name).write_text(text)
    Path("in/Thumbs.db").write_bytes(np.random.default_rng(0).bytes(90_000))
    os.mkfifo("in/pipe.mp4")
    Path("in/linked").symlink_to(tmp_path / "elsewhere")
    Path("elsewhere/loop").symlink_to(tmp_path / "in")
    status, records, errors = detect("in")
    assert (status, errors) == (0, "")
    assert [(record["source"], len(record["faces"])) for record in records] == [
        ("in/a.tga", 1),
        ("in/linked/b.jpg", 1),
        ("in/no suffix", 1),
    ]


def test_unreadable_directory_and_broken_link_are_reported(detect, monkeypatch):
    copy_sample_image("in/a.jpg")
    copy_sample_image("in/locked/b.jpg")
    Path("in/broken").symlink_to("missing")
    scandir = os.scandir

    def scan_unless_locked(path):  # Permissions would not stop the root user.
        if Path(path).name == "locked":
            raise PermissionError(13, "Permission denied", str(path))
        return scandir(path)

    monkeypatch.setattr(os, "scandir", scan_unless_locked)
    status, records, errors = detect("in")
    assert (status, len(records)) == (1, 1)
    assert errors == "edgeface: in/broken: No such file or directory\nedgeface: in/locked: Permission denied\n"
