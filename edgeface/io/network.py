"""RTSP and HTTP sources: protocol restrictions, TLS certificate verification and proxies."""

from __future__ import annotations

import contextlib
import os
import ssl
import sys
import urllib.request
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from edgeface.io.frame_source import ReadError
from edgeface.io.hls import is_https_playlist, open_https_playlist
from edgeface.io.pyav import av
from edgeface.io.video_decoder import is_mjpeg_camera

PROTOCOL_ALLOWLISTS = {
    "rtsp": "rtsp,tcp",
    "rtsps": "rtsps,tls,tcp,httpproxy",
    "http": "http,https,tls,tcp,crypto,httpproxy",
    "https": "https,tls,tcp,crypto,httpproxy",
}
"""The FFmpeg protocols to which each scheme may lead through a redirect or a playlist. None is a local file."""
PYAV_CA_BUNDLE = "/etc/pki/tls/cert.pem"
"""The only path at which PyAV's Linux wheels look for certificates. Debian does not have it."""
SYSTEM_CA_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", PYAV_CA_BUNDLE, "/etc/ssl/ca-bundle.pem")
"""The paths of Debian, Fedora and openSUSE, for Python builds whose own default does not exist."""
MINIMAL_ANALYSIS = {"analyzeduration": "1", "fpsprobesize": "0"}
NO_PROXY = "direct"
"""FFmpeg connects directly if its `http_proxy` option is not an http:// URL."""


def open_url(url: str, timeout: float, ca_file: Path | None) -> Any:
    """Return the PyAV container of a URL.

    Args:
        url: A URL with a lowercase scheme.
        timeout: Seconds to wait for the connection and for each packet.
        ca_file: A PEM file with the certificates to trust instead of the system's.

    Raises:
        ReadError: If TLS fails.
        av.FFmpegError: For other failures. Its `str` contains the URL with its credentials.
    """
    scheme = url.partition(":")[0]
    if scheme not in PROTOCOL_ALLOWLISTS:
        raise ValueError(f"unsupported URL scheme {scheme!r}: use one of {', '.join(PROTOCOL_ALLOWLISTS)}")
    if ca_file is not None:
        _check_ca_file(ca_file)
    ca_bundle = _find_system_ca_bundle() if ca_file is None else os.fspath(ca_file)
    is_default_trust_usable = ca_file is None and (ca_bundle is None or os.path.isfile(PYAV_CA_BUNDLE))
    if is_https_playlist(url) and not is_default_trust_usable:
        return open_https_playlist(url, timeout, ca_bundle)

    options = {"protocol_whitelist": PROTOCOL_ALLOWLISTS[scheme], "tls_verify": "1"}
    if ca_bundle:
        options["ca_file"] = ca_bundle
    if scheme in ("rtsp", "rtsps"):
        options["rtsp_transport"] = "tcp"  # No packets are lost, and a firewall has one connection to allow.
    elif scheme == "https":
        options["http_proxy"] = urllib.request.getproxies().get("https", NO_PROXY)
    # An http:// URL uses the TLS options only if it redirects.
    with _explain_tls_errors(), warnings.catch_warnings(action="ignore", category=av.UnusedOptionWarning):
        container = av.open(url, "r", container_options=options, timeout=timeout)
        if not is_mjpeg_camera(container) or container.format.name == "mpjpeg":
            return container
        # FFmpeg buffers seconds of a raw JPEG stream to analyze it, and those frames have lost their arrival times.
        container.close()
        return av.open(url, "r", container_options=options | MINIMAL_ANALYSIS, timeout=timeout)


def _check_ca_file(ca_file: Path) -> None:
    try:
        ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        cause = "it contains no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise ValueError(f"cannot load the CA file {ca_file}: {cause}") from None


def _find_system_ca_bundle() -> str | None:
    """Return None on macOS and Windows, where FFmpeg uses the operating system's certificate store."""
    if sys.platform != "linux":
        return None
    return ssl.get_default_verify_paths().cafile or next(filter(os.path.isfile, SYSTEM_CA_BUNDLES), None)


@contextlib.contextmanager
def _explain_tls_errors() -> Iterator[None]:
    """Replace FFmpeg's "Input/output error" with the cause that its TLS protocol logged."""
    previous_level = av.logging.get_level()
    if previous_level is None:
        av.logging.set_level(av.logging.PANIC)  # At any level, PyAV attaches the last logged error to its exceptions.
    try:
        yield
    except av.error.OSError as error:
        _, component, message = error.log or (None, None, "")
        if component != "tls":
            raise
        cause = f"TLS failed: {message.strip().rstrip('.')}"
        if "verification" in message:
            cause += " (it is expired or its issuer is not trusted; pass a private or self-signed one with --ca-file)"
        raise ReadError(cause) from None
    finally:
        if previous_level is None:
            av.logging.set_level(None)
