"""Progress: a bar on a terminal, plain lines in a log."""

import sys
import time
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

from ..tasks.display import printable
from ..tasks.workers import Item

_SECONDS_BETWEEN_LINES = 10


class Progress:
    def say(self, text: str) -> None:
        line = printable(text)
        print(line if sys.stderr.isatty() else f"{datetime.now(UTC):%FT%TZ} {line}", file=sys.stderr, flush=True)

    def show_share(self, done: int, total: int) -> None:
        """Is called at the start, at the end, and now and then between them. The flows draw a bar in the UI."""

    def track(self, files: Iterable[Item], total: int) -> Iterator[Item]:
        """Yields each file as it has been read."""
        if not total:
            return
        if sys.stderr.isatty():
            from rich.console import Console
            from rich.progress import track

            files = track(files, "Reading", total, console=Console(stderr=True), transient=True)
        self.show_share(0, total)
        shown_at = time.monotonic()
        for done, file in enumerate(files, 1):
            if time.monotonic() - shown_at >= _SECONDS_BETWEEN_LINES:
                shown_at = time.monotonic()
                self.show_share(done, total)
                if not sys.stderr.isatty():
                    self.say(f"Reading: {done:,} of {total:,} files")
            yield file
        self.show_share(total, total)
