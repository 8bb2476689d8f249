"""The retry schedule and the log messages of a camera that is not delivering frames."""

from __future__ import annotations

import logging
import time

from edgeface.io.sources import Source
from edgeface.utils.signals import raise_pending_signal

INITIAL_RETRY_DELAY = 0.25
MAX_RETRY_DELAY = 5.0
"""The delay in seconds before a connection attempt doubles from `INITIAL_RETRY_DELAY` up to this."""

logger = logging.getLogger("edgeface")


class Outage:
    """A period without frames, which starts now.

    Args:
        source: The camera.
        timeout: Seconds after which no further connection attempt is made.
    """

    def __init__(self, source: Source, timeout: float) -> None:
        self._source, self._timeout = source, timeout
        self._start_time = time.monotonic()
        self._retry_delay = INITIAL_RETRY_DELAY
        self._logged_causes: set[str] = set()

    def wait_for_retry(self, cause: str) -> bool:
        """Log the `cause` of the latest failure if it is new, and sleep. Return False if the timeout has expired."""
        remaining_time = self._start_time + self._timeout - time.monotonic()
        if remaining_time <= 0:
            return False
        if cause not in self._logged_causes:
            self._logged_causes.add(cause)
            logger.warning("edgeface: %s: %s; reconnecting", self._source, cause)
        raise_pending_signal()
        time.sleep(min(self._retry_delay, remaining_time))
        self._retry_delay = min(2 * self._retry_delay, MAX_RETRY_DELAY)
        return True

    def log_recovery(self) -> None:
        """Log that frames are arriving again."""
        logger.warning("edgeface: %s: reconnected after %.1f s", self._source, time.monotonic() - self._start_time)
