"""Table definitions for the engines behind BI tools."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from .declare import PERIOD, RECORD_DATE, RUN_DATE, Column, Kind, Table
from .tables import TABLES

_ATHENA_COMMENT_LENGTH = 255  # Glue's limit
_TYPES: dict[Kind, str] = {"int64": "BIGINT", "double": "DOUBLE", "bool": "BOOLEAN", "date": "DATE"}
# With these, Athena finds each night's partition by itself, and that of a dataset's first finding.
_PROJECTIONS = {
    **{
        day: {"type": "date", "format": "yyyy-MM-dd", "range": "2020-01-01,NOW+1DAYS"}
        for day in (RUN_DATE, RECORD_DATE)
    },
    PERIOD: {"type": "enum", "values": "all"},
}


def quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _hive_quoted(text: str) -> str:
    """Hive and Spark escape with backslashes, and their shells split a script at any semicolon."""
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'").replace(";", "\\073") + "'"


@dataclass(frozen=True)
class _Dialect:
    name_quote: str
    literal: Callable[[str], str]
    string: str
    timestamp: str
    comment_length: int | None = None

    def type_of(self, column: Column) -> str:
        return (_TYPES | {"string": self.string, "timestamp": self.timestamp})[column.kind]

    def comment(self, description: str) -> str:
        return "COMMENT " + self.literal(description.replace(";", ",")[: self.comment_length])

    def columns(self, columns: Iterable[Column]) -> str:
        quote = self.name_quote
        lines = (
            f"  {quote}{column.name}{quote} {self.type_of(column)} {self.comment(column.description)}"
            for column in columns
        )
        return "(\n" + ",\n".join(lines) + "\n)"


_DUCKDB = _Dialect('"', quoted, "VARCHAR", "TIMESTAMPTZ")
_ATHENA = _Dialect("`", _hive_quoted, "STRING", "TIMESTAMP", _ATHENA_COMMENT_LENGTH)
_TRINO = _Dialect('"', quoted, "VARCHAR", "TIMESTAMP(3)")
_SPARK = _Dialect("`", _hive_quoted, "STRING", "TIMESTAMP")


duckdb_type = _DUCKDB.type_of


def _duckdb(table: Table, folder: str) -> str:
    partition = table.partition
    files = quoted(re.sub(r"[*?[]", r"[\g<0>]", folder) + "/*/*.parquet")
    if "=" in folder:
        # DuckDB would take any `key=value` folder above the dataset for a column, in place of the files' own.
        value = f"regexp_extract(filename, '=([^=/]+)/[^/]+$', 1)::{_DUCKDB.type_of(partition)}"
        rows = f"SELECT *, {value} AS {partition.name} FROM read_parquet({files}, hive_partitioning = false)"
    else:
        types = f"{{'{partition.name}': {quoted(_DUCKDB.type_of(partition))}}}"
        rows = f"SELECT * FROM read_parquet({files}, hive_partitioning = true, hive_types = {types})"
    comments = (
        f'COMMENT ON COLUMN {table.name}."{column.name}" IS {quoted(column.description)};\n'
        for column in (*table.columns, partition)
    )
    return (
        f"CREATE OR REPLACE VIEW {table.name} AS\n{rows};\n"
        f"COMMENT ON VIEW {table.name} IS {quoted(table.description)};\n{''.join(comments)}"
    )


def _athena(table: Table, folder: str) -> str:
    definition = (
        f"CREATE EXTERNAL TABLE IF NOT EXISTS {table.name} {_ATHENA.columns(table.columns)}\n"
        f"{_ATHENA.comment(table.description)}\n"
        f"PARTITIONED BY {_ATHENA.columns([table.partition])}\n"
        f"STORED AS PARQUET\nLOCATION {_hive_quoted(folder + '/')}"
    )
    if table.partition not in _PROJECTIONS:
        return f"{definition};\nMSCK REPAIR TABLE {table.name};\n"
    properties = "".join(
        f",\n  'projection.{table.partition.name}.{key}' = '{value}'"
        for key, value in _PROJECTIONS[table.partition].items()
    )
    return f"{definition}\nTBLPROPERTIES (\n  'projection.enabled' = 'true'{properties}\n);\n"


def _trino(table: Table, folder: str) -> str:
    location = folder if "://" in folder else f"file://{folder}"
    return (
        f"CREATE TABLE IF NOT EXISTS {table.name} {_TRINO.columns((*table.columns, table.partition))}\n"
        f"{_TRINO.comment(table.description)}\n"
        f"WITH (\n  external_location = {quoted(location)},\n  format = 'PARQUET',\n"
        f"  partitioned_by = ARRAY['{table.partition.name}']\n);\n"
        f"CALL system.sync_partition_metadata('fleetprof', '{table.name}', 'FULL');\n"
    )


def _spark(table: Table, folder: str) -> str:
    return (
        f"CREATE TABLE IF NOT EXISTS {table.name} {_SPARK.columns((*table.columns, table.partition))}\n"
        f"USING PARQUET\nPARTITIONED BY ({table.partition.name})\n{_SPARK.comment(table.description)}\n"
        f"LOCATION {_hive_quoted(re.sub('^s3://', 's3a://', folder))};\n"
        f"MSCK REPAIR TABLE {table.name};\n"
    )


_SCHEMA = "CREATE SCHEMA IF NOT EXISTS fleetprof;\nUSE fleetprof;\n"
_DEFINITIONS = {"duckdb": _duckdb, "athena": _athena, "trino": _trino, "spark": _spark}
DIALECTS = tuple(_DEFINITIONS)


def ddl(location: str, dialect: str, tables: Iterable[Table] = TABLES.values(), replace: bool = False) -> str:
    """A script that defines every table of the dataset at `location`: an absolute path, or an `s3://` prefix.

    Only DuckDB's always `replace`s: elsewhere a name may be a user's own table, and dropping that deletes its data.
    """
    define = _DEFINITIONS[dialect]
    definitions = [
        (f"DROP TABLE IF EXISTS {table.name};\n" if replace and dialect != "duckdb" else "")
        + define(table, f"{location.rstrip('/')}/{table.name}")
        for table in tables
    ]
    return "\n".join([_SCHEMA, *definitions] if dialect == "trino" else definitions)
