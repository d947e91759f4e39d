"""Builds the history tables on a worker, from the published tables of their dates."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date, timedelta

import pyarrow as pa
import pyarrow.compute as pc

from ...schemas.benchmarks import BENCHMARK_VARIANCE, COLLECTIVE_BENCHMARKS
from ...schemas.history import NODE_HEALTH, REGRESSIONS, RUN_METRICS
from ...schemas.tables import TABLES
from ..derive import node_health, regressions
from ..derive.benchmark_variance import benchmark_variance
from ..options import Thresholds
from ..storage.store import Store
from .books import refuse_if_superseded
from .files import WHOLE, file_name, read_file, replace_files
from .records import Files

DayFiles = Mapping[str, Sequence[str]]  # the names of each run date's published files


def history_files(day: str) -> list[str]:
    return [file_name(table, day, WHOLE) for table in (NODE_HEALTH, BENCHMARK_VARIANCE, REGRESSIONS)]


def within_window(days: Iterable[str], of: Iterable[str], direction: int) -> list[str]:
    """The `days` that are in `of`, or follow (1) or precede (-1) one of them closely enough for a baseline."""
    steps = [timedelta(direction * step) for step in range(regressions.WINDOW_DAYS + 1)]
    reached = {start + step for start in map(date.fromisoformat, of) for step in steps}
    return sorted(day for day in days if date.fromisoformat(day) in reached)


def build_history(
    work: tuple[Sequence[str], Sequence[str], DayFiles], store: Store, thresholds: Thresholds, pipeline_run_id: str
) -> Files:
    """`work` is the dates to judge for regressions, those of them whose own runs changed, and the files to read."""
    judged, changed, files = work
    contents = {}
    for day in changed:
        inputs = {name: _read(store, name, files[day], columns) for name, columns in node_health.INPUTS.items()}
        benchmarks = _read(store, COLLECTIVE_BENCHMARKS.name, files[day])
        contents[file_name(NODE_HEALTH, day, WHOLE)] = node_health.node_health(inputs)
        contents[file_name(BENCHMARK_VARIANCE, day, WHOLE)] = benchmark_variance(benchmarks)
    flagged = regressions.regressions(_metrics(store, files), [date.fromisoformat(day) for day in judged], thresholds)
    for day in judged:
        own = flagged.filter(pc.field("run_date") == date.fromisoformat(day))
        contents[file_name(REGRESSIONS, day, WHOLE)] = REGRESSIONS.conform(own.drop_columns("run_date"))
    refuse_if_superseded(store, pipeline_run_id)
    return replace_files(store, contents, list(contents))


def _read(store: Store, table: str, files: Sequence[str], columns: Sequence[str] | None = None) -> pa.Table:
    empty = TABLES[table].empty()
    own = [name for name in files if name.startswith(f"{table}/")]
    parts = store.each(lambda name: read_file(store, name, columns), own)
    return pa.concat_tables(parts) if parts else empty.select(columns or empty.column_names)


def _metrics(store: Store, files: DayFiles) -> pa.Table:
    def dated(rows: pa.Table, day: str) -> pa.Table:
        return rows.append_column("run_date", pa.repeat(date.fromisoformat(day), rows.num_rows))

    own = [(name, day) for day, names in files.items() for name in names if name.startswith(f"{RUN_METRICS.name}/")]
    parts = store.each(lambda file: dated(read_file(store, file[0]), file[1]), own)
    return pa.concat_tables([dated(RUN_METRICS.empty(), "1970-01-01"), *parts]).combine_chunks()
