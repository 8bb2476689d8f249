"""Standard output and standard error, which may be closed, full or blocked, and the exit status of a command."""

from __future__ import annotations

import contextlib
import io
import logging
import os
import signal
import stat
import sys
from collections.abc import Callable
from typing import TextIO

from edgeface.utils.atomic_append import write_or_roll_back
from edgeface.utils.signals import SignalInterrupt, handle_signals, raise_pending_signal

ERROR_STATUS = 2
SIGNAL_STATUS_OFFSET = 128
"""A shell reports this plus the signal number for a program that a signal ended."""
BROKEN_PIPE_STATUS = 141
"""The status for SIGPIPE, which Windows does not define."""
EXTRA_BY_MODULE = {
    "scipy": "eval",
    "matplotlib": "eval",
    "yaml": "eval",
    "torch": "train",
    "onnx": "train",
    "sklearn": "train",
    "huggingface_hub": "train",
    "safetensors": "train",
}
"""The package extra that installs each optional module."""


class _OutputError(BaseException):
    """Standard output cannot be written. It is not an `OSError`, which would be attributed to the current input."""

    def __init__(self, exit_status: int) -> None:
        self.exit_status = exit_status


def run_command(command: Callable[[], int]) -> int:
    """Call `command` and return its exit status.

    The library's log messages go to standard error. An expected exception becomes one line there, and status 2.
    """
    if sys.stderr is None:
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    logger, handler = logging.getLogger("edgeface"), logging.StreamHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        if sys.stdout is None:
            raise OSError(f"standard output is closed: redirect it to {os.devnull} to discard it")
        with handle_signals():
            exit_status = command()
            write_output("")  # Flushes what `print` has buffered.
            return exit_status
    except _OutputError as error:
        return error.exit_status
    except BrokenPipeError:
        _discard_output()
        return BROKEN_PIPE_STATUS
    except KeyboardInterrupt as interrupt:
        signal_number = interrupt.signal_number if isinstance(interrupt, SignalInterrupt) else signal.SIGINT
        return SIGNAL_STATUS_OFFSET + signal_number
    except ImportError as error:
        extra = EXTRA_BY_MODULE.get((error.name or "").partition(".")[0])
        print_error(f"{error}: pip install 'edgeface[{extra}]'" if extra else error)
        return ERROR_STATUS
    except (OSError, ValueError) as error:
        print_error(error)
        return ERROR_STATUS
    finally:
        logger.removeHandler(handler)


def write_output(text: str) -> None:
    """Write `text` to standard output and flush it. A regular file receives all of `text` or none of it.

    A failure ends the command. Commands write often, so a deferred signal is also raised here.
    """
    raise_pending_signal()
    try:
        _write_text(sys.stdout, text)
    except KeyboardInterrupt:
        _discard_output()
        raise
    except OSError as error:
        _discard_output()
        if isinstance(error, BrokenPipeError):
            raise _OutputError(BROKEN_PIPE_STATUS) from error
        print_error(f"cannot write to standard output: {error.strerror}")
        raise _OutputError(ERROR_STATUS) from error


def print_error(message: object) -> None:
    """Print `message` as one line on standard error, if that can be written."""
    with contextlib.suppress(OSError):
        _write_text(sys.stderr, f"edgeface: {escape_control_characters(str(message))}\n")


def escape_control_characters(text: str) -> str:
    """Replace each unprintable character, such as a newline in a file name, with its Python escape sequence."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def _write_text(stream: TextIO, text: str) -> None:
    if _is_regular_file(stream):
        stream.flush()
        data = text.replace("\n", os.linesep).encode(stream.encoding, stream.errors or "strict")
        write_or_roll_back(stream.fileno(), data)
    else:
        stream.write(text)
        stream.flush()


def _is_regular_file(stream: TextIO) -> bool:
    try:
        return stat.S_ISREG(os.fstat(stream.fileno()).st_mode)
    except io.UnsupportedOperation:  # An in-memory stream has no descriptor.
        return False


def _discard_output() -> None:
    """Redirect standard output to the null device, so that Python's flush at exit neither fails nor blocks."""
    with contextlib.suppress(OSError), open(os.devnull, "wb") as null_device:
        os.dup2(null_device.fileno(), sys.stdout.fileno())
