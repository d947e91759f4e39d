"""Each node's day: the verdicts on its ranks, and its bandwidth against comparable nodes."""

from collections.abc import Mapping

import pyarrow as pa

from ...schemas.history import NODE_HEALTH
from ..sql import sql

INPUTS: dict[str, list[str]] = {
    "runs": ["run_id", "job", "node", "gpu_name"],
    "rank_skew": [
        *("run_id", "rank", "node", "device", "gpu_name"),
        *("is_straggler", "cause", "late_share", "compute_ratio", "cost_ns"),
    ],
    "collective_benchmarks": [
        *("run_id", "report_id", "node", "hosts", "gpu_name", "node_count", "rank_count"),
        *("collective", "test_name", "size_bytes", "dtype", "busbw_gbps", "is_failed"),
    ],
}

_HEALTH = """
WITH benchmarks AS (
    SELECT * EXCLUDE (node, hosts), coalesce(test_name, collective) AS test, coalesce(hosts, node) AS hosts,
        -- A node label outranks the name that the host gives itself, here as in every other table.
        unnest(if(node IS NOT NULL AND coalesce(node_count, 1) = 1, [node], split(hosts, ','))) AS node
    FROM collective_benchmarks
), presence AS (
    SELECT node, count(DISTINCT run_id) AS run_count, sole(gpu_name) AS gpu_name
    FROM (
        SELECT node, run_id, gpu_name FROM runs
        UNION ALL SELECT node, run_id, gpu_name FROM rank_skew
        UNION ALL SELECT node, run_id, gpu_name FROM benchmarks
    )
    WHERE node IS NOT NULL GROUP BY node
), verdicts AS (
    SELECT rank_skew.node,
        count(DISTINCT run_id) AS judged_runs,
        count(DISTINCT run_id) FILTER (is_straggler) AS straggler_runs,
        count(DISTINCT job) AS judged_jobs,
        count(DISTINCT job) FILTER (is_straggler) AS straggler_jobs,
        max(late_share) AS worst_late_share,
        max(compute_ratio) AS worst_compute_ratio,
        CASE WHEN bool_or(is_straggler) THEN try_cast(sum(cost_ns) AS BIGINT) ELSE 0 END AS cost_ns
    FROM rank_skew LEFT JOIN runs USING (run_id) WHERE is_straggler IS NOT NULL GROUP BY rank_skew.node
), worst AS (
    SELECT node, run_id AS worst_run_id, rank AS worst_rank, device AS worst_device, cause
    FROM rank_skew WHERE is_straggler
    QUALIFY row_number() OVER (PARTITION BY node ORDER BY late_share DESC, compute_ratio DESC, run_id, rank) = 1
), outcomes AS (
    SELECT node, count(DISTINCT (run_id, report_id)) AS benchmark_runs,
        count(DISTINCT (run_id, report_id)) FILTER (is_failed) AS failed_benchmark_runs
    FROM benchmarks GROUP BY node
), best AS (
    -- A test runs at its slowest host's pace, so one good result clears a node.
    SELECT node, gpu_name, test, dtype, rank_count, node_count, size_bytes,
        max(busbw_gbps) AS busbw_gbps, min(hosts) AS hosts
    FROM benchmarks WHERE is_failed IS NOT TRUE AND busbw_gbps > 0 AND node IS NOT NULL GROUP BY ALL
), compared AS (
    SELECT *,
        -- Hosts that only ever ran the test together say nothing about each other.
        CASE WHEN coalesce(node_count, 1) = 1 OR min(hosts) OVER others <> hosts OR max(hosts) OVER others <> hosts
            THEN median(busbw_gbps) OVER others END AS peer_busbw_gbps,
        count(*) OVER others AS peers
    FROM best
    WINDOW others AS (
        PARTITION BY gpu_name, test, dtype, rank_count, node_count, size_bytes ORDER BY node
        ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING EXCLUDE CURRENT ROW
    )
), largest AS (
    FROM compared
    QUALIFY row_number() OVER (
        PARTITION BY node, gpu_name, test, dtype, rank_count, node_count
        ORDER BY peer_busbw_gbps IS NULL, size_bytes DESC
    ) = 1
), bandwidth AS (
    SELECT node, busbw_gbps, peer_busbw_gbps, node_count AS benchmark_node_count,
        concat_ws(', ', test, format_bytes(size_bytes), dtype, rank_count || ' ranks') AS benchmark,
        ratio(busbw_gbps, peer_busbw_gbps) AS busbw_ratio,
        CASE WHEN peer_busbw_gbps IS NULL THEN 0 ELSE peers END AS peer_node_count
    FROM largest
    QUALIFY row_number() OVER (PARTITION BY node ORDER BY busbw_ratio, benchmark, node_count, gpu_name) = 1
)
SELECT * EXCLUDE (judged_runs, straggler_runs, judged_jobs, straggler_jobs, benchmark_runs, failed_benchmark_runs),
    coalesce(COLUMNS('^(judged|straggler|benchmark|failed_benchmark)_(runs|jobs)$'), 0)
FROM presence
LEFT JOIN verdicts USING (node) LEFT JOIN worst USING (node)
LEFT JOIN outcomes USING (node) LEFT JOIN bandwidth USING (node)
ORDER BY node
"""


def node_health(tables: Mapping[str, pa.Table]) -> pa.Table:
    """`tables` are the `INPUTS` of one run date."""
    return NODE_HEALTH.conform(sql(_HEALTH, **{name: tables[name].select(INPUTS[name]) for name in INPUTS}))
