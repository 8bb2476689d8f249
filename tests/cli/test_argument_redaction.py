"""A URL in the wrong position on the command line must not reveal its credentials."""

import os

import pytest

from edgeface.cli import main

URLS = [
    "rtsp://admin:SECRET@127.0.0.1:9/door",
    " srt://127.0.0.1:9?passphrase=SECRET",
    "https://127.0.0.1:9/SECRET/a.mjpg",
    "rtsp://admin:SECRET 'two\nSECRET@127.0.0.1:9",
]
COMMAND_LINES = [
    ["{url}"],
    ["info", "{url}"],
    ["eval", "fddb", "{url}"],
    ["detect", "a.jpg", "--camera", "{url}"],
    ["detect", "a.jpg", "--frames={url}"],
    *(
        ["detect", "a.jpg", option, "{url}"]
        for option in ["--frames", "--margin", "--style", "--zone", "--blur", "--resume", "--detector", "--models"]
    ),
]


@pytest.mark.parametrize("url", URLS)
@pytest.mark.parametrize("command_line", COMMAND_LINES, ids=" ".join)
def test_argument_error_has_no_credentials(capsys, monkeypatch, tmp_path, command_line, url):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit) as exit_info:
        main([argument.format(url=url) for argument in command_line])
    errors = capsys.readouterr().err
    assert exit_info.value.code == 2 and "error:" in errors
    assert "SECRET" not in errors and os.listdir() == []


def test_error_of_a_malformed_url_input_has_no_credentials(detect):
    status, _, errors = detect("camera=rtsp://admin:SECRET@127.0.0.1:9/door")
    assert status == 1 and "127.0.0.1:9" in errors and "SECRET" not in errors
