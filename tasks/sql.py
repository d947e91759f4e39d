"""Runs DuckDB SQL over Arrow tables."""

import errno
import warnings
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import TYPE_CHECKING

import pyarrow as pa

from .temporary import temporary_folder

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection, Statement

# A sum of doubles depends on the order of its rows, and so on how runs were packed. A sum of decimals does not.
_MACROS = """
CREATE MACRO stable_sum(x) AS sum(x::DOUBLE::DECIMAL(38, 6))::DOUBLE;
CREATE MACRO ratio(a, b) AS a::DOUBLE / nullif(b::DOUBLE, 0);
CREATE MACRO sole(x) AS CASE WHEN min(x) = max(x) THEN min(x) END;
"""
_MEMORY_FOR_STREAMS = "256MB"


def connect(threads: int | None = None) -> "DuckDBPyConnection":
    """An in-memory database that downloads no extension and reckons in UTC."""
    import duckdb  # The driver and the quick commands mostly run no query.

    config: dict[str, str | bool | int | float | list[str]] = {"autoinstall_known_extensions": False}
    if threads:
        config["threads"] = threads
    if threads == 1:  # Else eight more threads would read ahead, and call back into Python.
        config["async_threads"] = 0
    connection = duckdb.connect(config=config)
    connection.execute("SET GLOBAL TimeZone = 'UTC'; SET GLOBAL python_enable_replacements = false")
    connection.execute("SET enable_progress_bar = false")
    return connection


def sql(query: str, parameters: Mapping[str, object] | None = None, /, **tables: pa.Table) -> pa.Table:
    """The result of `query`, which sees each keyword as a table and each parameter as `$name`."""
    if all(isinstance(table, pa.Table) for table in tables.values()):
        with _database().cursor() as connection:
            return _result(connection, _parsed(query), parameters, tables)
    return _spilling_result(query, parameters, tables)


@cache
def _database() -> "DuckDBPyConnection":
    """Each query has a connection of its own to this, so that it sees only its own tables."""
    return connect(threads=1).execute(_MACROS)  # Dask supplies the parallelism.


@lru_cache(256)
def _parsed(query: str) -> "Statement":
    with _database().cursor() as connection:
        return connection.extract_statements(query)[0]


def _spilling_result(query: str, parameters: Mapping[str, object] | None, tables: Mapping[str, pa.Table]) -> pa.Table:
    """A table that comes as a stream is too large for memory, and so may be what the query makes of it."""
    import duckdb

    with temporary_folder() as folder, connect(threads=1) as connection:
        connection.execute("SET temp_directory = ?", [str(folder)])
        connection.execute(f"SET memory_limit = '{_MEMORY_FOR_STREAMS}'; {_MACROS}")
        try:
            return _result(connection, query, parameters, tables)
        except duckdb.Error as error:
            # The query uses no other file. DuckDB's own limit on them is the disk's free space.
            if isinstance(error, duckdb.IOException) or "max_temp_directory_size" in str(error):
                raise OSError(errno.ENOSPC, "a large query found no room there") from error
            raise


def _result(
    connection: "DuckDBPyConnection",
    query: "str | Statement",
    parameters: Mapping[str, object] | None,
    tables: Mapping[str, pa.Table],
) -> pa.Table:
    for name, table in tables.items():
        connection.register(name, table)
    # A relation would spare the rows one copy, but binds the query twice, which costs more.
    warnings.filterwarnings("ignore", "Arrow output on a DB-API result")
    try:
        return connection.execute(query, parameters).to_arrow_table()
    except RuntimeError as error:
        # DuckDB puts this in place of what a signal raised. Callers would take it for bad data, and go on.
        if str(error) == "Query interrupted":
            raise KeyboardInterrupt from None
        raise
