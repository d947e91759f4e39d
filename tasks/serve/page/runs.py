"""What the page knows of each run: how it ended, what it measured, its ranks and its files."""

from collections.abc import Mapping

from duckdb import DuckDBPyConnection as Database

from ..answers import answers_of
from ..breakdown import mean_steps, mean_steps_by_rank
from ..query.database import Row
from ..timeline import timeline_excerpts
from . import charts
from .lanes import lanes_of
from .rows import fetch, fetch_by, findings_by, with_parts
from .selection import MAX_RANKS

_KERNELS = 5
_TIMELINES = 100  # Each takes up to 20 kB, and all of its run's collectives are read for it.
_SIZES = 32  # of one nccl-tests run

# Where a run has too many ranks or files to list, those of its stragglers come first. A ledger's ranks have no times.
_RANKS = f"""
SELECT run_id, rank, node, pod, is_straggler, coalesce(follows_job, false) AS follows_job, late_share, compute_ratio,
    method, compute_ns, comm_ns, wait_ns, evidence,
    -- Where each rank is shown only its own GPU, all of them are number 0.
    coalesce(pci_bus_id, gpu_uuid, if(max(device) OVER (PARTITION BY run_id) > 0, device::VARCHAR, NULL)) AS gpu
FROM (FROM page_ranks WHERE method IS DISTINCT FROM 'structure')
LEFT JOIN (SELECT run_id, rank, follows_job FROM stragglers) USING (run_id, rank)
QUALIFY row_number() OVER (PARTITION BY run_id ORDER BY is_straggler IS NOT TRUE, rank) <= {MAX_RANKS}
ORDER BY is_straggler IS NOT TRUE, rank
"""

_TOP_KERNELS = f"""
SELECT run_id, kernel, sum(total_ns)::DOUBLE AS time_ns, sum(total_ns) / nullif(sum(launches), 0) AS mean_ns,
    bool_or(basis <> 'exact') AS is_estimated
FROM kernel_stats SEMI JOIN page_runs USING (run_id) WHERE total_ns > 0 AND basis IS DISTINCT FROM 'sampled'
GROUP BY run_id, kernel
QUALIFY row_number() OVER (PARTITION BY run_id ORDER BY time_ns DESC, kernel) <= {_KERNELS}
ORDER BY time_ns DESC, kernel
"""

# Timeouts that follow another failure are its echo, and no hang.
_HUNG_RANKS = f"""
SELECT run_id, rank, node, pci_bus_id AS gpu, is_culprit, evidence, count(*) OVER (PARTITION BY run_id) AS rank_count
FROM hangs SEMI JOIN page_runs USING (run_id) JOIN run_results USING (run_id)
WHERE is_culprit OR outcome = 'hang' OR run_id IN (SELECT run_id FROM page_evidence WHERE topic = 'hang')
QUALIFY row_number() OVER (PARTITION BY run_id ORDER BY is_culprit IS NOT TRUE, is_culprit NULLS FIRST, rank)
    <= {MAX_RANKS}
ORDER BY is_culprit IS NOT TRUE, is_culprit NULLS FIRST, rank
"""

_BENCHMARKS = f"""
WITH placed AS (
    SELECT run_id, list(node ORDER BY length(node), node)[:{MAX_RANKS}] AS nodes
    FROM node_runs SEMI JOIN page_runs USING (run_id) GROUP BY run_id
)
SELECT *, format_bytes(size_bytes) AS size
FROM benchmark_results JOIN placed USING (run_id) JOIN (SELECT run_id, outcome FROM run_results) USING (run_id)
"""

_BANDWIDTHS = f"""
SELECT run_id, format_bytes(size_bytes) AS size, max(busbw_gbps) AS busbw_gbps
FROM collective_benchmarks SEMI JOIN page_runs USING (run_id) WHERE size_bytes > 0 AND busbw_gbps IS NOT NULL
GROUP BY run_id, size_bytes
QUALIFY row_number() OVER (PARTITION BY run_id ORDER BY size_bytes DESC) <= {_SIZES} ORDER BY size_bytes
"""

GPU_SAMPLES = """
SELECT node, coalesce(pci_bus_id, gpu_uuid, gpu_index::VARCHAR) AS gpu, gpu_uuid, run_id, run_date, sampled_at,
    sm_clock_mhz, max_sm_clock_mhz, temperature_celsius, utilization_pct / 100 AS busy_share,
    list_filter([
        if(is_lost, 'lost', NULL), if(needs_reset, 'needs a reset', NULL), if(has_memory_fault, 'memory', NULL),
        if(is_slowed, coalesce(slowdown_reasons, 'slowed'), NULL)
    ], lambda fault: fault IS NOT NULL) AS faults
FROM gpu_samples
"""

# Of a file with many samples, each GPU's latest with a fault, or else its latest.
_GPUS = f"""
FROM (
    FROM ({GPU_SAMPLES}) SEMI JOIN page_runs USING (run_id)
    QUALIFY row_number() OVER (PARTITION BY run_id, node, gpu ORDER BY faults = [], sampled_at DESC) = 1
) QUALIFY row_number() OVER (PARTITION BY run_id ORDER BY faults = [], node, gpu) <= {MAX_RANKS}
ORDER BY faults = [], node, gpu
"""

_GPU_ERRORS = f"""
FROM gpu_faults SEMI JOIN page_runs USING (run_id)
QUALIFY row_number() OVER (PARTITION BY run_id ORDER BY is_hardware IS NOT TRUE, occurred_at DESC) <= {MAX_RANKS}
ORDER BY is_hardware IS NOT TRUE, occurred_at DESC
"""

_FILES = f"""
WITH files AS (
    SELECT run_id, report_id, uri, format, status, message, node, size_bytes, labels
    FROM (SELECT run_id, report_id, run_date FROM run_reports SEMI JOIN page_runs USING (run_id))
    JOIN (SELECT * EXCLUDE run_id FROM reports) USING (report_id, run_date)
), measured AS (
    SELECT run_id, report_id, rank FROM kernel_stats SEMI JOIN page_runs USING (run_id)
    UNION SELECT run_id, report_id, rank FROM graph_kernels SEMI JOIN page_runs USING (run_id)
), held AS (
    FROM measured UNION ALL
    SELECT run_id, report_id, try_cast(regexp_extract(labels, '[{{,]"rank":"(\\d+)"', 1) AS BIGINT)
    FROM files ANTI JOIN measured USING (run_id, report_id)
), blamed AS (
    SELECT run_id, rank, 'late' AS blame FROM stragglers
    UNION SELECT run_id, rank, 'culprit' FROM hangs WHERE is_culprit
), ranks AS (
    SELECT run_id, report_id, min(rank) AS first_rank, max(rank) AS last_rank, count(DISTINCT rank) AS rank_count,
        min(blame) AS blame
    FROM held LEFT JOIN blamed USING (run_id, rank) GROUP BY ALL
), placed AS (
    SELECT run_id, rank AS first_rank, node AS host FROM page_ranks
)
SELECT run_id, uri, format, status, message, size_bytes, first_rank, last_rank, rank_count, blame,
    coalesce(node_name(node, cluster), if(rank_count = 1, host, NULL)) AS node,
    row_number() OVER (PARTITION BY run_id ORDER BY blame, first_rank, uri) AS place
FROM files LEFT JOIN ranks USING (run_id, report_id) JOIN (SELECT run_id, cluster FROM page_runs) USING (run_id)
LEFT JOIN placed USING (run_id, first_rank)
QUALIFY place <= {MAX_RANKS} ORDER BY place
"""

_WITH_TIMELINES = f"""
SELECT run_id FROM page_runs WHERE run_id IN (SELECT run_id FROM page_ranks WHERE matched_share > 0)
ORDER BY turn, run_date DESC, run_id LIMIT {_TIMELINES}
"""

_PARTS = {
    "hung_ranks": _HUNG_RANKS,
    "benchmarks": _BENCHMARKS,
    "gpus": _GPUS,
    "gpu_errors": _GPU_ERRORS,
    "ranks": _RANKS,
    "kernels": _TOP_KERNELS,
    "files": _FILES,
}


def runs_of(database: Database, findings: Mapping[str, Row]) -> dict[str, Row]:
    links = "SELECT run_id, finding_id FROM page_evidence SEMI JOIN page_runs USING (run_id)"
    runs = with_parts(
        fetch(database, "FROM page_runs"),
        "run_id",
        findings=findings_by(database, "run_id", links, findings),
        **{name: fetch_by(database, "run_id", query) for name, query in _PARTS.items()},
    )
    answers, sizes = answers_of(database, runs), fetch_by(database, "run_id", _BANDWIDTHS)
    steps, steps_by_rank = mean_steps(database, runs), mean_steps_by_rank(database, runs)
    timelines = timeline_excerpts(database, [row["run_id"] for row in fetch(database, _WITH_TIMELINES)])
    for run_id, run in runs.items():
        late = {rank["rank"] for rank in run["ranks"] if rank["is_straggler"]}
        run.update(
            answers=answers[run_id],
            mean_step=steps.get(run_id),
            step_chart=charts.step_chart(steps_by_rank.get(run_id, {}), late),
            rank_chart=charts.rank_chart(run["ranks"]),
            bandwidth_chart=charts.bandwidth_chart(sizes[run_id]),
            timeline=timelines.get(run_id),
            lanes=lanes_of(timelines[run_id]) if run_id in timelines else [],
        )
    return runs
