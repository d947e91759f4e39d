"""What `fleetprof` offers to notebooks and scripts. None of it needs Prefect."""

import warnings
from collections.abc import Mapping, Sequence
from datetime import date
from os import PathLike, fspath
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from ..tasks.storage.location import locate
from .opening import existing_store, settings_of

if TYPE_CHECKING:
    from .summary import Summary

Place = str | PathLike[str]


def ingest(
    sources: Place | Sequence[Place] | None = None,
    out: Place | None = None,
    *,
    since: date | None = None,
    until: date | None = None,
    force: bool = False,
    dry_run: bool = False,
    strict: bool = False,
    layout: str | None = None,
    labels: Mapping[str, str] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    s3_endpoint: str | None = None,
    config: Place | None = None,
) -> "Summary":
    """As `fleetprof ingest`. Where that would exit with 1 or 2, this raises a `PipelineError`."""
    from .pipeline import run_pipeline
    from .progress import Progress
    from .request import Options, request_for
    from .summary import Incomplete

    places = [fspath(own) for own in ([sources] if isinstance(sources, str | PathLike) else sources or ())]
    options = Options(dry_run, strict, layout, labels, workers, scheduler)
    request = request_for("ingest", places, _text(out), _text(config), since, until, force, s3_endpoint, options)
    summary = run_pipeline(request, Progress())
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
    from .inspection import inspect_file

    access, rules = settings_of(_text(config), s3_endpoint)
    outcome, lines = inspect_file(locate(fspath(file)), access, rules)
    captures = [interpreted(capture, rules.patterns).tables for capture in outcome.captures]
    names = sorted({name for tables in captures for name in tables})
    return {
        "format": outcome.reader.format if outcome.reader else None,
        "status": outcome.status,
        "message": outcome.message,
        "notes": outcome.notes,
        "tables": {name: pa.concat_tables(own[name] for own in captures if name in own) for name in names},
        "text": "\n".join(f"{title:<9}{text}" for title, text in lines),
    }


def diff(
    a: Place, b: Place, dataset: Place | None = None, *, s3_endpoint: str | None = None, config: Place | None = None
) -> pa.Table:
    """What changed between two runs: files, folders, or ids in `dataset`. The rows of `fleetprof diff --format csv`."""
    from .diffing import diff_runs

    return diff_runs(fspath(a), fspath(b), _text(dataset), _text(config), s3_endpoint, warnings.warn)


def _text(place: Place | None) -> str | None:
    return None if place is None else fspath(place)
