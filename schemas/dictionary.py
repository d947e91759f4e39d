"""Renders the data dictionary: `python -m fleetprof.schemas.dictionary > docs/tables.md`."""

import sys

from .declare import Column, Table
from .tables import TABLES

_OPENING = """\
# Tables

<!-- Generated from schemas/ by `python -m fleetprof.schemas.dictionary > docs/tables.md`. -->

A table is the Parquet files under `DATASET/TABLE/run_date=YYYY-MM-DD/`; the two model rollups use `model_key=KEY`
instead, and the findings `period=all`. The partition column is in the folder's name only. Every table exists, if only
as one file with no rows. Unknown values are null, and timestamps are UTC, in milliseconds. [Queries](queries.md) has
the views, and [BI tools](bi.md) the table definitions.
"""


def dictionary() -> str:
    contents = "".join(f"| [`{name}`](#{name}) | {table.description} |\n" for name, table in TABLES.items())
    return "\n".join([_OPENING, f"| Table | Holds |\n|---|---|\n{contents}", *map(_section, TABLES.values())])


def _section(table: Table) -> str:
    rows = "".join(map(_row, (*table.columns, table.partition)))
    return f"## {table.name}\n\n{table.description}\n\n| Column | Type | Unit | Meaning |\n|---|---|---|---|\n{rows}"


def _row(column: Column) -> str:
    return f"| `{column.name}` | {column.kind} | {column.unit} | {column.description} |\n"


if __name__ == "__main__":
    sys.stdout.buffer.write(dictionary().encode())
