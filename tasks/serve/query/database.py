"""A dataset as a DuckDB database that can read nothing else and write nothing."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from datetime import date
from typing import Any

import duckdb

from ....schemas.ddl import duckdb_type, quoted
from ....schemas.declare import RUN_DATE, Table
from ...dataset.manifest import Manifest, read_manifest
from ...dates import is_plausible
from ...derive.derivation import Derivation, derive
from ...derive.registry import DERIVATIONS, TABLES
from ...display import printable
from ...errors import StorageError
from ...sql import connect
from ...storage.backend import Listed
from ...storage.store import Store
from .files import PROTOCOL, DatasetFiles
from .views import VIEWS

Row = dict[str, Any]

_FINDING_TABLES = {"findings", "finding_runs", "symptoms", "passed_checks"}
_LATER_THAN_FORMAT_1 = [
    derivation
    for derivation in DERIVATIONS
    if derivation.name in ("benchmark_results", "benchmark_causes", "symptoms", "findings")
]
_REMOTE_THREADS = 16  # they mostly wait for the network


def open_database(
    store: Store,
    dates: Collection[str] | None = None,
    *,
    since: date | None = None,
    until: date | None = None,
    needed: Iterable[str] = (*TABLES, *VIEWS),
) -> duckdb.DuckDBPyConnection:
    """The `needed` tables and views. With `dates`, no other partition is even listed. Model tables have no dates."""
    manifest, names = read_manifest(store)[0], _with_inputs(needed)
    late = [
        derivation for derivation in _LATER_THAN_FORMAT_1 if manifest.format_version == 1 and names & _FINDING_TABLES
    ]
    names |= {name for derivation in late for name in derivation.inputs}
    tables = [table for table in TABLES.values() if table.name in names]
    listed = _list_files(store, tables, dates, since or date.min, until or date.max)
    database = connect(None if store.location.is_local else _REMOTE_THREADS)
    database.register_filesystem(DatasetFiles(store, listed))
    database.execute(
        f"SET allowed_directories = ['{PROTOCOL}://']; SET enable_external_access = false;"
        "SET parquet_metadata_cache = true; SET lock_configuration = true"
    )
    for table in tables:
        _bind(database, table, [name for name in listed if name.startswith(f"{table.name}/")])
    if late:
        _derive_in_memory(database, late, manifest)
    for name, query in VIEWS.items():
        if name in names:
            database.execute(f"CREATE VIEW {name} AS {query}")
    return database


@contextmanager
def blaming_files(store: Store) -> Iterator[None]:
    """For SQL that is known to be sound: what fails is then the dataset."""
    try:
        yield
    except duckdb.Error as error:
        raise unreadable(store, error) from error


def unreadable(store: Store, error: Exception) -> StorageError:
    cause = one_line(error).replace(f"{PROTOCOL}:/", str(store.location))
    return StorageError(f"{cause}; try again if a publish was under way, else run `fleetprof verify`")


def one_line(error: Exception) -> str:
    """DuckDB's message, without its picture of the query or a Python traceback."""
    return printable(" ".join(re.split(r"\n(?:LINE \d|At:)", str(error))[0].split()))


def keep_in_memory(database: duckdb.DuckDBPyConnection, names: Iterable[str]) -> None:
    """Work out these tables and views now, in order, for the many queries that will read them."""
    for name in names:
        database.execute(f"CREATE TEMPORARY TABLE kept_{name} AS FROM {name}")
        database.execute(f"CREATE OR REPLACE TEMPORARY VIEW {name} AS FROM kept_{name}")


def rows_of(database: duckdb.DuckDBPyConnection, sql: str, **parameters: object) -> list[Row]:
    rows: list[Row] = database.sql(sql, params=parameters).to_arrow_table().to_pylist()
    return rows


def mentioned(sql: str) -> set[str]:
    """The tables and views that `sql` may read."""
    return set(re.findall(r"\w+", sql.lower())) & {*TABLES, *VIEWS}


def _with_inputs(needed: Iterable[str]) -> set[str]:
    names = set(needed)
    for name in reversed(VIEWS):  # A view reads only earlier ones.
        if name in names:
            names |= mentioned(VIEWS[name])
    return names


def _derive_in_memory(database: duckdb.DuckDBPyConnection, derivations: list[Derivation], manifest: Manifest) -> None:
    """Format 1 has no findings, on which views rest. It has all that they are derived from."""
    days = rows_of(database, "SELECT DISTINCT run_date FROM runs ORDER BY 1")
    dates, tables = [row["run_date"] for row in days if is_plausible(str(row["run_date"]))], manifest.tables()
    for name in ("rank_skew", "graph_skew"):  # They do not yet say whose each run is.
        with_jobs = f"SELECT {name}.* REPLACE (runs.job AS job) FROM {name} LEFT JOIN runs USING (run_id)"
        tables[name] = database.sql(with_jobs).to_arrow_table()
    for derivation in derivations:
        for name in set(derivation.inputs) - tables.keys():
            tables[name] = database.sql(f"FROM {name}").to_arrow_table()
        tables = derive([derivation], tables, manifest.rules.thresholds, dates=dates)
    for name in _FINDING_TABLES:
        database.execute(f"DROP TABLE IF EXISTS {name}")
        database.from_arrow(TABLES[name].dated.conform(tables[name])).create(name)


def _list_files(
    store: Store, tables: Iterable[Table], dates: Collection[str] | None, since: date, until: date
) -> dict[str, Listed]:
    folders: list[str] = []
    for table in tables:
        is_whole = dates is None or table.partition is not RUN_DATE
        folders += [table.name] if is_whole else [f"{table.name}/{RUN_DATE.name}={day}" for day in dates or ()]
    shape = re.compile(
        r"\w+/(?:run_date=(?P<day>\d{4}-\d\d-\d\d)|(?:model_key|period|record_date)=[\w-]+)/(?!empty\.)\w[\w-]*\.parquet"
    )
    return {
        name: file
        for found in store.each(store.files, folders)
        for name, file in sorted(found.items())
        if (match := shape.fullmatch(name)) and (not match["day"] or str(since) <= match["day"] <= str(until))
    }


def _bind(database: duckdb.DuckDBPyConnection, table: Table, files: list[str]) -> None:
    partition = table.partition
    if files:
        urls = ", ".join(quoted(f"{PROTOCOL}://{name}") for name in files)
        types = f"{{{partition.name}: {duckdb_type(partition)}}}"
        rows = f"read_parquet([{urls}], hive_types = {types})"
        # Until a newer version has written to it, a dataset lacks that version's columns.
        present = database.sql(f"FROM {rows}").columns
        columns = (
            f'"{c.name}"' if c.name in present else f'NULL::{duckdb_type(c)} AS "{c.name}"' for c in table.dated.columns
        )
        database.execute(f"CREATE VIEW {table.name} AS SELECT {', '.join(columns)} FROM {rows}")
    else:
        database.from_arrow(table.dated.empty()).create(table.name)
