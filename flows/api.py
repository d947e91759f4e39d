"""What `fleetprof` offers to notebooks and scripts. None of it needs Prefect."""

import warnings
from os import PathLike, fspath
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from ..tasks.storage.location import locate
from .options import Options, spread_options
from .request import existing_store, request_for, settings_of

if TYPE_CHECKING:
    from .summary import Summary

Place = str | PathLike[str]


@spread_options()
def ingest(options: Options, client: Any = None) -> "Summary":
    """As `fleetprof ingest`, also on the caller's Dask `client`. Where that would fail, it raises a `PipelineError`."""
    from .pipeline import run_pipeline
    from .summary import Incomplete

    summary = run_pipeline(request_for("ingest", options, client))
    if summary.failure:
        raise Incomplete(summary)
    return summary


def query(dataset: Place, sql: str, *, s3_endpoint: str | None = None, config: Place | None = None) -> pa.Table:
    """DuckDB SQL over the tables and views."""
    from ..tasks.serve.query.output import query_table

    return query_table(existing_store(fspath(dataset), _text(config), s3_endpoint), sql)


def inspect(file: Place, *, s3_endpoint: str | None = None, config: Place | None = None) -> dict[str, Any]:
    """A file's `format`, `status`, `message`, `notes` and `tables`, and the `text` that the command prints."""
    from ..tasks.derive.interpret import interpreted
    from .cli.inspect import inspect_file

    access, rules = settings_of(_text(config), s3_endpoint)
    outcome, lines = inspect_file(locate(fspath(file)), access, rules)
    captures = [interpreted(capture, rules.patterns).tables for capture in outcome.captures]
    names = sorted({name for tables in captures for name in tables})
    return {
        "format": outcome.reader.format if outcome.reader else None,
        "status": outcome.status,
        "message": outcome.message,
        "notes": outcome.notes,
        "tables": {name: pa.concat_tables(tables[name] for tables in captures if name in tables) for name in names},
        "text": "\n".join(f"{title:<9}{text}".rstrip() for title, text in lines),
    }


def diff(
    a: Place, b: Place, dataset: Place | None = None, *, s3_endpoint: str | None = None, config: Place | None = None
) -> pa.Table:
    """What changed between two runs: files, folders, or ids in `dataset`. The rows of `fleetprof diff --format csv`."""
    from .cli.diff import diff_runs

    return diff_runs(fspath(a), fspath(b), _text(dataset), _text(config), s3_endpoint, warnings.warn)


def _text(place: Place | None) -> str | None:
    return None if place is None else fspath(place)
