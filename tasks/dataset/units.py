"""A unit is the files that are derived together: those of a part, a date, a model or all of history."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from ...schemas.common import OWNERS
from ..derive.registry import TABLES
from ..digest import digest_of
from ..options import HostMaps
from ..storage.store import Store
from .files import WHOLE, Staged, file_name, stage_files, table_of
from .manifest import Files, Receipt
from .parts import is_part


class Unit(NamedTuple):
    partition: str  # a run date, a model's key, or `all`
    name: str  # a part's or a scope's; for a window or history, its derivation's
    inputs: str  # digest of what it is derived from, the user's maps aside
    published: Files

    @property
    def day(self) -> str:
        return "" if self.name == "model" or self.partition == WHOLE else self.partition

    @property
    def key(self) -> str:
        """Of its receipt: in its date's ledger, or else in the manifest."""
        return self.partition if self.name == "model" else self.name

    def digest(self, maps: HostMaps, mapped_names: list[str]) -> str:
        return digest_of(self.inputs, maps.about(mapped_names, self.partition) if maps and is_part(self.name) else None)


@dataclass
class Built:
    unit: Unit
    receipt: Receipt
    moves: dict[str, str] = field(default_factory=dict)
    error: str | None = None  # why some published rows were kept as they were
    has_failed: bool = False  # all of them were
    failures: dict[str, str] = field(default_factory=dict)  # by URI, why a report has no rows
    lost: list[str] = field(default_factory=list)  # the source files whose stored facts are damaged

    @classmethod
    def failed(cls, unit: Unit, cause: str) -> "Built":
        error = f"the {unit.name} tables of {unit.partition} could not be derived, and were left as they were: {cause}"
        return cls(unit, Receipt("", unit.published), error=error, has_failed=True)

    @property
    def staged(self) -> Staged:
        return Staged(self.receipt.files, self.moves)


def with_owners(tables: Mapping[str, pa.Table], owners: pa.Table) -> dict[str, pa.Table]:
    """The published ones among the tables, with the columns that say whose each run is."""
    encoded = {name: owners[name].combine_chunks().dictionary_encode() for name in OWNERS.schema.names[1:]}
    published = {name: rows for name, rows in tables.items() if name in TABLES}
    for name, rows in published.items():
        if added := TABLES[name].added:
            runs = rows["run_id"].combine_chunks().dictionary_encode()
            positions = pc.index_in(runs.dictionary, owners["run_id"].combine_chunks()).take(runs.indices)
            columns = [*rows.columns, *(encoded[column].take(positions) for column in added)]
            published[name] = pa.Table.from_arrays(columns, names=[*rows.column_names, *added])
    return published


def stage_unit(
    store: Store, unit: Unit, tables: Mapping[str, pa.Table], others: Mapping[str, pa.Table] | None = None
) -> Built:
    """`others` are by file name. Without them, the files of a plug-in that is not installed stay as they are."""
    stem = unit.name if is_part(unit.name) else WHOLE
    contents = {file_name(TABLES[name], unit.partition, stem): rows for name, rows in tables.items()}
    filled = {name: rows for name, rows in (contents | dict(others or {})).items() if rows.num_rows}
    staged = stage_files(store, filled, unit.published)
    is_emptied = others is not None or not filled
    unknown = {} if is_emptied else {n: record for n, record in unit.published.items() if table_of(n) not in TABLES}
    return Built(unit, Receipt(unit.digest(HostMaps(), []), unknown | staged.files), staged.moves)
