"""Runs the real pipeline in this process, and reads its output as a BI tool would."""

import pickle
from dataclasses import replace

import duckdb

from fleetprof.flows.options import Options
from fleetprof.flows.pipeline import run_pipeline
from fleetprof.flows.request import Request, request_for
from fleetprof.schemas import operations
from fleetprof.tasks.dataset.forget import ForgetFilter
from fleetprof.tasks.dataset.verify import verify
from fleetprof.tasks.derive.registry import TABLES
from fleetprof.tasks.serve.page.deliver import closing_words
from fleetprof.tasks.storage.backend import Access
from fleetprof.tasks.storage.location import locate
from fleetprof.tasks.storage.store import open_store


class InlineWorkers:
    """Runs each task here, after the pickling that a cluster would put it through."""

    def __init__(self, count=2, has_closing_words=False):
        self.count = count
        self.has_closing_words = has_closing_words  # They take a third of a small ingestion's time.

    def map(self, task, items, skip=lambda item: False):
        for item in items if self.has_closing_words or task.func is not closing_words else ():
            remote_task, remote_item = pickle.loads(pickle.dumps((task, item)))
            if not skip(item):
                yield item, remote_task(remote_item)

    def compute(self, graph):
        values = {}
        for key, (call, needs) in graph.items():
            values[key] = pickle.loads(pickle.dumps(call))(*(values[need] for need in needs))
        return values

    def require(self, paths):
        pass


def ingest(sources, out, pool=None, request=None, **options):
    """`options` are the flow's parameters; `request` overrides fields that only a fleet.toml sets."""
    call = request_for("ingest", Options(sources, out, **options))
    return run_pipeline(replace(call, **request or {}), workers=pool or InlineWorkers())


def forget(out, **selection):
    request = Request("forget", locate(str(out)), to_forget=ForgetFilter(**selection))
    return run_pipeline(request, workers=InlineWorkers())


def repair(out):
    return run_pipeline(Request("repair", locate(str(out)), repair=True), workers=InlineWorkers())


def problems(out):
    return verify(store_of(out)).problems


def store_of(out):
    return open_store(locate(str(out)), Access())


def _connection(out, names):
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1, "async_threads": 0})
    if str(out).startswith("s3://"):
        from fleetprof.tasks.storage.s3 import filesystem_for

        connection.register_filesystem(filesystem_for(Access()))
    for name in names:
        connection.sql(f"CREATE VIEW {name} AS FROM read_parquet('{out}/{name}/*/*.parquet', hive_partitioning = true)")
    return connection


def select(out, sql):
    return _connection(out, [name for name in TABLES if name in sql]).sql(sql).fetchall()


def all_rows(out, without=(), only=TABLES):
    """Every row of every table but the pipeline's own log, in a fixed order."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    store, logs = store_of(out), {table.name for table in operations.TABLES}
    rows = {name: [] for name in only if name not in logs}
    for file in store.files():
        table, _, rest = file.partition("/")
        if table in rows and not file.endswith("/empty.parquet"):
            found = pq.ParquetFile(pa.BufferReader(store.read(file))).read().to_pylist()
            rows[table] += (
                repr((rest.split("/")[0], {k: v for k, v in row.items() if k not in without})) for row in found
            )
    return {name: sorted(found) for name, found in rows.items()}
