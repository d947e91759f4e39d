"""Kernel time by rank and kernel."""

import pyarrow as pa

from ...schemas.kernels import KERNEL_STATS
from ..sql import sql
from .derivation import Derivation
from .moments import TIMES_WITH_MOMENTS, pooled

_KEYS = ("run_id", "report_id", "rank", "kernel", "collective", "is_timed")
_LABELS = ("node", "pid", "device", "model", "gpu_name", "category")
_QUERY = f"""
    WITH times AS (SELECT *, total_ns IS NOT NULL AS is_timed FROM ({TIMES_WITH_MOMENTS}))
    SELECT * EXCLUDE (m2_ns2, is_timed)
    FROM ({pooled("times", _KEYS, _LABELS, ["bool_or(is_replayed) AS is_replayed"])})
    ORDER BY run_id, report_id, rank, total_ns DESC, kernel, collective
"""


def kernel_stats(kernel_times: pa.Table) -> pa.Table:
    """From `KERNEL_TIMES.table` rows that also have `is_replayed`."""
    return KERNEL_STATS.conform(sql(_QUERY, kernel_times=kernel_times))


DERIVATION = Derivation("kernel_stats", "run", ("kernel_times",), (KERNEL_STATS,), kernel_stats)
