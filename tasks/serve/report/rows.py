"""Reads rows for the page."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import date, datetime
from typing import Any

from duckdb import DuckDBPyConnection as Database

from ...display import shortened
from ..query.database import Row, rows_of

MAX_DAYS = 400
MAX_ROWS = 1000
_LONGEST_TEXT = 2000


def fetch(database: Database, sql: str) -> list[Row]:
    return [{name: fit_to_show(value) for name, value in row.items()} for row in rows_of(database, sql)]


def fetch_by(database: Database, key: str, sql: str) -> dict[str, list[Row]]:
    return by(key, fetch(database, sql))


def by(key: str, rows: Iterable[Row]) -> dict[str, list[Row]]:
    """A key with no rows gives an empty list."""
    groups = defaultdict(list)
    for row in rows:
        groups[row[key]].append(row)
    return groups


def fit_to_show(value: Any) -> Any:
    """Dates as text, control characters as escapes, and no name long enough to swell the page."""
    if isinstance(value, str):
        return shortened(value, _LONGEST_TEXT)
    if isinstance(value, date):
        return f"{value:%Y-%m-%d %H:%M}" if isinstance(value, datetime) else value.isoformat()
    return [fit_to_show(item) for item in value] if isinstance(value, list) else value
