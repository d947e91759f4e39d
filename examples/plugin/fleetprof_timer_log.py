"""Reads the lines that an in-house kernel timer prints, and adds a table of each run's slowest kernel."""

import re

import pyarrow as pa

from fleetprof.schemas.common import KERNEL, MEAN_NS, RUN_ID
from fleetprof.schemas.declare import Table
from fleetprof.schemas.kernels import KERNEL_TIMES
from fleetprof.tasks.derive.derivation import Derivation
from fleetprof.tasks.readers.content import Content
from fleetprof.tasks.readers.contract import About, Capture, Reader, Reading
from fleetprof.tasks.sql import sql

_ROW = re.compile(r"^timer: (\S+) calls=(\d+) ns=(\d+)\n", re.MULTILINE)

SLOWEST_KERNELS = Table(
    "slowest_kernels", "One row per run: its kernel with the longest launches.", (RUN_ID, KERNEL, MEAN_NS)
)


def _read(content: Content) -> Reading:
    rows = [
        {"kernel": name, "launches": int(calls), "total_ns": int(total), "basis": "exact"}
        for name, calls, total in _ROW.findall(content.text)
    ]
    unread = content.text.count("timer: ") - len(rows)
    capture = Capture(About(), {KERNEL_TIMES.name: KERNEL_TIMES.read.from_rows(rows)})
    return Reading([capture], problems=[f"{unread} rows could not be read"] if unread else [])


def _slowest(kernel_stats: pa.Table) -> pa.Table:
    query = """
        SELECT run_id, first(kernel ORDER BY mean_ns DESC, kernel) AS kernel, max(mean_ns) AS mean_ns
        FROM kernel_stats GROUP BY run_id ORDER BY run_id
    """
    return sql(query, kernel_stats=kernel_stats)


READER = Reader("timer_log", 1, "timer", lambda head: "timer: " in head.opening, _read)
DERIVATION = Derivation("slowest_kernels", "run", ["kernel_stats"], [SLOWEST_KERNELS], _slowest)
