"""Runs a user's SQL and prints the rows, so that no name in them can act on a terminal or a spreadsheet."""

import csv
import json
import math
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from decimal import Decimal
from itertools import islice
from typing import Any, Literal, TextIO

import duckdb
import pyarrow as pa
from rich.cells import cell_len

from ...display import counted, printable
from ...errors import UsageError
from ...storage.store import Store
from .database import mentioned, one_line, open_database, unreadable
from .files import PROTOCOL

OutputFormat = Literal["table", "csv", "json"]
Row = Sequence[Any]

TABLE_ROWS = 1000
_LISTS_TABLES = re.compile(r"\b(show|describe\W*$|pragma|information_schema|duckdb_|sqlite_|pg_)", re.IGNORECASE)
_STORAGE_ERRORS = re.compile(r"\b(StorageError|NotFound|Forbidden|IO Error):")  # as DuckDB passes them on
_FORMULA = re.compile(r"\s*[=+@-]")


def run_query(store: Store, sql: str, output_format: OutputFormat, out: TextIO) -> None:
    with _explained(store):
        if (result := _result(store, sql)) is not None:  # A statement such as CREATE has none.
            batches = result.to_arrow_reader(10_000)
            write = {"table": _write_table, "csv": _write_csv, "json": _write_json}[output_format]
            write(_distinct(batches.schema.names), _rows(batches), out)


def write_rows(table: pa.Table, output_format: Literal["csv", "json"], out: TextIO) -> None:
    {"csv": _write_csv, "json": _write_json}[output_format](table.column_names, _rows(table.to_batches()), out)


def query_table(store: Store, sql: str) -> pa.Table:
    with _explained(store):
        return pa.table({}) if (result := _result(store, sql)) is None else result.to_arrow_table()


@contextmanager
def _explained(store: Store) -> Iterator[None]:
    try:
        yield
    except duckdb.PermissionException as error:
        raise UsageError("a query can only read the dataset's tables: redirect its output to save it") from error
    except BrokenPipeError:
        raise
    except (duckdb.Error, pa.ArrowException, OSError, OverflowError, UnicodeError) as error:
        is_files_fault = f"{PROTOCOL}://" in str(error) or _STORAGE_ERRORS.search(str(error))
        raise (unreadable(store, error) if is_files_fault else UsageError(one_line(error))) from error


def _result(store: Store, sql: str) -> duckdb.DuckDBPyRelation | None:
    if not sql.strip(" \t\r\n;"):
        raise UsageError("the query is empty: try SHOW TABLES")
    if not _LISTS_TABLES.search(sql):
        with suppress(duckdb.CatalogException):  # With every table in view, DuckDB can suggest the one that was meant.
            return open_database(store, needed=mentioned(sql)).sql(sql)
    return open_database(store).sql(sql)


def _distinct(names: Iterable[str]) -> list[str]:
    distinct: list[str] = []
    for name in names:
        while name in distinct:
            name += "_"
        distinct.append(name)
    return distinct


def _rows(batches: Iterable[pa.RecordBatch]) -> Iterator[Row]:
    for batch in batches:
        yield from zip(*([_plain(value) for value in column.to_pylist()] for column in batch.columns), strict=True)


def _plain(value: Any) -> Any:
    """`value` in JSON's types."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Decimal):
        return int(value) if value.as_tuple().exponent == 0 else float(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, pa.MonthDayNano):
        return {"months": value.months, "days": value.days, "seconds": value.nanoseconds / 1e9}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def _write_json(names: Sequence[str], rows: Iterable[Row], out: TextIO) -> None:
    before = "[\n"
    for row in rows:
        out.write(before + json.dumps(dict(zip(names, row, strict=True))))
        before = ",\n"
    out.write("[]\n" if before == "[\n" else "\n]\n")


def _write_csv(names: Sequence[str], rows: Iterable[Row], out: TextIO) -> None:
    def cell(value: Any) -> str:
        text = "" if value is None else _text(value)
        return "'" + text if isinstance(value, str) and _FORMULA.match(value) else text

    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(map(cell, names))
    writer.writerows(map(cell, row) for row in rows)


def _text(value: Any) -> str:
    return printable(value) if isinstance(value, str) else json.dumps(value)


def _write_table(names: Sequence[str], rows: Iterable[Row], out: TextIO) -> None:
    shown = list(islice(rows, TABLE_ROWS + 1))
    header = [printable(name) for name in names]
    body = [[_cell(value) for value in row] for row in shown[:TABLE_ROWS]]
    widths = [max(map(cell_len, column)) for column in zip(header, *body, strict=True)]
    if body and out.isatty() and sum(widths) + 2 * len(widths) > shutil.get_terminal_size().columns:
        margin = max(map(cell_len, header))
        for row in body:
            out.writelines(f"{name:>{margin}}  {cell}\n" for name, cell in zip(header, row, strict=True))
            out.write("\n")
    else:
        is_number = [any(type(row[index]) in (int, float) for row in shown) for index in range(len(names))]
        for row in (header, ["-" * width for width in widths], *body):
            out.write("  ".join(map(_padded, row, widths, is_number)).rstrip() + "\n")
    is_cut = len(shown) > TABLE_ROWS
    out.write(
        f"(the first {TABLE_ROWS:,} rows: --format csv gives all)\n" if is_cut else f"({counted(len(body), 'row')})\n"
    )


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1000 else f"{value:.0f}"
    return "NULL" if value is None else _text(value)


def _padded(text: str, width: int, to_right: bool) -> str:
    padding = " " * (width - cell_len(text))
    return padding + text if to_right else text + padding
