"""A dataset's tables and views for a BI engine: as a script, or as a DuckDB file."""

from collections.abc import Callable
from pathlib import Path

import duckdb

from ....schemas.ddl import DEFAULT_FIRST_DATE, ddl, delta_ddl, quoted
from ....schemas.operations import PIPELINE_RUNS
from ....schemas.runs import REPORTS
from ...dataset.files import partition_of
from ...dataset.manifest import read_manifest
from ...dates import is_plausible
from ...derive.registry import TABLES
from ...display import printable
from ...errors import PipelineError, StorageError, UsageError
from ...sql import connect
from ...storage.store import Store
from ..delta import DELTA_VERSIONS
from .database import one_line
from .views import VIEWS


def script_for(store: Store, dialect: str, replace: bool, is_delta: bool, warn: Callable[[str], None]) -> str:
    """Only the Delta tables' definitions need the dataset to be within reach."""
    if is_delta:
        return delta_script(_delta_path(store), dialect, replace)
    first_date = _first_date(store, warn) if dialect == "athena" else DEFAULT_FIRST_DATE
    return script(str(store.location), dialect, replace, first_date)


def script(location: str, dialect: str, replace: bool = False, first_date: str = DEFAULT_FIRST_DATE) -> str:
    return _with_views(ddl(location, dialect, TABLES.values(), replace, first_date), dialect)


def delta_script(path: str, dialect: str, replace: bool = False) -> str:
    return _with_views(delta_ddl(path, dialect, [*TABLES.values(), DELTA_VERSIONS], replace), dialect)


def _delta_path(store: Store) -> str:
    if copies := read_manifest(store)[0].delta_copies:
        return copies[-1].path
    raise UsageError(f"{store.location} has no Delta tables: set `path` under [delta] in fleet.toml, and ingest")


def _first_date(store: Store, warn: Callable[[str], None]) -> str:
    """Athena looks for every date of a projection, so each one before the first would only slow its queries."""
    try:
        read_manifest(store)
        days = {partition_of(name) for table in (REPORTS, PIPELINE_RUNS) for name in store.files(table.name)}
    except StorageError as error:
        warn(f"{error}. So the dataset's first date is not known, and the projection starts at {DEFAULT_FIRST_DATE}.")
        return DEFAULT_FIRST_DATE
    return min(filter(is_plausible, days), default=DEFAULT_FIRST_DATE)


def _with_views(tables: str, dialect: str) -> str:
    """The views come last, so that new partitions are found even where an older table lacks a view's column."""
    views = (
        f"CREATE OR REPLACE VIEW {name} AS\n{_spelled(query, dialect).strip()};\n" for name, query in VIEWS.items()
    )
    return "\n".join([tables, *views])


def _spelled(query: str, dialect: str) -> str:
    if dialect == "duckdb":
        return query
    from .translate import translate

    return translate(query, dialect)


def write_duckdb(store: Store, file: Path, is_delta: bool = False) -> None:
    """Define everything in `file`, or nothing. Whatever else the file holds stays."""
    file = file.expanduser().absolute()
    is_new = not file.exists()
    text = delta_script(_delta_path(store), "duckdb") if is_delta else script(str(store.location), "duckdb")
    try:
        with _connect(store) as database:
            # With a type, no name is taken for a CSV file or another engine's database.
            database.execute(f"ATTACH {quoted(str(file))} AS bi (TYPE duckdb); USE bi; BEGIN")
            if is_delta:
                database.execute("LOAD delta")  # first and alone, since its absence says nothing about the dataset
            _define(database, text)
            database.execute("COMMIT; USE memory; DETACH bi")
    except (duckdb.Error, PipelineError) as error:
        if is_new and file.is_file():
            file.unlink()
        raise PipelineError(f"{printable(str(file))} was not written: {one_line(error)}") from error


def _connect(store: Store) -> duckdb.DuckDBPyConnection:
    """A view is checked against its files when it is made. s3fs reads them, so that no extension is needed."""
    database = connect(threads=1)  # DuckDB's threads would share the position in an s3fs file.
    if not store.location.is_local:
        from ...storage.s3 import filesystem_for

        database.execute("SET async_threads = 0")
        database.register_filesystem(filesystem_for(store.access))
    return database


def _define(database: duckdb.DuckDBPyConnection, text: str) -> None:
    try:
        database.execute(text)
    except (duckdb.BinderException, duckdb.IOException) as error:
        raise PipelineError(
            f"{one_line(error)}; if the dataset is of an older version, ingest into it, else run `fleetprof verify`"
        ) from error
