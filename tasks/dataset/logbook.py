"""The pipeline's own log, as tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime

import pyarrow as pa
import pyarrow.compute as pc

from ...schemas.declare import Table
from ...schemas.operations import PARTITION_CHANGES, PIPELINE_RUNS, SOURCE_RUNS
from ..dates import is_plausible
from ..display import printable
from ..errors import NotFound
from .commit import Dataset
from .files import WHOLE, file_name, read_file, stage_files
from .manifest import OpenRun, Pending

_COUNTS = ("files_found", "files_read", "files_deferred")


@dataclass
class SourceOutcome:
    source: str
    node: str | None
    files_found: int
    newest_file_at: datetime | None
    errors: list[str] = field(default_factory=list)
    files_read: int = 0
    files_deferred: int = 0
    latest_run_date: str = ""

    def delivered(self, day: str) -> None:
        if day > self.latest_run_date and is_plausible(day):
            self.latest_run_date = day

    @property
    def message(self) -> str | None:
        errors = list(dict.fromkeys(map(printable, self.errors)))
        return errors[0] + (f" (and {len(errors) - 1:,} more)" if errors[1:] else "") if errors else None


def log_sources(dataset: Dataset, run: OpenRun, sources: Sequence[SourceOutcome], is_whole_fleet: bool) -> None:
    rows = [
        {
            **{name: getattr(source, name) for name in (*_COUNTS, "source", "node", "newest_file_at", "message")},
            "status": "failed" if source.errors else "ok",
            "latest_run_date": date.fromisoformat(source.latest_run_date) if source.latest_run_date else None,
            "is_whole_fleet": is_whole_fleet,
        }
        for source in sources
    ]
    if rows:
        _log(dataset, run, SOURCE_RUNS, rows)


def log_run(dataset: Dataset, run: OpenRun, status: str, message: str | None, sources: Sequence[SourceOutcome]) -> None:
    row = {
        **{name: sum(getattr(source, name) for source in sources) if sources else None for name in _COUNTS},
        "command": run.command,
        "finished_at": None if status == "interrupted" else datetime.now(UTC),
        "status": status,
        "message": message,
        "version": run.version,
    }
    _log(dataset, run, PIPELINE_RUNS, [row])
    _log_changes(dataset, run)


def _log_changes(dataset: Dataset, run: OpenRun) -> None:
    """It has a commit of its own, after the others, so that whoever sees a row finds the partition as changed."""
    rows = [
        {
            "commit_number": dataset.manifest.generation,
            "table_name": partition.table,
            "partition_column": partition.column,
            "partition_date": date.fromisoformat(partition.day) if partition.day else None,
        }
        for partition in sorted(dataset.manifest.unlogged)
    ]
    _stage(dataset, run, PARTITION_CHANGES, _logged(dataset, run, PARTITION_CHANGES), rows)
    dataset.commit(unlogged=frozenset())


def _log(dataset: Dataset, run: OpenRun, table: Table, rows: Sequence[Mapping[str, object]]) -> None:
    """Logging the same run again replaces its rows."""
    dataset.settle()
    logged = _logged(dataset, run, table)
    of_others = logged.filter(pc.not_equal(logged["pipeline_run_id"], run.pipeline_run_id))
    _stage(dataset, run, table, of_others, rows)
    dataset.commit()


def _logged(dataset: Dataset, run: OpenRun, table: Table) -> pa.Table:
    try:
        return table.conform(read_file(dataset.store, _file_of(run, table)))
    except NotFound:
        return table.empty()


def _stage(dataset: Dataset, run: OpenRun, table: Table, kept: pa.Table, rows: Sequence[Mapping[str, object]]) -> None:
    added = table.from_rows(
        {**row, "pipeline_run_id": run.pipeline_run_id, "started_at": run.started_at} for row in rows
    )
    contents = {_file_of(run, table): pa.concat_tables([kept, added]).combine_chunks()}
    staged = stage_files(dataset.store, contents, dataset.manifest.files)
    dataset.update(Pending(moves=staged.moves), files=dataset.manifest.files | staged.files)


def _file_of(run: OpenRun, table: Table) -> str:
    return file_name(table, run.started_at.date().isoformat(), WHOLE)
