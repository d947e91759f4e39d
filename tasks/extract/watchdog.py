"""Ends a worker whose reader hangs, even with the GIL held. The driver then isolates the file."""

import faulthandler
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..options import Limits

_STORED_BYTES_PER_SECOND = 1_000_000
_SLACK = 0.05  # of the time allowed
_only_one = threading.Lock()


def seconds_for(size: int, limits: Limits) -> float:
    return limits.read_seconds + min(size, limits.file_bytes) / _STORED_BYTES_PER_SECOND


@contextmanager
def watchdog(limits: Limits) -> Iterator[Callable[[int], None]]:
    """Yields a function that starts the clock anew, for a file of so many bytes."""
    deadline = 0.0

    def start_clock(size: int) -> None:
        nonlocal deadline
        seconds, now = seconds_for(size, limits), time.monotonic()
        if not 0 <= deadline - now - seconds <= _SLACK * seconds:  # Setting it starts a thread, so files share one.
            deadline = now + seconds * (1 + _SLACK / 2)
            faulthandler.dump_traceback_later(deadline - now, exit=True, file=nowhere)

    with _only_one, open(os.devnull, "w") as nowhere:  # noqa: PTH123
        try:
            yield start_clock
        finally:
            faulthandler.cancel_dump_traceback_later()
