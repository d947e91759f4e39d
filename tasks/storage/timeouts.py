"""Bounds calls that cannot be interrupted, such as those that a hung mount blocks inside the kernel."""

import threading
from collections.abc import Callable
from concurrent.futures import Future

from .backend import Result

_BYTES_PER_SECOND = 250_000  # a transfer slower than this counts as frozen


def transfer_seconds(length: int | None) -> float:
    """What a transfer may take on top of the timeout."""
    return (length or 0) / _BYTES_PER_SECOND


def in_time(work: Callable[[], Result], seconds: float, progress: Callable[[], int] = lambda: 0) -> Result:
    """Runs `work` in a thread, and abandons it with a `TimeoutError` once `progress` has stood still for `seconds`."""
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    # Not an executor's thread: the process would wait for that at exit.
    thread, done = threading.Thread(target=run, daemon=True), progress()
    thread.start()
    thread.join(seconds)
    while not outcome.done():
        if done == (done := progress()):
            raise TimeoutError
        thread.join(seconds)
    return outcome.result()
