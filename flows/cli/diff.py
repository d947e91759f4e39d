"""`diff`: finds the two runs. Files go through the whole pipeline, so they give the rows that a dataset would have."""

import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from ...tasks.display import printable
from ...tasks.errors import PipelineError, UsageError
from ...tasks.serve.diff import RunTables, change_lines, changes, run_tables, runs_with_kernels
from ...tasks.serve.query.database import open_database, rows_of
from ...tasks.serve.query.output import OutputFormat, write_rows
from ...tasks.storage.location import locate
from ...tasks.storage.store import Store, open_store
from ...tasks.temporary import temporary_folder
from ...tasks.workers import ThisProcess
from ..options import Options
from ..pipeline import run_pipeline
from ..progress import Progress
from ..request import existing_store, request_for, settings_of

_LISTED = 5


def print_diff(
    a: str, b: str, dataset: str | None, config: str | None, s3_endpoint: str | None, output_format: OutputFormat
) -> None:
    table = diff_runs(a, b, dataset, config, s3_endpoint, lambda text: print(f"Warning: {text}", file=sys.stderr))
    if output_format == "table":
        print(f"A: {printable(a)}", f"B: {printable(b)}", *change_lines(table), sep="\n")
    else:
        write_rows(table, output_format, sys.stdout)


def diff_runs(
    a: str, b: str, dataset: str | None, config: str | None, s3_endpoint: str | None, warn: Callable[[str], None]
) -> pa.Table:
    """Each of `a` and `b` is the id of a run of `dataset`, or else a file or folder that holds one run."""
    store = existing_store(dataset, config, s3_endpoint) if dataset else None

    def tables(name: str) -> RunTables:
        if store and (found := runs_with_kernels(store, name)):
            return run_tables(store, found[0])
        if (place := locate(name)).is_local and not Path(place.path).exists():
            as_run = f"nor a run of {dataset} with kernel times" if store else "and a run id needs --dataset"
            raise UsageError(f"{name} is no file or folder, {as_run}")
        return _read(name, config, s3_endpoint, warn)

    return changes(tables(a), tables(b))


def _read(source: str, config: str | None, s3_endpoint: str | None, warn: Callable[[str], None]) -> RunTables:
    access, rules = settings_of(config, s3_endpoint)
    with temporary_folder() as folder:
        request = replace(request_for("ingest", Options([source], str(folder / "dataset"))), access=access, rules=rules)
        if failure := run_pipeline(request, _Quiet(), workers=ThisProcess()).failure:
            raise PipelineError(failure)
        store = open_store(request.dataset, access)
        runs = runs_with_kernels(store)
        if len(runs) > 1:
            names = ", ".join(f"{run['run_name']} ({run['run_date']})" for run in runs[:_LISTED])
            raise UsageError(f"{source} holds {len(runs):,} runs, and diff takes one: {names}")
        if not runs:
            raise PipelineError("; ".join([f"{source} holds no run with kernel times", *_problems(store)]))
        for problem in _problems(store):
            warn(problem)
        return run_tables(store, runs[0])


def _problems(store: Store) -> list[str]:
    query = "FROM reports WHERE status NOT IN ('ok', 'duplicate') AND NOT is_by_product ORDER BY uri"
    rows = rows_of(open_database(store, needed=["reports"]), f"{query} LIMIT {_LISTED}")
    return [printable(f"{row['uri'].removeprefix('file://')} is {row['status']}: {row['message']}") for row in rows]


class _Quiet(Progress):
    def say(self, text: str) -> None:
        """The temporary dataset is of no interest to the user."""
