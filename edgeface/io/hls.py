"""HTTP Live Streaming (HLS) over TLS with a given CA bundle.

FFmpeg does not pass its `ca_file` option on to the requests for a playlist's segments, so urllib makes the requests.
"""

from __future__ import annotations

import base64
import http.client
import ssl
import urllib.error
import urllib.parse
import urllib.request
from typing import Any

from edgeface.io.frame_source import ReadError
from edgeface.io.pyav import av


def is_https_playlist(url: str) -> bool:
    """Return whether `url` is an https:// URL of an `.m3u8` file."""
    return url.startswith("https://") and url.partition("?")[0].lower().endswith(".m3u8")


def open_https_playlist(url: str, timeout: float, ca_bundle: str | None) -> Any:
    """Return the PyAV container of an HLS playlist whose servers are verified against the PEM file `ca_bundle`."""
    context = ssl.create_default_context(cafile=ca_bundle)

    def open_resource(resource_url: str, _flags: int, options: dict[str, str]) -> Any:
        try:
            return urllib.request.urlopen(_build_request(resource_url, options), timeout=timeout, context=context)
        except urllib.error.HTTPError as error:
            error.close()
            is_rejected = error.code in (http.HTTPStatus.UNAUTHORIZED, http.HTTPStatus.FORBIDDEN)
            raise (PermissionError if is_rejected else ReadError)(f"the server returned status {error.code}") from None
        except urllib.error.URLError as error:
            raise ReadError(str(error.reason)) from None
        except (http.client.HTTPException, ValueError):  # Their messages can quote the URL.
            raise ReadError("the URL or the server's response is invalid") from None

    # Segment URLs are relative to the playlist's location after redirects, which FFmpeg would not learn.
    with open_resource(url, 0, {}) as response:
        is_redirected = response.url != _build_request(url, {}).full_url
        playlist_url = response.url if is_redirected else url
    return av.open(playlist_url, "r", "hls", io_open=open_resource, timeout=timeout)


def _build_request(url: str, options: dict[str, str]) -> urllib.request.Request:
    """Move the URL's credentials and FFmpeg's byte range options into headers."""
    parts = urllib.parse.urlsplit(url)
    if parts.scheme != "https":
        raise ReadError("the playlist refers to an encrypted or non-HTTPS resource, which is not supported")
    user_info, _, host = parts.netloc.rpartition("@")
    request = urllib.request.Request(parts._replace(netloc=host).geturl())
    if user_info:
        token = base64.b64encode(urllib.parse.unquote_to_bytes(user_info)).decode()
        request.add_unredirected_header("Authorization", f"Basic {token}")
    if end_offset := int(options.get("end_offset", 0)):
        request.add_header("Range", f"bytes={options.get('offset', 0)}-{end_offset - 1}")
    return request
