"""Kernel totals by rank, and the rank on which each kernel is slowest."""

import pyarrow as pa

from ....schemas.skew import KERNEL_SKEW
from ...sql import sql
from ..moments import TIMES_WITH_MOMENTS, pooled

_KEYS = ("run_id", "rank", "kernel", "category", "collective")
_TIMES = f"""
    WITH known AS (
        FROM ({TIMES_WITH_MOMENTS})
        WHERE rank IS NOT NULL AND kernel IS NOT NULL AND launches > 0 AND total_ns BETWEEN 0 AND 1e16)
    SELECT {", ".join(_KEYS)}, launches, total_ns, min_ns, max_ns, m2_ns2 FROM ({pooled("known", _KEYS)})
    WHERE launches IS NOT NULL AND total_ns IS NOT NULL
"""
_WITH_COLLECTIVES = """
    SELECT times.* REPLACE (
        if(found.kernel IS NULL, category, 'communication') AS category,
        if(found.kernel IS NULL, collective, 'unknown') AS collective)
    FROM times LEFT JOIN found ON (times.run_id, times.kernel) = (found.run_id, found.kernel)
"""
_TOTALS = """
    SELECT run_id, rank,
        TRY_CAST(sum(if(collective IS NULL, total_ns, 0)) AS BIGINT) AS compute_ns,
        TRY_CAST(sum(if(collective IS NULL, 0, total_ns)) AS BIGINT) AS comm_ns
    FROM times GROUP BY run_id, rank
"""
_EVENNESS = """
    WITH ranks AS (
        SELECT run_id, rank, ratio(sum(launches::HUGEINT * min_ns), sum(total_ns)) AS even_share
        FROM times WHERE collective IS NULL GROUP BY run_id, rank HAVING count(min_ns) = count(*))
    SELECT peers.*, ratio(even_share, median(even_share) OVER others) AS evenness
    FROM peers LEFT JOIN ranks USING (run_id, rank)
    WINDOW others AS (
        PARTITION BY run_id, peer_group ORDER BY rank
        ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING EXCLUDE CURRENT ROW)
"""
_KERNEL_SKEW = """
    WITH means AS (
        SELECT run_id, peer_group, kernel, rank, min(category) AS category, sum(launches)::BIGINT AS launches,
            sum(total_ns) / sum(launches) AS mean_ns
        FROM times JOIN peers USING (run_id, rank)
        GROUP BY run_id, peer_group, kernel, rank),
    placed AS (
        SELECT *, row_number() OVER (PARTITION BY run_id, peer_group, kernel ORDER BY mean_ns DESC, rank) = 1 AS slowest
        FROM means),
    groups AS (
        SELECT run_id, kernel, min(category) AS category, count(*) AS rank_count,
            min(rank) FILTER (slowest) AS rank, min(launches) FILTER (slowest) AS launches,
            max(mean_ns) AS slowest_mean_ns, median(mean_ns) FILTER (NOT slowest) AS median_mean_ns
        FROM placed
        GROUP BY run_id, peer_group, kernel
        HAVING count(*) > 1)
    SELECT groups.* RENAME (rank AS slowest_rank), node, model, gpu_name,
        ratio(slowest_mean_ns, median_mean_ns) AS slowest_ratio,
        TRY_CAST((slowest_mean_ns - median_mean_ns) * launches AS BIGINT) AS at_stake_ns
    FROM groups LEFT JOIN ranks USING (run_id, rank)
    QUALIFY row_number() OVER (PARTITION BY run_id, kernel ORDER BY at_stake_ns DESC, rank) = 1
    ORDER BY run_id, at_stake_ns DESC, kernel
"""


def times_by_rank(kernel_times: pa.Table) -> pa.Table:
    """One row per run, rank, kernel and collective."""
    return sql(_TIMES, kernel_times=kernel_times)


def with_collectives(times: pa.Table, recognised: list[tuple[str, str]]) -> pa.Table:
    """`times`, in which each `recognised` run and kernel is a collective."""
    if not recognised:
        return times
    found = pa.table(list(zip(*recognised, strict=True)), ["run_id", "kernel"])
    return sql(_WITH_COLLECTIVES, times=times, found=found)


def totals_by_rank(times: pa.Table) -> pa.Table:
    return sql(_TOTALS, times=times)


def with_evenness(peers: pa.Table, times: pa.Table) -> pa.Table:
    """Adds `evenness`: the share of a rank's compute that it would keep if each launch were its kernel's quickest.

    It is relative to the median peer's. A slow GPU leaves it at 1, and a few heavy launches lower it.
    """
    return sql(_EVENNESS, peers=peers, times=times)


def kernel_skew(times: pa.Table, peers: pa.Table, ranks: pa.Table) -> pa.Table:
    """Where several peer groups run a kernel, the row is of the group with most at stake."""
    return KERNEL_SKEW.conform(sql(_KERNEL_SKEW, times=times, peers=peers, ranks=ranks))
