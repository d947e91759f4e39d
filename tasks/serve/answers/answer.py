"""What an answer is: finished text that `inspect` and the page only lay out."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from duckdb import DuckDBPyConnection as Database

from ...display import printable
from ..query.database import Row, rows_of

ASKED = "run_id IN (SELECT unnest($run_ids::VARCHAR[]))"  # the condition for the runs that are being answered
MOST_ROWS = 6  # of a table that lists the largest of something
NO_VALUE = "-"
_LABEL_HEAD, _LABEL_TAIL = 32, 14  # the characters that a long name keeps
_SIGNATURE = re.compile(r"^(void )?(::)?|(?<=[\w>])\([^()]*\)$")  # a kernel's result and parameters


@dataclass(frozen=True)
class AnswerTable:
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    bars: Sequence[float] = ()  # if any, one a row, from 0 to 1
    text_columns: int = 1  # the first columns are text, and the others figures


@dataclass(frozen=True)
class Answer:
    title: str
    sentences: Sequence[str]
    tables: Sequence[AnswerTable] = ()


@dataclass(frozen=True)
class AskedRuns:
    """The runs to answer for. Each query covers all of them."""

    database: Database
    run_ids: Collection[str]

    def rows(self, query: str) -> dict[str, list[Row]]:
        """By run, in the query's order. A run with no rows gives an empty list."""
        by_run = defaultdict(list)
        for row in rows_of(self.database, query, run_ids=list(self.run_ids)):
            by_run[row["run_id"]].append(row)
        return by_run

    def row(self, query: str) -> dict[str, Row]:
        return {run_id: rows[0] for run_id, rows in self.rows(query).items()}


Columns = dict[str, tuple[str, Callable[[Any], str]]]  # by heading: the key of a row's value, and how to show it


def table_of(rows: Sequence[Row], columns: Columns, bar: str | None = None, text_columns: int = 1) -> AnswerTable:
    """A column of figures with no value is left out. `bar` is the key of a share."""
    kept = {
        heading: (key, show)
        for position, (heading, (key, show)) in enumerate(columns.items())
        if position < text_columns or any(row.get(key) is not None for row in rows)
    }
    cells = [[NO_VALUE if row.get(key) is None else show(row[key]) for key, show in kept.values()] for row in rows]
    bars = [min(1.0, max(0.0, row[bar] or 0.0)) for row in rows] if bar else []
    return AnswerTable(list(kept), cells, bars, text_columns)


def label(name: object) -> str:
    """A name from a report, short enough for a table. Long names tend to differ at their ends, so the middle goes."""
    text = printable(_SIGNATURE.sub("", str(name)) or str(name))
    return text if len(text) <= _LABEL_HEAD + _LABEL_TAIL + 1 else f"{text[:_LABEL_HEAD]}…{text[-_LABEL_TAIL:]}"


def figure(value: float) -> str:
    """About three significant digits, and never an exponent for a large number."""
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:.3g}"
