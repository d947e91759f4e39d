"""Each node's day: the verdicts on its ranks, and its bandwidth against comparable nodes."""

from collections.abc import Sequence
from datetime import date

import pyarrow as pa

from ...schemas.history import NODE_HEALTH
from ..identity.hosts import is_pod
from ..sql import sql
from .derivation import Derivation

_HEALTH = """
WITH by_host AS (
    SELECT * EXCLUDE (node, hosts), coalesce(test_name, collective) AS test, coalesce(hosts, node) AS hosts,
        -- A node label outranks the name that the host gives itself, here as in every other table.
        unnest(if(node IS NOT NULL AND coalesce(node_count, 1) = 1, [node], split(hosts, ','))) AS node
    FROM collective_benchmarks
), benchmarks AS (
    FROM by_host ANTI JOIN pods ON node = pod
), presence AS (
    SELECT run_date, node, count(DISTINCT run_id) AS run_count, sole(gpu_name) AS gpu_name
    FROM (
        SELECT run_date, node, run_id, gpu_name FROM runs WHERE job IS NOT NULL
        UNION ALL SELECT run_date, node, run_id, gpu_name FROM rank_skew
        UNION ALL SELECT run_date, node, run_id, gpu_name FROM benchmarks
    )
    WHERE node IS NOT NULL GROUP BY run_date, node
), verdicts AS (
    SELECT run_date, rank_skew.node,
        count(DISTINCT run_id) AS judged_runs,
        count(DISTINCT run_id) FILTER (is_straggler) AS straggler_runs,
        count(DISTINCT runs.job) AS judged_jobs,
        count(DISTINCT runs.job) FILTER (is_straggler) AS straggler_jobs,
        max(late_share) AS worst_late_share,
        max(compute_ratio) AS worst_compute_ratio,
        CASE WHEN bool_or(is_straggler) THEN try_cast(sum(cost_ns) AS BIGINT) ELSE 0 END AS cost_ns
    FROM rank_skew LEFT JOIN runs USING (run_date, run_id) WHERE is_straggler IS NOT NULL
    GROUP BY run_date, rank_skew.node
), worst AS (
    SELECT run_date, node, run_id AS worst_run_id, rank AS worst_rank, cause,
        gpu_uuid AS worst_gpu_uuid, pci_bus_id AS worst_pci_bus_id,
        -- Where each rank is shown only its own GPU, all of them are number 0.
        if(highest_device > 0, device, NULL) AS worst_device
    FROM (SELECT *, max(device) OVER (PARTITION BY run_id) AS highest_device FROM rank_skew) WHERE is_straggler
    QUALIFY row_number() OVER (
        PARTITION BY run_date, node ORDER BY late_share DESC, compute_ratio DESC, run_id, rank
    ) = 1
), outcomes AS (
    SELECT run_date, node, count(DISTINCT (run_id, report_id)) AS benchmark_runs,
        count(DISTINCT (run_id, report_id)) FILTER (is_failed) AS failed_benchmark_runs
    FROM benchmarks GROUP BY run_date, node
), best AS (
    -- A test runs at its slowest host's pace, so one good result clears a node.
    SELECT run_date, node, gpu_name, test, dtype, rank_count, node_count, size_bytes,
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
        PARTITION BY run_date, gpu_name, test, dtype, rank_count, node_count, size_bytes ORDER BY node
        ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING EXCLUDE CURRENT ROW
    )
), largest AS (
    FROM compared
    QUALIFY row_number() OVER (
        PARTITION BY run_date, node, gpu_name, test, dtype, rank_count, node_count
        ORDER BY peer_busbw_gbps IS NULL, size_bytes DESC
    ) = 1
), bandwidth AS (
    SELECT run_date, node, busbw_gbps, peer_busbw_gbps, node_count AS benchmark_node_count,
        concat_ws(', ', test, format_bytes(size_bytes), dtype, rank_count || ' ranks') AS benchmark,
        ratio(busbw_gbps, peer_busbw_gbps) AS busbw_ratio,
        CASE WHEN peer_busbw_gbps IS NULL THEN 0 ELSE peers END AS peer_node_count
    FROM largest
    QUALIFY row_number() OVER (PARTITION BY run_date, node ORDER BY busbw_ratio, benchmark, node_count, gpu_name) = 1
)
SELECT * EXCLUDE (judged_runs, straggler_runs, judged_jobs, straggler_jobs, benchmark_runs, failed_benchmark_runs),
    coalesce(COLUMNS('^(judged|straggler|benchmark|failed_benchmark)_(runs|jobs)$'), 0)
FROM presence
LEFT JOIN verdicts USING (run_date, node) LEFT JOIN worst USING (run_date, node)
LEFT JOIN outcomes USING (run_date, node) LEFT JOIN bandwidth USING (run_date, node)
ORDER BY run_date, node
"""


def node_health(
    runs: pa.Table, rank_skew: pa.Table, collective_benchmarks: pa.Table, dates: Sequence[date]
) -> pa.Table:
    listed = {
        host for hosts in collective_benchmarks["hosts"].drop_null().unique().to_pylist() for host in hosts.split(",")
    }
    pods = pa.table({"pod": pa.array(sorted(filter(is_pod, listed)), pa.string())})
    tables = {"runs": runs, "rank_skew": rank_skew, "collective_benchmarks": collective_benchmarks}
    return NODE_HEALTH.dated.conform(sql(_HEALTH, pods=pods, **tables))


DERIVATION = Derivation(
    "node_health", "window", ("runs", "rank_skew", "collective_benchmarks"), (NODE_HEALTH,), node_health
)
