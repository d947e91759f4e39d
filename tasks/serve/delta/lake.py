"""Makes the Delta tables at one path hold what the dataset's tables hold."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from ....schemas.declare import Table
from ...dataset.commit import Dataset
from ...dataset.files import WHOLE, file_name, table_of
from ...dataset.manifest import DeltaCopy, FileRecord, Partition, is_placeholder
from ...derive.registry import TABLES
from ...digest import checksum
from ...errors import PipelineError
from ...storage.store import STAGING, Store
from .table import LakeTable, NewFile
from .versions import DELTA_VERSIONS


class Lake:
    """Each of the dataset's files has one file here, named for its content. So a step that is repeated does no harm."""

    def __init__(self, dataset: Dataset, copy: DeltaCopy, store: Store) -> None:
        self._dataset, self._copy, self._store = dataset, copy, store
        *self._tables, self._versions = self._store.each(self._open, [*TABLES.values(), DELTA_VERSIONS])

    def update(self) -> dict[str, int]:
        """Returns each table's version. The files come first, so that the tables' commits follow each other closely."""
        each, everything = self._store.each, [*self._tables, self._versions]
        each(LakeTable.check_owner, everything)
        each(LakeTable.create_if_missing, everything)

        stale = self._stale_days()
        wanted = self._wanted_files(stale)
        missing = [(table, *file) for table in stale for path, file in wanted[table].items() if not table.has(path)]
        written = defaultdict[LakeTable, list[NewFile]](list)
        for (table, *_), new_file in zip(missing, each(lambda job: self._copy_file(*job), missing), strict=True):
            written[table].append(new_file)
        each(lambda table: table.commit(written[table], table.paths(stale[table]) - wanted[table].keys()), stale)

        versions = {table.name: table.version for table in self._tables}
        self._record(versions)
        self._clean_up()
        return versions

    def _open(self, table: Table) -> LakeTable:
        return LakeTable(self._store, table, str(self._dataset.store.location), self._dataset.check_held)

    def _stale_days(self) -> dict[LakeTable, set[str] | None]:
        """The dates to compare, or None for all: a table may be new, or a stopped call or a user changed it."""
        behind = defaultdict[str, set[str]](set)
        for partition in self._copy.behind:
            behind[partition.table].add(partition.day)
        stale: dict[LakeTable, set[str] | None] = {}
        for table in self._tables:
            if table.is_to_be_rewritten or table.version != self._copy.versions.get(table.name):
                stale[table] = None
            elif table.name in behind:
                stale[table] = behind[table.name]
        return stale

    def _wanted_files(
        self, stale: Mapping[LakeTable, set[str] | None]
    ) -> dict[LakeTable, dict[str, tuple[str, FileRecord]]]:
        """The dataset's files of those dates, by the paths of their copies."""
        held = self._dataset.manifest.days.keys()
        days = held if None in stale.values() else held & {partition.day for partition in self._copy.behind}
        by_name = {table.name: table for table in stale}
        wanted: dict[LakeTable, dict[str, tuple[str, FileRecord]]] = {table: {} for table in stale}
        for name, record in self._dataset.recorded_files(days).items():
            table = by_name.get(table_of(name))
            if (
                table
                and not is_placeholder(name)
                and ((some := stale[table]) is None or Partition.of(name).day in some)
            ):
                wanted[table][table.path_for(name, record.checksum)] = name, record
        return wanted

    def _copy_file(self, table: LakeTable, name: str, record: FileRecord) -> NewFile:
        store = self._dataset.store
        data = store.read(name)
        if record.checksum and checksum(data) != record.checksum:  # A migrated file has none until it is rebuilt.
            raise PipelineError(f"{store.location}/{name} is damaged; `fleetprof verify --repair` rebuilds it")
        return table.write(name, record.checksum, data)

    def _record(self, versions: Mapping[str, int]) -> None:
        number = self._dataset.manifest.generation
        rows = ({"commit_number": number, "table_name": name, "version": at} for name, at in versions.items())
        pq.write_table(DELTA_VERSIONS.from_rows(rows), sink := pa.BufferOutputStream())
        data, table = sink.getvalue().to_pybytes(), self._versions
        new_file = table.write(file_name(DELTA_VERSIONS, WHOLE, WHOLE), checksum(data), data)
        table.commit([new_file], table.paths(None) - {new_file.path})

    def _clean_up(self) -> None:
        vacuum = partial(LakeTable.vacuum, keeps_old_versions=not self._copy.forgotten_days)
        self._store.each(vacuum, [*self._tables, self._versions])
        self._store.each(self._store.delete, self._store.files(STAGING))  # what a stopped write left
