"""A dataset's tables and views for a BI engine: as a script, or as a DuckDB file."""

from pathlib import Path

import duckdb

from ....schemas.ddl import ddl, quoted
from ...derive.registry import TABLES
from ...display import printable
from ...errors import PipelineError
from ...sql import connect
from ...storage.store import Store
from .database import one_line
from .views import VIEWS


def script(location: str, dialect: str, replace: bool = False) -> str:
    """The views come last, so that new partitions are found even where an older table lacks a view's column."""
    views = (
        f"CREATE OR REPLACE VIEW {name} AS\n{_spelled(query, dialect).strip()};\n" for name, query in VIEWS.items()
    )
    return "\n".join([ddl(location, dialect, TABLES.values(), replace), *views])


def _spelled(query: str, dialect: str) -> str:
    if dialect == "duckdb":
        return query
    from .translate import translate

    return translate(query, dialect)


def write_duckdb(store: Store, file: Path) -> None:
    """Define everything in `file`, or nothing. Whatever else the file holds stays."""
    file = file.expanduser().absolute()
    is_new = not file.exists()
    try:
        with _connect(store) as database:
            # With a type, no name is taken for a CSV file or another engine's database.
            database.execute(f"ATTACH {quoted(str(file))} AS bi (TYPE duckdb); USE bi; BEGIN")
            _define(database, store)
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


def _define(database: duckdb.DuckDBPyConnection, store: Store) -> None:
    try:
        database.execute(script(str(store.location), "duckdb"))
    except (duckdb.BinderException, duckdb.IOException) as error:
        raise PipelineError(
            f"{one_line(error)}; if the dataset is of an older version, ingest into it, else run `fleetprof verify`"
        ) from error
