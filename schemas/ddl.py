"""Table definitions for the engines behind BI tools."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from .declare import PERIOD, Column, Kind, Table
from .tables import TABLES

_ATHENA_COMMENT_LENGTH = 255  # Glue's limit
_TYPES: dict[Kind, str] = {"int64": "BIGINT", "double": "DOUBLE", "bool": "BOOLEAN", "date": "DATE"}
DEFAULT_FIRST_DATE = "2020-01-01"  # for a dataset whose dates are not known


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
    return _duckdb_view(table, rows)


def _duckdb_view(table: Table, rows: str) -> str:
    comments = (
        f'COMMENT ON COLUMN {table.name}."{column.name}" IS {quoted(column.description)};\n'
        for column in table.dated.columns
    )
    return (
        f"CREATE OR REPLACE VIEW {table.name} AS\n{rows};\n"
        f"COMMENT ON VIEW {table.name} IS {quoted(table.description)};\n{''.join(comments)}"
    )


def _athena(table: Table, folder: str, first_date: str) -> str:
    definition = (
        f"CREATE EXTERNAL TABLE IF NOT EXISTS {table.name} {_ATHENA.columns(table.columns)}\n"
        f"{_ATHENA.comment(table.description)}\n"
        f"PARTITIONED BY {_ATHENA.columns([table.partition])}\n"
        f"STORED AS PARQUET\nLOCATION {_hive_quoted(folder + '/')}"
    )
    # With a projection, Athena finds each night's partition by itself, and that of a dataset's first finding.
    if table.partition.kind == "date":
        projection = {"type": "date", "format": "yyyy-MM-dd", "range": f"{first_date},NOW+1DAYS"}
    elif table.partition == PERIOD:
        projection = {"type": "enum", "values": "all"}
    else:
        return f"{definition};\nMSCK REPAIR TABLE {table.name};\n"
    properties = "".join(
        f",\n  'projection.{table.partition.name}.{key}' = '{value}'" for key, value in projection.items()
    )
    return f"{definition}\nTBLPROPERTIES (\n  'projection.enabled' = 'true'{properties}\n);\n"


def _trino(table: Table, folder: str) -> str:
    return (
        f"CREATE TABLE IF NOT EXISTS {table.name} {_TRINO.columns((*table.columns, table.partition))}\n"
        f"{_TRINO.comment(table.description)}\n"
        f"WITH (\n  external_location = {_trino_location(folder)},\n  format = 'PARQUET',\n"
        f"  partitioned_by = ARRAY['{table.partition.name}']\n);\n"
        f"CALL system.sync_partition_metadata('fleetprof', '{table.name}', 'FULL');\n"
    )


def _spark(table: Table, folder: str) -> str:
    return (
        f"CREATE TABLE IF NOT EXISTS {table.name} {_SPARK.columns((*table.columns, table.partition))}\n"
        f"USING PARQUET\nPARTITIONED BY ({table.partition.name})\n{_SPARK.comment(table.description)}\n"
        f"LOCATION {_spark_location(folder)};\n"
        f"MSCK REPAIR TABLE {table.name};\n"
    )


def _trino_location(folder: str) -> str:
    return quoted(folder if "://" in folder else f"file://{folder}")


def _spark_location(folder: str) -> str:
    return _hive_quoted(re.sub("^s3://", "s3a://", folder))


def _duckdb_delta(table: Table, folder: str) -> str:
    return _duckdb_view(table, f"SELECT * FROM delta_scan({quoted(folder)})")


def _athena_delta(table: Table, folder: str) -> str:
    return (
        f"CREATE EXTERNAL TABLE IF NOT EXISTS {table.name}\n"
        f"LOCATION {_hive_quoted(folder + '/')}\nTBLPROPERTIES ('table_type' = 'DELTA');\n"
    )


def _trino_delta(table: Table, folder: str) -> str:
    return f"CALL system.register_table('fleetprof', '{table.name}', {_trino_location(folder)});\n"


def _spark_delta(table: Table, folder: str) -> str:
    return f"CREATE TABLE IF NOT EXISTS {table.name} USING DELTA LOCATION {_spark_location(folder)};\n"


_Definition = Callable[[Table, str], str]
_SCHEMA = "CREATE SCHEMA IF NOT EXISTS fleetprof;\nUSE fleetprof;\n"
DIALECTS = ("duckdb", "athena", "trino", "spark")


def ddl(
    location: str,
    dialect: str,
    tables: Iterable[Table] = TABLES.values(),
    replace: bool = False,
    first_date: str = DEFAULT_FIRST_DATE,
) -> str:
    """A script that defines every table of the dataset at `location`: an absolute path, or an `s3://` prefix."""
    athena = partial(_athena, first_date=first_date)
    definitions: dict[str, _Definition] = {"duckdb": _duckdb, "athena": athena, "trino": _trino, "spark": _spark}
    return _script(definitions[dialect], location, dialect, tables, replace)


def delta_ddl(location: str, dialect: str, tables: Iterable[Table] = TABLES.values(), replace: bool = False) -> str:
    """The same for the Delta tables at `location`. An engine takes their columns and partitions from their logs."""
    definitions = {"duckdb": _duckdb_delta, "athena": _athena_delta, "trino": _trino_delta, "spark": _spark_delta}
    script = _script(definitions[dialect], location, dialect, tables, replace)
    return f"LOAD delta;\n\n{script}" if dialect == "duckdb" else script


def _script(define: _Definition, location: str, dialect: str, tables: Iterable[Table], replace: bool) -> str:
    """Only DuckDB's always `replace`s: elsewhere a name may be a user's table, whose data a drop would delete."""
    definitions = [
        (f"DROP TABLE IF EXISTS {table.name};\n" if replace and dialect != "duckdb" else "")
        + define(table, f"{location.rstrip('/')}/{table.name}")
        for table in tables
    ]
    return "\n".join([_SCHEMA, *definitions] if dialect == "trino" else definitions)
