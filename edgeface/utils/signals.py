"""Conversion of termination signals to an exception, so that a command can finalize its output files."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Iterator

_TERMINATION_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]

_pending_signal: int | None = None
"""Number of a signal that was received and has not been cleared."""
_is_deferring = False


class SignalInterrupt(KeyboardInterrupt):
    """Raised for SIGINT, SIGTERM or SIGHUP inside `handle_signals`."""

    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


def raise_pending_signal() -> None:
    """Raise `SignalInterrupt` if a signal is pending.

    Long loops call this on every iteration: the handler's own exception is lost if it is raised in a finalizer or in a
    library's callback, and is not raised at all inside `defer_signals`.
    """
    if _pending_signal is not None:
        raise SignalInterrupt(_pending_signal)


def clear_pending_signal() -> None:
    """Mark the pending signal, if any, as handled."""
    global _pending_signal
    _pending_signal = None


@contextlib.contextmanager
def handle_signals() -> Iterator[None]:
    """Make SIGINT, SIGTERM and SIGHUP raise `SignalInterrupt`, unless they are ignored or have a custom handler.

    Has no effect outside the main thread.
    """
    with contextlib.ExitStack() as stack:
        stack.callback(clear_pending_signal)
        for signal_number in _TERMINATION_SIGNALS if _is_main_thread() else []:
            if signal.getsignal(signal_number) in (signal.SIG_DFL, signal.default_int_handler):
                previous_handler = signal.signal(signal_number, _record_signal)
                stack.callback(signal.signal, signal_number, previous_handler)
        yield


@contextlib.contextmanager
def defer_signals() -> Iterator[None]:
    """Keep signals pending inside the block. The next `raise_pending_signal` call raises their exception."""
    global _is_deferring
    if _is_deferring or not _is_main_thread():
        yield
        return
    _is_deferring = True
    try:
        yield
    finally:
        _is_deferring = False


def _record_signal(signal_number: int, _stack_frame: object) -> None:
    global _pending_signal
    _pending_signal = signal_number
    if not _is_deferring:
        raise SignalInterrupt(signal_number)


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
