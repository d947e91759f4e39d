"""The `fleetprof` command. Each command imports what it needs, so that the quick ones stay quick."""

import gc
import os
import signal
import sys
from collections.abc import Callable
from dataclasses import replace
from importlib.metadata import version
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..tasks.display import counted, printable
from ..tasks.errors import PipelineError, WrongCall
from ..tasks.options import Rules
from ..tasks.storage.location import locate
from . import arguments as given
from .warm_start import start_importing

if TYPE_CHECKING:
    from ..tasks.storage.backend import Access
    from ..tasks.storage.store import Store
    from .summary import Summary

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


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


def _over_sources(run: Callable[[dict[str, Any]], None]) -> Callable[..., None]:
    """`backfill` and `ingest` take the same arguments."""

    def command(
        sources: given.Sources = None,
        out: given.Out = None,
        since: given.Since = None,
        until: given.Until = None,
        force: given.Force = False,
        dry_run: given.DryRun = False,
        strict: given.Strict = False,
        layout: given.Layout = None,
        labels: given.Labels = None,
        workers: given.Workers = None,
        scheduler: given.Scheduler = None,
        s3_endpoint: given.S3Endpoint = None,
        config: given.Defaults = None,
    ) -> None:
        arguments = {name: value for name, value in locals().items() if name != "run"}
        run(arguments | {"labels": _pairs(labels)})

    command.__name__, command.__doc__ = run.__name__, run.__doc__
    return command


@app.command()
@_over_sources
def backfill(arguments: dict[str, Any]) -> None:
    """Ingest files and prefixes, as a Prefect flow."""
    _run_flow("backfill", arguments)


@app.command()
def nightly(
    config: given.Config,
    dry_run: given.DryRun = False,
    strict: given.Strict = False,
    layout: given.Layout = None,
    labels: given.Labels = None,
    workers: given.Workers = None,
    scheduler: given.Scheduler = None,
) -> None:
    """Ingest what is new on the configured nodes and prefixes, as a Prefect flow."""
    _run_flow("nightly", locals() | {"labels": _pairs(labels)})


@app.command()
def serve(config: given.Config, name: Annotated[str, typer.Option(help="The deployments' name.")] = "fleet") -> None:
    """Serve both flows as deployments, nightly on its cron."""
    from .settings import load_fleet

    fleet = load_fleet(config)
    from .serving import serve_fleet

    serve_fleet(fleet, config, name)


@app.command()
@_over_sources
def ingest(arguments: dict[str, Any]) -> None:
    """Run the same steps as backfill, on Dask alone."""
    if not (arguments["scheduler"] or arguments["dry_run"]):
        start_importing()
    from .pipeline import run_pipeline
    from .progress import Progress
    from .request import request_for

    _close(run_pipeline(request_for("ingest", **arguments), Progress()))


@app.command()
def inspect(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A path or a URL.")],
    strict: given.Strict = False,
    s3_endpoint: given.S3Endpoint = None,
    config: given.Defaults = None,
) -> None:
    """Say what one file is and holds."""
    from .inspection import inspect_file

    outcome, lines = inspect_file(locate(file), *_settings(config, s3_endpoint))
    for title, text in lines:
        print(f"{title:<9}{printable(text)}")
    if outcome.status in ("failed", "unrecognized") or (strict and outcome.status != "ok"):
        raise typer.Exit(1)


@app.command()
def query(
    dataset: given.Dataset,
    sql: Annotated[str, typer.Argument(metavar="SQL", help="DuckDB SQL. SHOW TABLES lists the tables and views.")],
    output_format: Annotated[given.OutputFormat, typer.Option("--format")] = given.OutputFormat.table,
    s3_endpoint: given.S3Endpoint = None,
    config: given.Defaults = None,
) -> None:
    """Run SQL over the tables and views."""
    from ..tasks.serve.query.output import run_query

    run_query(_existing(dataset, config, s3_endpoint), sql, output_format.value, sys.stdout)


@app.command()
def report(
    dataset: given.Dataset,
    out: Annotated[str, typer.Option(metavar="FILE", help="A path or an s3:// key.")],
    since: given.Since = None,
    until: given.Until = None,
    s3_endpoint: given.S3Endpoint = None,
    config: given.Defaults = None,
) -> None:
    """Write one self-contained HTML report."""
    from ..tasks.serve.report.deliver import deliver_report

    if since and until and since > until:
        raise WrongCall(f"--since {since} is after --until {until}")
    deliver_report(_existing(dataset, config, s3_endpoint), locate(out), since, until)
    print(f"Report: {printable(out)}")


@app.command()
def ddl(
    dataset: given.Dataset,
    dialect: Annotated[str, typer.Option(metavar="NAME", help="duckdb, athena, trino or spark.")] = "duckdb",
) -> None:
    """Print table definitions for a BI engine."""
    from ..schemas import ddl as definitions

    if dialect not in definitions.DIALECTS:
        raise WrongCall(f"--dialect must be one of {', '.join(definitions.DIALECTS)}")
    print(definitions.ddl(str(locate(dataset)), dialect))


@app.command()
def verify(
    dataset: given.Dataset,
    repair: Annotated[
        bool, typer.Option("--repair", help="First rebuild damaged files from the stored facts.")
    ] = False,
    s3_endpoint: given.S3Endpoint = None,
    config: given.Defaults = None,
) -> None:
    """Check the files against the bookkeeping."""
    from ..tasks.publish.verify import verify as check

    store = _existing(dataset, config, s3_endpoint)
    if repair:
        from .pipeline import run_pipeline
        from .progress import Progress
        from .request import Request

        run_pipeline(Request("repair", store.location, access=store.access, repair=True), Progress())
    verdict = check(store)
    for problem in verdict.problems:
        print(printable(problem))
    if verdict.problems:
        raise PipelineError(f"{dataset}: {counted(len(verdict.problems), 'problem')}; --repair rebuilds damaged files")
    print(f"{printable(dataset)} is sound: {counted(verdict.file_count, 'file')}, {counted(verdict.row_count, 'row')}")


def _pairs(labels: list[str] | None) -> dict[str, str]:
    if wrong := [label for label in labels or () if "=" not in label]:
        raise WrongCall(f"--label takes KEY=VALUE, not {wrong[0]!r}")
    return dict(label.split("=", 1) for label in labels or ())


def _settings(config: str | None, s3_endpoint: str | None) -> tuple["Access", Rules]:
    from ..tasks.storage.backend import Access

    access, rules = Access(), None
    if config:
        from .settings import load_fleet

        request = load_fleet(config).request("")
        access, rules = request.access, request.rules
    return replace(access, s3_endpoint=s3_endpoint or access.s3_endpoint), rules or Rules()


def _existing(dataset: str, config: str | None, s3_endpoint: str | None) -> "Store":
    from ..tasks.publish.books import read_manifest
    from ..tasks.storage.store import open_store

    store = open_store(locate(dataset), _settings(config, s3_endpoint)[0])
    read_manifest(store)
    return store


def _run_flow(name: str, arguments: dict[str, Any]) -> None:
    from .request import request_for
    from .summary import Incomplete

    request_for(name, **arguments)  # A wrong call, or a password in a URL, never reaches Prefect.
    # Prefect's own lines, tracebacks among them, still go to its server.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    from . import orchestrated
    from .prefect_server import connect

    connect()
    try:
        _close(getattr(orchestrated, name)(**arguments))
    except Incomplete as incomplete:
        _close(incomplete.summary)


def _close(summary: "Summary") -> None:
    print("\n".join(summary.lines()))
    if summary.failure:
        raise PipelineError(summary.failure)


def main() -> None:
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        app(prog_name="fleetprof")
    except PipelineError as error:
        print(f"fleetprof: {printable(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, WrongCall) else 1)
    finally:
        gc.freeze()  # The last collection would take a third of a second, and free nothing that matters.
