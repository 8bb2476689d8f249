"""The page of `edgeface detect --blur --review`: where it may be written, and its use in a browser."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from chromium import open_browser
from PIL import Image
from saved_detections import (
    LEFT_BOX,
    RIGHT_BOX,
    compute_black_fraction,
    create_record,
    create_texture,
    write_json_lines,
)
from videos import read_video, write_video

from edgeface.io.frames import load_rgb
from edgeface.pipelines import review_page

MARKUP_NAME = "x</script><img src=x onerror=alert(1)>&amp;'\"é.png"
SPOT_BOX = [130, 30, 154, 60]


def read_page_files(path):
    return json.loads(re.search(r'id="review-data">(.*?)</script>', Path(path).read_text("utf-8"))[1])["files"]


@pytest.fixture
def inputs(detect):
    """Write two images, a video and their detections, and return the arguments that anonymize them."""
    Path(MARKUP_NAME).parent.mkdir()
    for name in ("a.png", MARKUP_NAME):
        Image.fromarray(create_texture()).save(name)
    write_video("b.mp4", [create_texture()] * 30, rate=10)
    spot = {"xyxy": SPOT_BOX, "confidence": 0.2}
    tracks = [{"xyxy": LEFT_BOX, "track_id": 5}, {"xyxy": RIGHT_BOX, "track_id": 6}]
    records = [
        create_record("a.png", [{"xyxy": LEFT_BOX}]),
        create_record(MARKUP_NAME, [{"xyxy": LEFT_BOX}], weak_faces=[spot | {"confidence": 0.3}]),
        *(create_record("b.mp4", tracks, frame=index, weak_faces=[spot] * (index == 17)) for index in range(30)),
    ]
    write_json_lines("faces.jsonl", records)
    return ["a.png", "b.mp4", MARKUP_NAME, "--blur", "out", "--style", "solid", "--detections", "faces.jsonl"]


def test_edits_made_in_a_browser_correct_the_copies(detect, inputs, tmp_path):
    assert detect(*inputs, "--review", "review.html")[0] == 0
    with open_browser(tmp_path / "profile") as browser:
        browser.open_file(Path("review.html"))
        assert "contains unblurred faces" in browser.evaluate("document.querySelector('header').innerText")
        names = browser.evaluate("[...document.querySelectorAll('h2 bdi')].map((element) => element.textContent)")
        assert names == [MARKUP_NAME, "b.mp4", "a.png"]
        assert browser.evaluate("document.querySelector('.tracks').innerText").split("\n") == [
            "#5, 0.0-2.9 s",
            "#6, 0.0-2.9 s",
        ]
        browser.click_element("section:nth-of-type(1) .spots button")
        browser.click_element("section:nth-of-type(2) .tracks button")
        browser.drag_mouse("section:nth-of-type(2) .frame", (0.8, 0.3), (0.97, 0.65))
        browser.click_element("section:nth-of-type(3) ellipse")
        browser.download_file("#save", tmp_path)
        urls = [event["params"]["request"]["url"] for event in browser.events if "request" in event["params"]]
        assert {url.split(":")[0] for url in urls} <= {"file", "data", "blob"}
        assert not [event for event in browser.events if event["method"] == "Runtime.exceptionThrown"]

    assert detect(*inputs, "--edits", "edits.json", "--overwrite", "--review", "review.html")[0] == 0
    assert compute_black_fraction(load_rgb(f"out/{Path(MARKUP_NAME).name}"), SPOT_BOX) == 1
    np.testing.assert_array_equal(load_rgb("out/a.png"), create_texture())
    frames = [frame.to_ndarray(format="rgb24") for frame in read_video("out/b.mp4")]
    assert [index for index, frame in enumerate(frames) if compute_black_fraction(frame, SPOT_BOX) > 0.9] == [
        *range(12, 23)
    ]
    assert max(compute_black_fraction(frame, LEFT_BOX) for frame in frames) < 0.05
    assert [len(file["edits"]) for file in read_page_files("review.html")] == [1, 2, 1]


def test_only_the_riskiest_files_keep_their_previews(detect, inputs, monkeypatch):
    monkeypatch.setattr(review_page, "MAX_PREVIEW_FILE_COUNT", 2)
    detect(*inputs, "--review", "review.html")
    files = read_page_files("review.html")
    assert [file["frames"][0]["image"] is not None for file in files] == [True, True, False]
    assert len(files[1]["frames"]) <= 12 and Path("review.html").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("path", ["out/review.html", "OUT/sub/review.html", "link/review.html", "a.png", "old.html"])
def test_page_never_goes_into_an_output_directory_or_over_another_file(detect, inputs, path):
    Path("link").symlink_to("out")
    Path("old.html").write_text("old")
    status, _, errors = detect(*inputs, "--review", path)
    assert status == 2 and ("--review must" in errors or "old.html exists" in errors)
    assert not Path("out").exists() and Path("old.html").read_text() == "old"
