"""The `fleetprof` command."""

import gc
import os
import signal
import sys

from ..forkserver import preload_workers

_WITHOUT_LOCAL_WORKERS = {"--help", "--dry-run", "--scheduler"}


def main() -> None:
    gc.set_threshold(500_000)  # At its usual pace, the collector spends a fifth of the time on objects that all stay.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its threads would spin on every core as NumPy loads.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    # Parsing the arguments takes a quarter of a second, in which another core can begin the workers' imports.
    if sys.argv[1:2] == ["ingest"] and _WITHOUT_LOCAL_WORKERS.isdisjoint(word.partition("=")[0] for word in sys.argv):
        preload_workers()
    from ...tasks.display import printable
    from ...tasks.errors import PipelineError, UsageError
    from .app import app

    try:
        app(prog_name="fleetprof")
    except PipelineError as error:
        print(f"fleetprof: {printable(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
    finally:
        gc.freeze()  # The last collection would take a third of a second, and free nothing that matters.
