"""The commands that only look at files or at a dataset: `inspect`, `diff`, `query`, `report` and `ddl`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from ...tasks.display import printable
from ...tasks.errors import UsageError
from ...tasks.storage.location import locate
from ..options import ConfigFile, S3Endpoint, Since, Strict, Until
from .arguments import DatasetPath, Format, OutputFormat

app = typer.Typer()


@app.command()
def inspect(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A path or a URL.")],
    strict: Strict = False,
    s3_endpoint: S3Endpoint = None,
    config: ConfigFile = None,
) -> None:
    """Say what one file is and holds."""
    from ..request import settings_of
    from .inspect import inspect_file

    outcome, lines = inspect_file(locate(file), *settings_of(config, s3_endpoint))
    for title, text in lines:
        print(f"{title:<9}{printable(text)}".rstrip())
    if outcome.status in ("failed", "unrecognized") or (strict and outcome.status != "ok"):
        raise typer.Exit(1)


@app.command()
def diff(
    a: Annotated[str, typer.Argument(metavar="A", help="A run: a file, a folder, or an id in --dataset.")],
    b: Annotated[str, typer.Argument(metavar="B", help="The run to compare with it.")],
    dataset: Annotated[str | None, typer.Option("--dataset", metavar="DATASET", help="Where run ids are.")] = None,
    output_format: Format = OutputFormat.table,
    s3_endpoint: S3Endpoint = None,
    config: ConfigFile = None,
) -> None:
    """Say what changed between two runs."""
    from .diff import print_diff

    print_diff(a, b, dataset, config, s3_endpoint, output_format.value)


@app.command()
def query(
    dataset: DatasetPath,
    sql: Annotated[str, typer.Argument(metavar="SQL", help="DuckDB SQL. SHOW TABLES lists the tables and views.")],
    output_format: Format = OutputFormat.table,
    s3_endpoint: S3Endpoint = None,
    config: ConfigFile = None,
) -> None:
    """Run SQL over the tables and views."""
    from ...tasks.serve.query.output import run_query
    from ..request import existing_store

    run_query(existing_store(dataset, config, s3_endpoint), sql, output_format.value, sys.stdout)


@app.command()
def report(
    dataset: DatasetPath,
    out: Annotated[str, typer.Option(metavar="FILE", help="A path or an s3:// key.")],
    since: Since = None,
    until: Until = None,
    s3_endpoint: S3Endpoint = None,
    config: ConfigFile = None,
) -> None:
    """Write one self-contained HTML report."""
    from ...tasks.serve.page.deliver import deliver_page
    from ..request import date_range, existing_store

    dates = date_range(since, until)
    deliver_page(existing_store(dataset, config, s3_endpoint), locate(out), dates.since, dates.until)
    print(f"Report: {printable(out)}")


@app.command()
def ddl(
    dataset: DatasetPath,
    dialect: Annotated[str, typer.Option(metavar="NAME", help="duckdb, athena, trino or spark.")] = "duckdb",
    out: Annotated[str | None, typer.Option(metavar="FILE", help="Write them into this DuckDB file.")] = None,
    drop: Annotated[
        bool, typer.Option("--replace", help="Drop each table's definition first, as an upgrade needs.")
    ] = False,
    delta: Annotated[bool, typer.Option("--delta", help="Define them over the dataset's Delta tables.")] = False,
    s3_endpoint: S3Endpoint = None,
    config: ConfigFile = None,
) -> None:
    """Print the definitions of the tables and views for a BI engine."""
    from ...schemas.ddl import DIALECTS
    from ...tasks.serve.query.definitions import script_for, write_duckdb
    from ...tasks.storage.store import open_store
    from ..request import existing_store, settings_of

    if dialect not in DIALECTS:
        raise UsageError(f"--dialect must be one of {', '.join(DIALECTS)}")
    if out is None:
        store = open_store(locate(dataset), settings_of(config, s3_endpoint)[0])
        print(script_for(store, dialect, drop, delta, warn=lambda text: print(printable(text), file=sys.stderr)))
    elif dialect != "duckdb" or "://" in out:
        raise UsageError("--out writes a local DuckDB file; for another dialect, redirect the script")
    else:
        write_duckdb(existing_store(dataset, config, s3_endpoint), Path(out), delta)
        print(f"Wrote {printable(out)}")
