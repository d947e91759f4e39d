"""The dataset's Parquet files."""

from collections.abc import Mapping
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from ...schemas.declare import RUN_DATE, Table
from ..digest import checksum
from ..errors import NotFound
from ..storage.store import Store, staging_name
from .manifest import FileRecord, Files

WHOLE = "all"  # the stem of a partition's only file
_PARQUET_OPTIONS = {"compression": "zstd", "compression_level": 1, "store_schema": False, "write_batch_size": 16_384}


class Staged(NamedTuple):
    """Files as they will be once they are committed."""

    files: Files
    moves: dict[str, str]  # where those that are not yet in their place lie

    def places(self, table: str) -> list[str]:
        return [self.moves.get(name, name) for name in self.files if table_of(name) == table]


def file_name(table: Table, partition: str, stem: str) -> str:
    return f"{table.name}/{table.partition.name}={partition}/{stem}.parquet"


def table_of(name: str) -> str:
    return name.partition("/")[0]


def partition_of(name: str) -> str:
    return name.split("/")[1].partition("=")[2]


def placeholder_name(table: Table) -> str:
    """A zero-row file, since some engines refuse a table that has no file."""
    return file_name(table, "1970-01-01" if table.partition is RUN_DATE else "none", "empty")


def stage_files(store: Store, contents: Mapping[str, pa.Table], published: Files) -> Staged:
    """A file that would be the same as the published one is not written."""
    moves = {}

    def stage(name: str) -> tuple[str, FileRecord]:
        sink = pa.BufferOutputStream()
        pq.write_table(contents[name], sink, **_PARQUET_OPTIONS)
        data = sink.getvalue().to_pybytes()
        record = FileRecord(len(data), contents[name].num_rows, checksum(data))
        if record != published.get(name):
            moves[name] = staging_name()
            store.write(moves[name], data)
        return name, record

    return Staged(dict(store.each(stage, contents)), moves)


def read_file(store: Store, name: str) -> pa.Table:
    try:
        return pq.ParquetFile(pa.BufferReader(store.read(name))).read(use_threads=False)
    except (pa.ArrowException, OSError) as error:
        raise NotFound(f"{store.location}/{name} is damaged: {error}") from error
