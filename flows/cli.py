"""The `fleetprof` command."""

import gc
import signal
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from ..tasks.display import printable
from ..tasks.errors import PipelineError, UsageError
from .commands import ingestion, questions, upkeep
from .warm_start import collect_rarely, start_importing

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for commands in (ingestion, questions, upkeep):
    app.add_typer(commands.app)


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
    collect_rarely()
    if sys.argv[1:2] == ["ingest"] and {"--scheduler", "--dry-run", "--help"}.isdisjoint(sys.argv):
        start_importing()  # Parsing the arguments takes a tenth of a second.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        app(prog_name="fleetprof")
    except PipelineError as error:
        print(f"fleetprof: {printable(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
    finally:
        gc.freeze()  # The last collection would take a third of a second, and free nothing that matters.
