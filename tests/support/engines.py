"""A dataset with rows in every table, and the rows that any engine must find in it."""

import functools
import tempfile
from datetime import date
from pathlib import Path

import pyarrow.parquet as pq

from fleetprof.schemas.tables import TABLES
from fleetprof.tasks.serve.query.database import open_database, rows_of
from fleetprof.tasks.serve.query.views import VIEWS

from .fleets import EXAMPLES, ROOT
from .pipeline import ingest, store_of

_scratch = tempfile.TemporaryDirectory(prefix="fleetprof-tables-")


@functools.cache
def every_table():
    formats = ("ncu", "nsys_stats", "llm_lab", "inductor_ledger", "vllm_layerwise", "kernel_log")
    nights = sorted(EXAMPLES.iterdir())[1:7]
    formats += ("kineto/shapes_and_modules.json",)
    ingest([*nights, *(ROOT / "tests" / "fixtures" / name for name in formats)], _scratch.name)
    return Path(_scratch.name).resolve()


@functools.cache
def declared_rows(name):
    """Read file by file, with each partition's value taken from its folder."""
    partition, rows = TABLES[name].partition, []
    for file in (every_table() / name).glob("*/*"):
        value = file.parent.name.partition("=")[2]
        from_folder = {partition.name: date.fromisoformat(value) if partition.kind == "date" else value}
        rows += [row | from_folder for row in pq.ParquetFile(file).read().to_pylist()]
    return _sorted(rows)


@functools.cache
def view_rows():
    """Each view's rows in their order, as `query` gives them."""
    with open_database(store_of(every_table())) as database:
        return {name: rows_of(database, f"FROM {name}") for name in VIEWS}


def in_order(table):
    return _sorted(table.to_pylist())


def _sorted(rows):
    return sorted(rows, key=lambda row: [str(value) for value in row.values()])
