"""The commands that change nothing in a dataset."""

import sys
from functools import partial
from typing import Annotated

import typer

from ...tasks.display import printable
from ...tasks.errors import UsageError
from ...tasks.storage.location import locate
from . import arguments as given
from .calls import existing

app = typer.Typer()


@app.command()
def findings(
    dataset: given.Dataset,
    show_all: Annotated[bool, typer.Option("--all", help="Closed ones too.")] = False,
    drain: Annotated[
        bool, typer.Option("--drain", help="Only print the nodes to drain, as a Slurm host list.")
    ] = False,
    cluster: Annotated[str | None, typer.Option(metavar="NAME", help="Only those of this cluster.")] = None,
    s3_endpoint: given.S3Endpoint = None,
    config: given.Defaults = None,
) -> None:
    """List what to fix, the most urgent first."""
    from ...tasks.serve.listing import finding_lines, nodes_to_drain, read_findings

    store = existing(dataset, config, s3_endpoint)
    found = [
        finding
        for finding in read_findings(store)
        if (finding["is_open"] or show_all) and cluster in (None, finding["cluster"])
    ]
    if drain:
        print(nodes_to_drain(store, found, partial(print, "Warning:", file=sys.stderr), cluster is not None))
    else:
        print("\n".join(finding_lines(found)))


@app.command()
def inspect(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A path or a URL.")],
    strict: given.Strict = False,
    s3_endpoint: given.S3Endpoint = None,
    config: given.Defaults = None,
) -> None:
    """Say what one file is and holds."""
    from ..inspection import inspect_file
    from ..opening import settings_of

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
    from ...tasks.serve.query.output import run_query

    run_query(existing(dataset, config, s3_endpoint), sql, output_format.value, sys.stdout)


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
    from ..diffing import print_diff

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
    from ...tasks.serve.report.deliver import deliver_report

    if since and until and since > until:
        raise UsageError(f"--since {since} is after --until {until}")
    deliver_report(existing(dataset, config, s3_endpoint), locate(out), since, until)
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

    from ...schemas.ddl import DIALECTS
    from ...tasks.serve.query.definitions import script, write_duckdb

    if dialect not in DIALECTS:
        raise UsageError(f"--dialect must be one of {', '.join(DIALECTS)}")
    if out is None:
        print(script(str(locate(dataset)), dialect, drop))
    elif dialect != "duckdb" or "://" in out:
        raise UsageError("--out writes a local DuckDB file; for another dialect, redirect the script")
    else:
        write_duckdb(existing(dataset, config, s3_endpoint), Path(out))
        print(f"Wrote {printable(out)}")
