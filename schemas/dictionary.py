"""Renders the data dictionary: `python -m fleetprof.schemas.dictionary > docs/tables.md`."""

import sys
from collections.abc import Iterable
from typing import NamedTuple

from .declare import Column, Table
from .tables import TABLES

# The tables and views that people need, each with the question that it answers.
MAIN = {
    "findings": "What should be fixed first, and what does it cost?",
    "worst_nodes": "Which nodes are suspect, and on what evidence?",
    "gpu_hours": "Where did the GPU-hours go, by team, job and date?",
    "job_outcomes": "How did each job end, and was the hardware at fault?",
    "runs": "Which jobs were captured, and how fast were their steps?",
    "rank_skew": "Which rank held a run back, and why?",
    "noisiest_allreduces": "Which runs lose time to all-reduces that vary?",
    "kernel_stats": "Which kernels take the GPUs' time?",
    "bytes_by_layer": "Where are a model's bytes?",
    "reports": "Which files were found, and could they be read?",
}
# Steps on the way to other tables. A table that neither list names is a detail.
INTERNAL = {
    "allocation_usage",
    "benchmark_causes",
    "logged_gpu_errors",
    "logged_restarts",
    "node_usage",
    "node_work",
    "operator_kernels",
    "passed_checks",
    "scheduler_records",
    "symptoms",
}


class Join(NamedTuple):
    left: str
    cardinality: str  # in Mermaid's notation
    right: str
    column: str  # that both have, or that each shares with `through`
    through: str | None = None
    right_column: str | None = None


JOINS = (
    Join("worst_nodes", "|o--o|", "findings", "finding_id"),
    Join("findings", "}o--o{", "runs", "finding_id", "finding_runs", "run_id"),
    Join("gpu_hours", "}o--o{", "runs", "allocation_id", "run_allocations", "run_id"),
    Join("reports", "}|--o{", "runs", "report_id", "run_reports", "run_id"),
    Join("runs", "||--o|", "job_outcomes", "run_id"),
    Join("runs", "||--o{", "rank_skew", "run_id"),
    Join("runs", "||--o|", "noisiest_allreduces", "run_id"),
    Join("runs", "||--o{", "kernel_stats", "run_id"),
    Join("runs", "}o--o{", "bytes_by_layer", "model"),
)

_PAGE = """\
# Tables

<!-- Generated from schemas/ by `python -m fleetprof.schemas.dictionary > docs/tables.md`. -->

## Start here

These tables and views answer most questions. [Queries](queries.md) describes all of the views, and [BI tools](bi.md)
shows how to read the dataset from other programs.

| Table or view | Answers |
|---|---|
{main}
They meet in `runs`. Each line names the columns to join on, and any table that lies between the two.

```mermaid
erDiagram
{joins}```

A table is the Parquet files under `DATASET/TABLE/run_date=YYYY-MM-DD/`. A few have another partition column, which is
always the last one listed below, and is in the folder's name only. Every table exists, if only as one file with no
rows. Unknown values are null, and timestamps are UTC, in milliseconds.

## Detail tables

These hold the measurements behind the answers, and the pipeline's own log.

{details}
## Internal tables

These are steps on the way to other tables, and some repeat what they count. Read them to trace a result, and build
charts on the others.

{internal}
## Columns

{sections}"""


def dictionary() -> str:
    main = [TABLES[name] for name in MAIN if name in TABLES]
    internal = [table for name, table in TABLES.items() if name in INTERNAL]
    details = [table for table in TABLES.values() if table not in (*main, *internal)]
    sections = (
        _section(table, mark)
        for tables, mark in ((main, ""), (details, "*Detail.* "), (internal, "*Internal.* "))
        for table in tables
    )
    return _PAGE.format(
        main="".join(f"| {_link(name)} | {question} |\n" for name, question in MAIN.items()),
        joins="".join(map(_line, JOINS)),
        details=_contents(details),
        internal=_contents(internal),
        sections="\n".join(sections),
    )


def _link(name: str) -> str:
    return f"[`{name}`](#{name})" if name in TABLES else f"[`{name}`](queries.md), a view"


def _line(join: Join) -> str:
    label = f"{join.column}, {join.through}, {join.right_column}" if join.through else join.column
    return f'    {join.left} {join.cardinality} {join.right} : "{label}"\n'


def _contents(tables: Iterable[Table]) -> str:
    return "| Table | Holds |\n|---|---|\n" + "".join(f"| {_link(t.name)} | {t.description} |\n" for t in tables)


def _section(table: Table, mark: str) -> str:
    rows = "".join(map(_row, table.dated.columns))
    heading = f"### {table.name}\n\n{mark}{table.description}"
    return f"{heading}\n\n| Column | Type | Unit | Meaning |\n|---|---|---|---|\n{rows}"


def _row(column: Column) -> str:
    return f"| `{column.name}` | {column.kind} | {column.unit} | {column.description} |\n"


if __name__ == "__main__":
    sys.stdout.buffer.write(dictionary().encode())
