"""Parsing of input arguments, and redaction of credentials."""

import pytest

from edgeface.io.sources import Source, redact_credentials

REDACTIONS = [
    ("rtsp://admin:SECRET@cam:554/live", "rtsp://cam:554", "cam-554.mp4"),
    (" rtsp://admin:SECRET@cam/live\n", "rtsp://cam", "cam.mp4"),
    ("rtsp:/admin:SECRET@cam/live", "rtsp://cam", "cam.mp4"),
    ("rtsp://admin:12 SECRET'@cam", "rtsp://cam", "cam.mp4"),
    ("rtsp://admin:SECRET@SECRET@10.0.0.2", "rtsp://10.0.0.2", "10-0-0-2.mp4"),
    ("rtsp://admin:SECRET/SECRET#1@cam", "rtsp://...", "stream.mp4"),
    ("rtsp://admin:SECRET", "rtsp://...", "stream.mp4"),
    ("rtsp://[fe80::1]:554/SECRET", "rtsp://[fe80::1]:554", "fe80-1-554.mp4"),
    ("rtsp://cam/user=admin_password=SECRET_channel=1.sdp", "rtsp://cam", "cam.mp4"),
    ("http://cam/a.mjpg?user=admin&pwd=SECRET", "http://cam", "cam.mp4"),
    ("http://cam/a.mjpg?pwd=SECRET@SECRET", "http://...", "stream.mp4"),
    ("https://cdn/SECRET/SECRET.m3u8", "https://cdn", "cdn.mp4"),
    ("rtmp://admin:SECRET@cam/app/SECRET", "rtmp://cam", "cam.mp4"),
    ("srt://cam:9000?passphrase=my SECRET", "srt://cam:9000", "cam-9000.mp4"),
]


@pytest.mark.parametrize(("url", "expected_text", "expected_name"), REDACTIONS)
def test_url_is_reduced_to_scheme_host_and_port(url, expected_text, expected_name):
    source = Source(url)
    assert (str(source), repr(source), str(source.output_name)) == (expected_text, expected_text, expected_name)
    assert source.path is None


@pytest.mark.parametrize("url", [url for url, _, _ in REDACTIONS])
@pytest.mark.parametrize("template", ["invalid int value: {0!r}", "unrecognized arguments: http://cam {0} {0}"])
def test_redact_credentials_removes_secrets_from_free_text(template, url):
    redacted = redact_credentials(template.format(url))
    assert "SECRET" not in redacted and redacted.startswith(template.partition(":")[0])


@pytest.mark.parametrize("text", ["rtsp://cam:554: timed out after 10 s", "C:/videos/me@home.mp4: not found", "a\nb"])
def test_redact_credentials_preserves_safe_text(text):
    assert redact_credentials(text) == text


@pytest.mark.parametrize("name", ["-", "camera:0", "http:/a.mp4"])
def test_from_path_never_parses_the_name(name):
    source = Source.from_path(name)
    assert (str(source.path), str(source), source.camera, source.url) == (name, name, None, None)


MALFORMED_URLS = [
    "x=rtsp://u:a b\nSECRET@h",
    "x=rtsp:/u:SECRET@h",
    "user:SECRET@host/x",
    "camera:SECRET@host/x",
    "//user:SECRET@host/x.jpg",
    "rtsp//user:SECRET@host",
]


@pytest.mark.parametrize("text", MALFORMED_URLS)
def test_redact_credentials_removes_secrets_from_malformed_urls(text):
    assert "SECRET" not in redact_credentials(f"unrecognized arguments: {text}")


@pytest.mark.parametrize("text", [*MALFORMED_URLS, "user:a SECRET@host", "host/a.mjpg?user=me&pwd=SECRET"])
def test_malformed_url_is_reported_without_its_secret(detect, text):
    status, records, errors = detect(text, "--draw", "out")
    assert (status, records) == (1, []) and "a URL must start with" in errors and "SECRET" not in errors


def test_existing_file_is_never_a_malformed_url(tmp_path):
    path = tmp_path / "12:30@2x.png"
    path.touch()
    assert (Source(str(path)).path, str(Source(str(path)))) == (path, str(path))


def test_url_is_normalized():
    assert Source(" RTSP://me:Secret@cam/Live ").url == "rtsp://me:Secret@cam/Live"
