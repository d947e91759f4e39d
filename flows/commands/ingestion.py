"""The commands that go through sources."""

import os
from typing import TYPE_CHECKING, Annotated

import typer

from ...tasks.display import printable
from ...tasks.errors import PipelineError, UsageError
from . import arguments as given
from .calls import label_pairs, run_plainly

if TYPE_CHECKING:
    from ..summary import Summary

app = typer.Typer()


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
        from ..request import Options, request_for

        options = Options(dry_run, strict, layout, label_pairs(labels), workers, scheduler)
        # Checked here, so that a wrong call, or a password in a URL, never reaches Prefect.
        request = request_for(command, sources, out, config, since, until, force, s3_endpoint, options)
        if command == "ingest":
            _close(run_plainly(request))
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
    from ..request import Options, request_for

    options = Options(dry_run, strict, layout, label_pairs(labels), workers, scheduler)
    request_for("nightly", config=config, options=options)
    _run_flow("nightly", config, *options)


@app.command()
def serve(config: given.Config, name: Annotated[str, typer.Option(help="The deployments' name.")] = "fleet") -> None:
    """Serve both flows as deployments, nightly on its cron."""
    from ..settings import load_fleet

    fleet = load_fleet(config)
    from ..serving import serve_fleet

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
    from ..ingesting import preview as preview_lines
    from ..request import Options, request_for

    if not (sources or config):
        raise UsageError("give SOURCE, or --config fleet.toml")
    options = Options(layout=layout, labels=label_pairs(labels), workers=workers)
    for line in preview_lines(
        request_for(
            "preview", sources, None if config else os.devnull, config, s3_endpoint=s3_endpoint, options=options
        )
    ):
        print(printable(line))


def _run_flow(name: str, *arguments: object) -> None:
    from ..summary import Incomplete

    # Prefect's own lines, tracebacks among them, still go to its server.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    from .. import orchestrated
    from ..prefect_server import connect

    connect()
    try:
        _close(getattr(orchestrated, name)(*arguments))
    except Incomplete as incomplete:
        _close(incomplete.summary)


def _close(summary: "Summary") -> None:
    print("\n".join(summary.lines()))
    if summary.failure:
        raise PipelineError(summary.failure)
