"""Reads rows for the page."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import date, datetime
from typing import Any

from duckdb import DuckDBPyConnection as Database

from ...display import shortened
from ..query.database import Row, rows_of

MAX_DAYS = 400
MAX_ROWS = 1000
_LONGEST_TEXT = 2000

Groups = Mapping[str, list[Row]]  # A key with no rows gives an empty list.
Subjects = dict[str, dict[str, Row]]  # all that has a view, by kind of view and then by name


def fetch(database: Database, sql: str) -> list[Row]:
    return [{name: fit_to_show(value) for name, value in row.items()} for row in rows_of(database, sql)]


def fetch_by(database: Database, key: str, sql: str) -> Groups:
    return by(key, fetch(database, sql))


def by(key: str, rows: Iterable[Row]) -> Groups:
    groups = defaultdict(list)
    for row in rows:
        groups[row[key]].append(row)
    return groups


def with_parts(rows: Iterable[Row], key: str, **parts: Groups) -> dict[str, Row]:
    """The rows by their key, each with its group of every part."""
    return {row[key]: row | {name: groups[row[key]] for name, groups in parts.items()} for row in rows}


def findings_by(database: Database, key: str, links: str, findings: Mapping[str, Row]) -> Groups:
    """`links` is a query that pairs keys with `finding_id`. Each key's findings are in the list's order."""
    query = (
        f"SELECT DISTINCT links.{key}, finding_id, place FROM ({links}) AS links JOIN page_findings USING (finding_id)"
    )
    groups = defaultdict(list)
    for row in fetch(database, f"{query} ORDER BY place"):
        groups[row[key]].append(findings[row["finding_id"]])
    return groups


def fit_to_show(value: Any) -> Any:
    """Dates as text, control characters as escapes, and no name long enough to swell the page."""
    if isinstance(value, str):
        return shortened(value, _LONGEST_TEXT)
    if isinstance(value, date):
        return f"{value:%Y-%m-%d %H:%M}" if isinstance(value, datetime) else value.isoformat()
    return [fit_to_show(item) for item in value] if isinstance(value, list) else value
