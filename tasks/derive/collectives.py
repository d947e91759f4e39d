"""Collectives' times, and the variance of a run's all-reduces."""

import pyarrow as pa

from ...schemas.collectives import ALLREDUCE_VARIANCE, COLLECTIVE_STATS
from ..sql import sql
from .derivation import Derivation
from .moments import TIMES_WITH_MOMENTS, pooled, sum_of_squares

_KEYS = ("run_id", "rank", "collective", "nvtx_range", "group_name", "size_bytes")
_RUN_LABELS = ("node", "model", "gpu_name")
_RANK_LABELS = (*_RUN_LABELS, "pid", "device")

_OVER_KERNELS = (
    "sole(kernel) AS kernel",
    "count(*) AS kernel_count",
    f"{sum_of_squares('m2_ns2')} AS within_m2_ns2",
)
_STATS = f"""
    WITH times AS (FROM ({TIMES_WITH_MOMENTS}) WHERE collective IS NOT NULL),
    kernels AS ({pooled("times", (*_KEYS, "kernel"), _RANK_LABELS)})
    {pooled("kernels", _KEYS, _RANK_LABELS, _OVER_KERNELS)}
    ORDER BY {", ".join(_KEYS)}
"""

_WITHIN = ("sum(kernel_count) AS kernel_count", f"{sum_of_squares('within_m2_ns2')} AS within_m2_ns2")
_OVER_RANKS = (
    *_WITHIN,
    f"{sum_of_squares('between_m2_ns2')} AS rank_m2_ns2",
    "nullif(count(rank), 0) AS rank_count",
    "count(rank) = count(*) AS knows_ranks",
    "first(rank ORDER BY max_ns DESC, rank) AS slowest_rank",
)
_VARIANCE = f"""
    WITH all_reduces AS (FROM collective_stats WHERE collective = 'all_reduce'),
    ranks AS ({pooled("all_reduces", ("run_id", "rank"), _RUN_LABELS, _WITHIN)}),
    runs AS ({pooled("ranks", ("run_id",), _RUN_LABELS, _OVER_RANKS)})
    SELECT * EXCLUDE (kernel_count, within_m2_ns2, rank_m2_ns2, knows_ranks, slowest_rank),
        if(knows_ranks, ratio(launches, rank_count), NULL) AS launches_per_rank,
        ratio(stddev_ns, mean_ns) AS cv,
        -- Each kernel's own mean costs a degree of freedom: launches that are all alone say nothing of jitter.
        sqrt(ratio(within_m2_ns2, launches - kernel_count)) AS within_stddev_ns,
        ratio(within_stddev_ns, mean_ns) AS within_cv,
        if(knows_ranks AND rank_count > 1, ratio(rank_m2_ns2, m2_ns2), NULL) AS between_rank_share,
        ratio(greatest(m2_ns2 - rank_m2_ns2 - within_m2_ns2, 0), m2_ns2) AS between_range_share,
        ratio(within_m2_ns2, m2_ns2) AS within_share,
        -- Rounded figures can put the longest launch further out than the stated variance allows.
        if(max_ns IS NULL, NULL, ratio(least(pow(max_ns - mean_ns, 2), m2_ns2), m2_ns2)) AS max_launch_share,
        if(max_ns IS NULL, NULL, slowest_rank) AS max_launch_rank,
        CASE WHEN launches > 2 AND max_ns IS NOT NULL AND m2_ns2 IS NOT NULL THEN
            sqrt(greatest(m2_ns2 - pow(max_ns - mean_ns, 2) * launches / (launches - 1), 0) / (launches - 2))
        END AS stddev_without_max_ns
    FROM runs
    ORDER BY run_id
"""


def collective_stats(kernel_times: pa.Table) -> pa.Table:
    """From `KERNEL_TIMES.table` rows. Leave replayed kernels out: they waited for nobody."""
    return COLLECTIVE_STATS.conform(sql(_STATS, kernel_times=kernel_times))


def allreduce_variance(collective_stats: pa.Table) -> pa.Table:
    """The columns that need matched calls are left null."""
    return ALLREDUCE_VARIANCE.conform(sql(_VARIANCE, collective_stats=collective_stats))


DERIVATION = Derivation("collective_stats", "run", ("process_kernel_times",), (COLLECTIVE_STATS,), collective_stats)
