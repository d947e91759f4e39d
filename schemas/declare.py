"""The terms in which tables and columns are declared."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import pyarrow as pa

Kind = Literal["int64", "double", "string", "bool", "date", "timestamp", "int32", "name"]

ARROW_TYPES: dict[Kind, pa.DataType] = {
    "int64": pa.int64(),
    "double": pa.float64(),
    "string": pa.string(),
    "bool": pa.bool_(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("ms", tz="UTC"),
    # Only for stored facts that run to millions of rows.
    "int32": pa.int32(),
    "name": pa.dictionary(pa.int32(), pa.string()),
}
OF_JOBS = ("job", "team", "cluster")
UNITS = {"_ns": "ns", "_bytes": "bytes", "_gbps": "10^9 bytes/s", "_pct": "%", "_ns2": "ns²"}


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    description: str

    @property
    def unit(self) -> str:
        return next((unit for suffix, unit in UNITS.items() if self.name.endswith(suffix)), "")

    def meaning(self, description: str) -> "Column":
        """The same column, described for one table."""
        return replace(self, description=description)


RUN_DATE = Column("run_date", "date", "UTC date of the run. A partition column: it is in the folder's name only.")
RECORD_DATE = Column("record_date", "date", "Date of the scheduler's dump that the row is from. A partition column.")
MODEL_KEY = Column("model_key", "string", "The model's name, made safe for a path. A partition column.")
PERIOD = Column("period", "string", "Always `all`: the table spans all dates. A partition column.")


@dataclass(frozen=True, eq=False)
class Table:
    name: str
    description: str
    columns: tuple[Column, ...]
    partition: Column = RUN_DATE
    is_internal: bool = False  # it only feeds derivations, and is not published
    owners: tuple[str, ...] = OF_JOBS  # the columns that say whose a row is, if it has a `run_id` and lacks them
    added: tuple[str, ...] = ()  # columns that are filled in on publishing, and that no derivation writes

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.schema([(column.name, ARROW_TYPES[column.kind]) for column in self.columns])

    @cached_property
    def dated(self) -> "Table":
        """With its partition as a last column."""
        return replace(self, columns=(*self.columns, self.partition))

    def empty(self) -> pa.Table:
        return self._no_rows

    @cached_property
    def _no_rows(self) -> pa.Table:
        return self.schema.empty_table()

    def conform(self, rows: pa.Table) -> pa.Table:
        """`rows` in this table's order and types. Absent columns are null; undeclared ones are an error."""
        if rows.schema == self.schema:
            return rows
        given = dict(zip(rows.column_names, rows.columns, strict=True))
        return self._assemble(given, rows.num_rows)

    def from_columns(self, **columns: Any) -> pa.Table:
        """Build from lists, NumPy arrays or Arrow arrays of one length."""
        return self._assemble(columns, len(next(iter(columns.values()))))

    def from_rows(self, rows: Iterable[Mapping[str, Any]]) -> pa.Table:
        listed = list(rows)
        names = set().union(*listed)
        return self._assemble({name: [row.get(name) for row in listed] for name in names}, len(listed))

    def _assemble(self, given: Mapping[str, Any], length: int) -> pa.Table:
        if undeclared := given.keys() - self.schema.names:
            raise KeyError(f"{self.name} declares no column {', '.join(sorted(undeclared))}")
        arrays = [_typed(given.get(field.name), field.type, length) for field in self.schema]
        return pa.Table.from_arrays(arrays, schema=self.schema)


def _typed(values: Any, arrow_type: pa.DataType, length: int) -> pa.Array | pa.ChunkedArray:
    if values is None:
        return pa.nulls(length, arrow_type)
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values if values.type == arrow_type else values.cast(arrow_type)
    return pa.array(values, arrow_type)
