"""Ends a worker whose reader hangs, even with the GIL held. The driver then isolates the file."""

import faulthandler
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..options import Limits

_STORED_BYTES_PER_SECOND = 1_000_000
_only_one = threading.Lock()


def seconds_for(size: int, limits: Limits) -> float:
    return limits.read_seconds + min(size, limits.file_bytes) / _STORED_BYTES_PER_SECOND


@contextmanager
def watchdog(limits: Limits) -> Iterator[Callable[[int], None]]:
    """Yields a function that starts the clock anew, for a file of so many bytes."""
    with _only_one, open(os.devnull, "w") as nowhere:  # noqa: PTH123
        try:
            yield lambda size: faulthandler.dump_traceback_later(seconds_for(size, limits), exit=True, file=nowhere)
        finally:
            faulthandler.cancel_dump_traceback_later()
