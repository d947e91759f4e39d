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
from .job_logs import nccl_lines
from .pipeline import ingest, store_of
from .reports import put

_scratch = tempfile.TemporaryDirectory(prefix="fleetprof-tables-")


@functools.cache
def every_table():
    formats = ("ncu", "nsys_stats", "llm_lab", "inductor_ledger", "vllm_layerwise", "kernel_log")
    nights = sorted(EXAMPLES.iterdir())[1:7]
    formats += ("kineto/shapes_and_modules.json",)
    troubles, dataset = Path(_scratch.name, "troubles"), Path(_scratch.name, "dataset")
    _write_troubles(troubles)
    ingest([*nights, troubles, *(ROOT / "tests" / "fixtures" / name for name in formats)], dataset)
    return dataset.resolve()


def _write_troubles(folder):
    """A simulated cluster whose node n1 fails two jobs with an ECC error, and whose node n2 is held but not used."""
    error = "[rank0]: RuntimeError: CUDA error: uncorrectable ECC error encountered\n"
    for day in (2, 3):
        hosts = ["n1", *(f"m{day}{number}" for number in range(7))]
        put(folder / f"2026-10-0{day}/cluster=small/job=job{day}/train.log", nccl_lines(hosts) + error)
    today = folder / "2026-10-03/cluster=small"
    put(
        today / "sacct.txt",
        "JobID|User|Account|State|Start|End|ElapsedRaw|NodeList|AllocTRES|JobName\n"
        "77|team-ads|ads|COMPLETED|2026-10-03T00:00:00|2026-10-03T08:00:00|28800|n2|gres/gpu=1|idle\n",
    )
    samples = (f"2026/10/03 0{hour}:00:00.000, 0, Simulated GPU, 0 %\n" for hour in (1, 4, 7))
    put(today / "node=n2/nvidia-smi.csv", "timestamp, index, name, utilization.gpu [%]\n" + "".join(samples))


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
        return {name: rounded(rows_of(database, f"FROM {name}")) for name in VIEWS}


def rounded(rows):
    """The last digits of a sum depend on the order in which an engine adds."""
    return [{name: float(f"{x:.10g}") if isinstance(x, float) else x for name, x in row.items()} for row in rows]


def in_order(table):
    return _sorted(table.to_pylist())


def _sorted(rows):
    return sorted(rows, key=lambda row: [str(value) for value in row.values()])
