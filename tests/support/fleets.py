"""Datasets to query and report on: the example fleet through the pipeline, or rows written as given."""

import functools
import runpy
import tarfile
import tempfile
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from fleetprof.schemas.tables import TABLES
from fleetprof.tasks.dataset.files import file_name, stage_files
from fleetprof.tasks.dataset.manifest import FORMAT_VERSION, MANIFEST, Manifest
from fleetprof.tasks.serve.query.database import open_database, rows_of

from .pipeline import ingest, store_of
from .reports import put

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "examples" / "fleet"
HOSTILE = ("</script><script>window.broken=1</script>", "=cmd()", "'; DROP TABLE runs; --", "\x1b[2J\x9b31m")
HOSTILE += ("<a href='http://127.0.0.1:9/'><img src=x>%{x}$x$</a>",)
_scratch = tempfile.TemporaryDirectory(prefix="fleetprof-example-")


def unpacked(fixture, folder):
    with tarfile.open(ROOT / "tests/fixtures" / fixture) as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            put(folder / member.name, archive.extractfile(member).read())
    return folder


def write_fleet(folder, **story):
    runpy.run_path(str(ROOT / "examples" / "make_fleet.py"))["write_fleet"](folder, **story)


@functools.cache
def example_dataset():
    """Built once, and not to be changed."""
    ingest(EXAMPLES, _scratch.name)
    return Path(_scratch.name).resolve()


def dataset_of(out, format_version=FORMAT_VERSION, **tables):
    """A store with these rows, each of which also gives its partition. A table is dictionaries or an Arrow table.

    Of format 1, its findings are derived when it is opened.
    """
    store = store_of(out)
    store.write(MANIFEST, msgspec.json.encode(Manifest(format_version)))
    for name, given in tables.items():
        table, key = TABLES[name], TABLES[name].partition.name
        rows = given if isinstance(given, pa.Table) else pa.Table.from_struct_array(pa.array(given))
        parts = {file_name(table, str(value), "part-00"): value for value in rows[key].unique()}
        contents = {
            file: table.conform(rows.filter(pc.field(key) == value).drop_columns(key)) for file, value in parts.items()
        }
        for file, staged in stage_files(store, contents, {}).moves.items():
            store.move(staged, file)
    return store


def ask(store, sql, **scope):
    with open_database(store, **scope) as database:
        return rows_of(database, sql)
