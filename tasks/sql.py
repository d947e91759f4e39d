"""Runs DuckDB SQL over Arrow tables."""

import threading
import warnings
from collections.abc import Mapping
from functools import lru_cache
from typing import TYPE_CHECKING

import pyarrow as pa

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

# A sum of doubles depends on the order of its rows, and so on how runs were packed. A sum of decimals does not.
_MACROS = """
CREATE MACRO stable_sum(x) AS sum(x::DOUBLE::DECIMAL(38, 6))::DOUBLE;
CREATE MACRO ratio(a, b) AS a::DOUBLE / nullif(b::DOUBLE, 0);
CREATE MACRO sole(x) AS CASE WHEN min(x) = max(x) THEN min(x) END;
"""
_local = threading.local()


def connect(threads: int | None = None) -> "DuckDBPyConnection":
    """An in-memory database that downloads no extension and reckons in UTC."""
    import duckdb  # The driver and the quick commands mostly run no query.

    config: dict[str, str | bool | int | float | list[str]] = {"autoinstall_known_extensions": False}
    if threads:
        config["threads"] = threads
    connection = duckdb.connect(config=config)
    connection.execute("SET TimeZone = 'UTC'; SET python_enable_replacements = false; SET enable_progress_bar = false")
    return connection


def sql(query: str, parameters: Mapping[str, object] | None = None, /, **tables: pa.Table) -> pa.Table:
    """The result of `query`, which sees each keyword as a table and each parameter as `$name`."""
    if not hasattr(_local, "connection"):
        _local.connection = connect(threads=1)  # Dask supplies the parallelism
        _local.connection.execute(_MACROS)
        _local.parsed = lru_cache(256)(lambda text: _local.connection.extract_statements(text)[0])
    connection: DuckDBPyConnection = _local.connection
    for name, table in tables.items():
        connection.register(name, table)
    try:
        with warnings.catch_warnings():
            # A relation would spare the rows one copy, but binds the query twice, which costs more.
            warnings.filterwarnings("ignore", "Arrow output on a DB-API result")
            return connection.execute(_local.parsed(query), parameters).to_arrow_table()
    finally:
        for name in tables:
            connection.unregister(name)
