"""The `fleetprof` command. Each of its commands imports what it needs, so that the quick ones stay quick."""

import gc
import signal
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from ...tasks.display import printable
from ...tasks.errors import PipelineError, UsageError
from . import explore, findings, ingest, maintain, timeline

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for _commands in (ingest, findings, explore, timeline, maintain):
    app.add_typer(_commands.app)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"fleetprof {version('fleetprof')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Turns a GPU fleet's profiler reports into partitioned Parquet: stragglers, all-reduce variance, layer bytes."""


def main() -> None:
    gc.set_threshold(100_000)  # At its usual pace, the collector spends a fifth of the time on objects that all stay.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        app(prog_name="fleetprof")
    except PipelineError as error:
        print(f"fleetprof: {printable(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
    finally:
        gc.freeze()  # The last collection would take a third of a second, and free nothing that matters.
