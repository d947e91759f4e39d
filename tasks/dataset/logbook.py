"""The pipeline's own log, as tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.compute as pc

from ...schemas.declare import Table
from ...schemas.operations import PIPELINE_RUNS, SOURCE_RUNS
from ..display import printable
from ..errors import NotFound
from ..storage.store import Store
from .commit import Dataset
from .files import WHOLE, file_name, read_file, stage_files
from .manifest import OpenRun, Pending


@dataclass
class SourceOutcome:
    source: str
    node: str | None
    files_found: int
    newest_file_at: datetime | None
    errors: list[str] = field(default_factory=list)
    files_read: int = 0
    files_deferred: int = 0

    @property
    def message(self) -> str | None:
        errors = list(dict.fromkeys(map(printable, self.errors)))
        return errors[0] + (f" (and {len(errors) - 1:,} more)" if errors[1:] else "") if errors else None


def log_run(dataset: Dataset, run: OpenRun, status: str, message: str | None, sources: Sequence[SourceOutcome]) -> None:
    """Logging the same run again replaces its rows."""
    dataset.settle()
    store = dataset.store
    shared = {"pipeline_run_id": run.pipeline_run_id, "started_at": run.started_at}
    counts = ("files_found", "files_read", "files_deferred")
    own = {
        **shared,
        **{name: sum(getattr(source, name) for source in sources) if sources else None for name in counts},
        "command": run.command,
        "finished_at": None if status == "interrupted" else datetime.now(UTC),
        "status": status,
        "message": message,
        "version": run.version,
    }
    by_source = [
        {
            **shared,
            **{name: getattr(source, name) for name in (*counts, "source", "node", "newest_file_at", "message")},
            "status": "failed" if source.errors else "ok",
        }
        for source in sources
    ]
    contents = store.each(lambda log: _appended(store, run, *log), [(PIPELINE_RUNS, [own]), (SOURCE_RUNS, by_source)])
    staged = stage_files(store, dict(contents), dataset.manifest.files)
    dataset.commit(Pending(moves=staged.moves), files=dataset.manifest.files | staged.files)


def _appended(store: Store, run: OpenRun, table: Table, rows: Sequence[Mapping[str, object]]) -> tuple[str, pa.Table]:
    name = file_name(table, run.started_at.date().isoformat(), WHOLE)
    try:
        earlier = table.conform(read_file(store, name)).filter(pc.field("pipeline_run_id") != run.pipeline_run_id)
    except NotFound:
        earlier = table.empty()
    return name, pa.concat_tables([earlier, table.from_rows(rows)]).combine_chunks()
