"""The `fleetprof` command. Each command imports what it needs, so that the quick ones stay quick."""

import gc
import os
import signal
import sys
from dataclasses import replace
from importlib.metadata import version
from typing import TYPE_CHECKING, Annotated

import typer

from ..tasks.display import counted, printable
from ..tasks.errors import PipelineError, WrongCall
from ..tasks.storage.location import locate
from . import arguments as given
from .warm_start import collect_rarely, start_importing

if TYPE_CHECKING:
    from ..tasks.storage.store import Store
    from .request import Request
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


def _over_sources(command: str, description: str) -> None:
    """`backfill` and `ingest` take the same arguments."""

    @app.command(command, help=description)
    def run(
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
        from .request import Options, request_for

        options = Options(dry_run, strict, layout, _pairs(labels), workers, scheduler)
        # Checked here, so that a wrong call, or a password in a URL, never reaches Prefect.
        request = request_for(command, sources, out, config, since, until, force, s3_endpoint, options)
        if command == "ingest":
            _close(_run_plainly(request))
        else:
            _run_flow(command, sources, out, since, until, force, *options, s3_endpoint, config)


_over_sources("backfill", "Ingest files and prefixes, as a Prefect flow.")
_over_sources("ingest", "Run the same steps as backfill, on Dask alone.")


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
    from .request import Options, request_for

    options = Options(dry_run, strict, layout, _pairs(labels), workers, scheduler)
    request_for("nightly", config=config, options=options)
    _run_flow("nightly", config, *options)


@app.command()
def serve(config: given.Config, name: Annotated[str, typer.Option(help="The deployments' name.")] = "fleet") -> None:
    """Serve both flows as deployments, nightly on its cron."""
    from .settings import load_fleet

    fleet = load_fleet(config)
    from .serving import serve_fleet

    serve_fleet(fleet, config, name)


@app.command()
def preview(
    sources: given.Sources = None,
    layout: given.Layout = None,
    labels: given.Labels = None,
    workers: given.Workers = None,
    s3_endpoint: given.S3Endpoint = None,
    config: given.Defaults = None,
) -> None:
    """Show the jobs, runs, ranks and nodes that these files would make, and why. Writes nothing."""
    from .preview import preview_lines
    from .request import Options, request_for

    if not (sources or config):
        raise WrongCall("give SOURCE, or --config fleet.toml")
    options = Options(layout=layout, labels=_pairs(labels), workers=workers)
    for line in preview_lines(
        request_for(
            "preview", sources, None if config else os.devnull, config, s3_endpoint=s3_endpoint, options=options
        )
    ):
        print(printable(line))


@app.command()
def inspect(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A path or a URL.")],
    strict: given.Strict = False,
    s3_endpoint: given.S3Endpoint = None,
    config: given.Defaults = None,
) -> None:
    """Say what one file is and holds."""
    from .inspection import inspect_file
    from .opening import settings_of

    outcome, lines = inspect_file(locate(file), *settings_of(config, s3_endpoint))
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
def diff(
    a: Annotated[str, typer.Argument(metavar="A", help="A run: a file, a folder, or an id in --dataset.")],
    b: Annotated[str, typer.Argument(metavar="B", help="The run to compare with it.")],
    dataset: Annotated[str | None, typer.Option("--dataset", metavar="DATASET", help="Where run ids are.")] = None,
    output_format: Annotated[given.OutputFormat, typer.Option("--format")] = given.OutputFormat.table,
    s3_endpoint: given.S3Endpoint = None,
    config: given.Defaults = None,
) -> None:
    """Say what changed between two runs."""
    from .diffing import print_diff

    print_diff(a, b, dataset, config, s3_endpoint, output_format.value)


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
    out: Annotated[str | None, typer.Option(metavar="FILE", help="Write them into this DuckDB file.")] = None,
    drop: Annotated[
        bool, typer.Option("--replace", help="Drop each table's definition first, as an upgrade needs.")
    ] = False,
    s3_endpoint: given.S3Endpoint = None,
    config: given.Defaults = None,
) -> None:
    """Print the definitions of the tables and views for a BI engine."""
    from pathlib import Path

    from ..schemas.ddl import DIALECTS
    from ..tasks.serve.query.definitions import script, write_duckdb

    if dialect not in DIALECTS:
        raise WrongCall(f"--dialect must be one of {', '.join(DIALECTS)}")
    if out is None:
        print(script(str(locate(dataset)), dialect, drop))
    elif dialect != "duckdb" or "://" in out:
        raise WrongCall("--out writes a local DuckDB file; for another dialect, redirect the script")
    else:
        write_duckdb(_existing(dataset, config, s3_endpoint), Path(out))
        print(f"Wrote {printable(out)}")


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
    from ..tasks.dataset.verify import verify as check

    store = _existing(dataset, config, s3_endpoint)
    if repair:
        from .request import Request

        _run_plainly(Request("repair", store.location, access=store.access, repair=True))
    verdict = check(store)
    for problem in verdict.problems:
        print(printable(problem))
    if verdict.problems:
        raise PipelineError(f"{dataset}: {counted(len(verdict.problems), 'problem')}; --repair rebuilds damaged files")
    print(f"{printable(dataset)} is sound: {counted(verdict.file_count, 'file')}, {counted(verdict.row_count, 'row')}")


@app.command()
def forget(
    dataset: given.Dataset,
    labels: Annotated[
        list[str] | None, typer.Option("--label", metavar="KEY=VALUE", help="Reports with this label.")
    ] = None,
    job: Annotated[str | None, typer.Option(metavar="NAME", help="This job: its name, or its last folders.")] = None,
    run: Annotated[str | None, typer.Option(metavar="ID", help="This run.")] = None,
    until: given.Until = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    s3_endpoint: given.S3Endpoint = None,
    config: given.Defaults = None,
) -> None:
    """Remove the reports that meet all conditions, with their rows and stored facts."""
    from ..tasks.dataset.selection import Selection
    from .forgetting import to_be_forgotten
    from .request import Request, given_of

    if not (selection := Selection(dict(given_of(_pairs(labels), None).labels), job, run, until)):
        raise WrongCall("say what to forget: --label, --job, --run or --until")
    store = _existing(dataset, config, s3_endpoint)
    request = Request("forget", store.location, access=store.access)
    lines = to_be_forgotten(store, selection, lambda: _run_plainly(request))
    print("\n".join(map(printable, lines)) or "No report matches.")
    if lines and not yes:
        typer.confirm("Forget them? Only `backfill --force` on their files brings them back", abort=True)
    # Also with no match, so that running a stopped `forget` again finishes it.
    if failure := _run_plainly(replace(request, to_forget=selection)).failure:
        raise PipelineError(failure)


@app.command()
def findings(
    dataset: given.Dataset,
    show_all: Annotated[bool, typer.Option("--all", help="Closed ones too.")] = False,
    drain: Annotated[
        bool, typer.Option("--drain", help="Only print the nodes to drain, as a Slurm host list.")
    ] = False,
    s3_endpoint: given.S3Endpoint = None,
    config: given.Defaults = None,
) -> None:
    """List what to fix, the most costly first."""
    from ..tasks.serve.listing import finding_lines, host_list, read_findings

    found = [own for own in read_findings(_existing(dataset, config, s3_endpoint)) if own["is_open"] or show_all]
    print(
        host_list(own["subject"] for own in found if own["should_drain"]) if drain else "\n".join(finding_lines(found))
    )


@app.command()
def resolve(
    dataset: given.Dataset,
    finding: Annotated[str, typer.Argument(metavar="FINDING", help="Its id, as `findings` prints it.")],
    note: Annotated[str | None, typer.Option(metavar="TEXT", help="What was done.")] = None,
    accept: Annotated[bool, typer.Option("--accept", help="For a regression: its level is the new normal.")] = False,
    s3_endpoint: given.S3Endpoint = None,
    config: given.Defaults = None,
) -> None:
    """Close a finding until newer evidence comes."""
    from ..tasks.serve.listing import resolution_of
    from .request import Request

    store = _existing(dataset, config, s3_endpoint)
    resolution, headline = resolution_of(store, finding, note, accept)
    if failure := _run_plainly(Request("resolve", store.location, access=store.access, resolution=resolution)).failure:
        raise PipelineError(failure)
    print(f"Resolved: {printable(headline)}")


def _pairs(labels: list[str] | None) -> dict[str, str]:
    if wrong := [label for label in labels or () if "=" not in label]:
        raise WrongCall(f"--label takes KEY=VALUE, not {wrong[0]!r}")
    return dict(label.split("=", 1) for label in labels or ())


def _existing(dataset: str, config: str | None, s3_endpoint: str | None) -> "Store":
    from .opening import existing_store

    return existing_store(dataset, config, s3_endpoint)


def _run_plainly(request: "Request") -> "Summary":
    from .pipeline import run_pipeline
    from .progress import Progress

    return run_pipeline(request, Progress())


def _run_flow(name: str, *arguments: object) -> None:
    from .summary import Incomplete

    # Prefect's own lines, tracebacks among them, still go to its server.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    from . import orchestrated
    from .prefect_server import connect

    connect()
    try:
        _close(getattr(orchestrated, name)(*arguments))
    except Incomplete as incomplete:
        _close(incomplete.summary)


def _close(summary: "Summary") -> None:
    print("\n".join(summary.lines()))
    if summary.failure:
        raise PipelineError(summary.failure)


def main() -> None:
    collect_rarely()
    if sys.argv[1:2] == ["ingest"] and {"--scheduler", "--dry-run", "--help"}.isdisjoint(sys.argv):
        start_importing()  # Parsing the arguments takes a tenth of a second.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        app(prog_name="fleetprof")
    except PipelineError as error:
        print(f"fleetprof: {printable(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, WrongCall) else 1)
    finally:
        gc.freeze()  # The last collection would take a third of a second, and free nothing that matters.
