"""Parsing of input arguments (files, standard input, cameras and URLs), and redaction of the credentials in URLs."""

from __future__ import annotations

import functools
import os
import re
from dataclasses import dataclass
from pathlib import Path

CAMERA_PATTERN = re.compile(r"camera:(.+)|(/dev/video\d+)")
SCHEME_PATTERN = r"(?P<scheme>[a-z][a-z0-9+.-]+(?=://)|(?:rtsp|rtmp|http)s?|srt)://?"
"""A scheme is longer than a Windows drive letter. A common one may have lost a slash, as it does in a `Path`."""
URL_PATTERN = re.compile(rf"""[\s'"<\ufeff\u200b]*(?:[a-z]+:)*{SCHEME_PATTERN}(?P<rest>.*)""", re.I | re.DOTALL)
"""Also accepts what copying and pasting leaves before a URL, and nested FFmpeg protocols such as `cache:http://`."""
EMBEDDED_URL_PATTERN = re.compile(rf"{SCHEME_PATTERN}(?P<rest>.*)", re.IGNORECASE | re.DOTALL)
MALFORMED_URL_PATTERN = re.compile(r"(?![a-z]:[/\\]).*?(?:://|:.+@|\?\w+=)", re.IGNORECASE | re.DOTALL)
"""Text with a scheme, a password or a query anywhere in it, unless it starts with a Windows drive."""
EMBEDDED_PASSWORD_PATTERN = re.compile(r"""(?<!\S)(?!['"]?[a-z]:[/\\])\S*:\S+@.*""", re.IGNORECASE | re.DOTALL)
"""A word of the form `user:password@host`, and the rest of the text."""
HOST_PATTERN = re.compile(r"(?:[\w.-]+|\[[0-9a-f:.]+(?:%\w+)?\])(?::\d{1,5})?", re.IGNORECASE)
"""A host name or an IP address, with an optional port."""
BARE_HOST_PATTERN = re.compile(rf"({HOST_PATTERN.pattern})([:,'\"]*\s[^@]*|[:,'\"]*)", re.IGNORECASE)
"""A host that ends its URL, and the rest of the text, provided that no "@" could make them part of a password."""
REDACTED = "..."
MAX_NAME_LENGTH = 100


def redact_credentials(text: str) -> str:
    """Return `text` with every URL reduced to its scheme, host and port.

    A secret can contain spaces, newlines and quotes, so the end of a URL in free text is unknown. Unless a URL has
    nothing to remove, the rest of the text is therefore removed with it.
    """
    return EMBEDDED_PASSWORD_PATTERN.sub(REDACTED, EMBEDDED_URL_PATTERN.sub(_redact_url, text))


def _redact_url(url: re.Match[str]) -> str:
    if bare_host := BARE_HOST_PATTERN.fullmatch(url["rest"]):
        return f"{url['scheme']}://{bare_host[1]}{redact_credentials(bare_host[2])}"
    return f"{url['scheme']}://{_extract_host(url['rest']) or REDACTED}"


def _extract_host(url_after_scheme: str) -> str | None:
    """Return the URL's `host[:port]`, or None if it cannot be distinguished from the credentials."""
    user_info, _, after_user_info = url_after_scheme.rpartition("@")
    # After a delimiter, "@" either ends an unescaped password or is part of a secret in the path or query.
    if re.search(r"[/?#]", user_info):
        return None
    host = re.split(r"[/?#]", after_user_info)[0]
    return host if HOST_PATTERN.fullmatch(host) else None


@dataclass(frozen=True, repr=False)
class Source:
    """An input: a path, `-` for standard input, `camera:N` or a URL. `str` and `repr` never contain credentials."""

    text: str
    is_literal_path: bool = False
    """Whether `text` is a path even if it has the form of another source type."""

    @classmethod
    def from_path(cls, path: str | os.PathLike[str]) -> Source:
        """Create the source of a file, even one that is named `-` or `camera:0`."""
        return cls(os.fspath(path), is_literal_path=True)

    @functools.cached_property
    def is_malformed_url(self) -> bool:
        """Whether `text` is neither a URL nor an existing path, but may hold credentials: `user:password@host/x`."""
        if self.is_literal_path or self._match_url() or not MALFORMED_URL_PATTERN.match(self.text):
            return False
        return not os.path.lexists(self.text)

    @property
    def camera(self) -> str | None:
        """The camera's index, name or device path, or None for other source types."""
        match = None if self.is_literal_path or self.is_malformed_url else CAMERA_PATTERN.fullmatch(self.text)
        return match and (match[1] or match[2])

    @property
    def scheme(self) -> str | None:
        """The URL's lowercase scheme, or None for other source types."""
        match = self._match_url()
        return match and match["scheme"].lower()

    @property
    def url(self) -> str | None:
        """The normalized URL with its credentials. Never print it."""
        match = self._match_url()
        return match and f"{self.scheme}://{match['rest'].strip()}"

    @property
    def path(self) -> Path | None:
        """The path of a file, a directory or a named pipe, or None for other source types."""
        is_stdin = self.text == "-" and not self.is_literal_path
        return None if is_stdin or self.camera or self.scheme or self.is_malformed_url else Path(self.text)

    @property
    def is_file(self) -> bool:
        """Whether the source is a regular file, which can be read more than once."""
        return self.path is not None and self.path.is_file()

    @property
    def is_realtime(self) -> bool:
        """Whether the source produces frames at its own rate. A pipe or a download blocks until it is read."""
        return self.camera is not None or self.scheme in ("rtsp", "rtsps")

    @property
    def output_name(self) -> Path:
        """The file name from which output names are derived. For a URL, it consists of the host and port."""
        if match := self._match_url():
            host = _extract_host(match["rest"].strip()) or "stream"
            return Path(f"{re.sub(r'[^\w-]+', '-', host).strip('-')[:MAX_NAME_LENGTH]}.mp4")
        if self.path:
            return Path(self.path.name)
        return Path("camera.mp4" if self.camera else "stdin.mp4")

    def _match_url(self) -> re.Match[str] | None:
        return None if self.is_literal_path else URL_PATTERN.fullmatch(self.text)

    def __str__(self) -> str:
        if match := self._match_url():
            return f"{self.scheme}://{_extract_host(match['rest'].strip()) or REDACTED}"
        if self.is_malformed_url:
            embedded_url = EMBEDDED_URL_PATTERN.search(self.text)
            address = embedded_url["rest"] if embedded_url else self.text
            host = _extract_host(address) if embedded_url or "@" in address else None
            return f"{REDACTED}{host or ''}"
        return str(self.path or self.text)

    __repr__ = __str__
