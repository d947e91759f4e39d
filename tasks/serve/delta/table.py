"""One Delta table. `deltalake` keeps its log, and the data files go through the same storage code as the dataset's."""

import json
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Literal, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable, Schema
from deltalake.exceptions import DeltaError, TableNotFoundError
from deltalake.transaction import AddAction, RemoveAction, create_table_with_add_actions

from ....schemas.declare import ARROW_TYPES, Table
from ...dataset.files import partition_of
from ...digest import digest_of
from ...errors import PipelineError, StorageError
from ...storage.lock import CheckHeld
from ...storage.store import Store

_LOG = "_delta_log"
_TYPES = ARROW_TYPES | {"timestamp": pa.timestamp("us", tz="UTC")}  # the only unit that Delta has
_PROPERTIES = {"delta.checkpointInterval": "10"}  # so that a reader replays few commits


class NewFile(NamedTuple):
    path: str  # within the table
    size: int
    row_count: int


class LakeTable:
    """It is partitioned by date or not at all, and its log has no statistics. So `forget` can leave the log."""

    def __init__(self, store: Store, table: Table, owner: str, check_held: CheckHeld) -> None:
        self.name = table.name
        self._store, self._table, self._check_held = store, table, check_held
        self._mark = f"fleetprof:{owner}"  # the table's name in its log, which says whose copy it is
        self._uri = f"{store.location}/{table.name}"
        self._partition_by = [table.partition.name] if table.partition.kind == "date" else []
        self._schema = pa.schema(
            pa.field(column.name, _TYPES[column.kind], metadata={"comment": column.description})
            for column in table.dated.columns
        )
        self._stored_schema = pa.schema(
            (field.name, field.type) for field in self._schema if field.name not in self._partition_by
        )
        self._shape = digest_of([(column.name, column.kind) for column in table.dated.columns])
        self._load()
        # It is missing, or an upgrade has changed its columns.
        self.is_to_be_rewritten = not self._has_our_columns()

    @property
    def version(self) -> int:
        return self._existing.version()

    def check_owner(self) -> None:
        """Writing would replace another's rows, and a vacuum would delete another's files."""
        if self._delta and self._delta.metadata().name != self._mark:
            raise PipelineError(f"{self._uri} was not written by this dataset: delete it, or choose another path")
        if not self._delta and any(name.split("/")[1] != _LOG for name in self._store.files(self.name)):
            raise PipelineError(f"{self._uri} holds files, and is no Delta table: delete it, or choose another path")

    def create_if_missing(self) -> None:
        """It starts empty, so that the files of a stopped first copy are known to be ours."""
        if not self._delta:
            self._define([], "error")

    def path_for(self, name: str, checksum: str) -> str:
        """Of the copy of that file of the dataset."""
        folder = f"{self._table.partition.name}={partition_of(name)}/" if self._partition_by else ""
        return f"{folder}part-{digest_of(name, checksum, self._shape)}.parquet"

    def has(self, path: str) -> bool:
        return path in self._paths

    def paths(self, days: Collection[str] | None) -> set[str]:
        """Of its current files on these dates, or on all."""
        return {path for path in self._paths if days is None or _day_of(path) in days}

    def write(self, name: str, checksum: str, data: bytes) -> NewFile:
        """Copies a file of the dataset. No reader sees it before `commit`."""
        file = pq.ParquetFile(pa.BufferReader(data))
        if file.schema_arrow != self._stored_schema:
            data = self._converted(file, partition_of(name))
        path = self.path_for(name, checksum)
        self._store.write(f"{self.name}/{path}", data)
        return NewFile(path, len(data), file.metadata.num_rows)

    def commit(self, added: Sequence[NewFile], removed: Collection[str]) -> None:
        now = time.time_ns() // 1_000_000
        additions = [
            AddAction(
                file.path,
                file.size,
                dict.fromkeys(self._partition_by, _day_of(file.path)),
                now,
                data_change=True,
                stats=json.dumps({"numRecords": file.row_count}),
            )
            for file in added
        ]
        if not self._has_our_columns():
            self._define(additions, "overwrite")
        elif added or removed:
            self._load()  # Temporary credentials may have expired while the files were copied.
            removals = [
                RemoveAction(path, True, now, partition_values=dict.fromkeys(self._partition_by, _day_of(path)))
                for path in sorted(removed)
            ]
            self._check_held()
            with self._explained():
                self._existing.create_write_transaction(
                    [*additions, *removals], "append", self._schema, self._partition_by
                )
            self._load()

    def vacuum(self, keeps_old_versions: bool) -> None:
        """Deletes the files that only old versions need: after the table's retention, a week by default, or at once."""
        if keeps_old_versions:
            with self._explained():
                names = [f"{self.name}/{path}" for path in self._existing.vacuum(dry_run=True, full=True)]
        else:
            paths = (name.partition("/")[2] for name in self._store.files(self.name))
            names = [f"{self.name}/{path}" for path in paths if not (self.has(path) or path.startswith(_LOG))]
        for name in names:
            self._check_held()
            self._store.delete(name)

    @property
    def _existing(self) -> DeltaTable:
        if self._delta is None:
            raise StorageError(f"{self._uri} was deleted while it was being written")
        return self._delta

    def _load(self) -> None:
        with self._explained():
            try:
                self._delta: DeltaTable | None = DeltaTable(self._uri, storage_options=self._storage_options())
                self._paths = set(self._delta.get_add_actions().column("path").to_pylist())
            except TableNotFoundError:
                self._delta, self._paths = None, set()

    def _storage_options(self) -> dict[str, str]:
        if self._store.location.is_local:
            return {}
        from .s3 import storage_options

        return storage_options(self._store)

    def _has_our_columns(self) -> bool:
        present = list(pa.schema(self._delta.schema().to_arrow())) if self._delta else []
        return all(field in present for field in self._schema)

    def _define(self, additions: list[AddAction], mode: Literal["error", "overwrite"]) -> None:
        self._check_held()
        with self._explained():
            create_table_with_add_actions(
                self._uri,
                Schema.from_arrow(self._schema),
                additions,
                mode,
                self._partition_by,
                self._mark,
                self._table.description,
                _PROPERTIES,
                self._storage_options(),
            )
        self._load()

    def _converted(self, file: pq.ParquetFile, partition: str) -> bytes:
        sink = pa.BufferOutputStream()
        with pq.ParquetWriter(sink, self._stored_schema, compression="zstd", store_schema=False) as writer:
            for batch in file.iter_batches(use_threads=False):
                rows = self._table.conform(pa.table(batch))
                if not self._partition_by:
                    rows = rows.append_column(self._table.partition.name, pa.repeat(partition, rows.num_rows))
                writer.write_table(rows.cast(self._stored_schema))
        return bytes(sink.getvalue())

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (DeltaError, OSError) as error:
            raise StorageError(f"{self._uri}: {error}") from error


def _day_of(path: str) -> str:
    """Empty in a table with no partitions."""
    return path.rpartition("/")[0].partition("=")[2]
