"""What the page knows of each run: its ranks, steps, kernels and files."""

from duckdb import DuckDBPyConnection as Database

from ..query.database import Row
from . import charts
from .rows import fetch, fetch_by
from .selection import MAX_RANKS

_KERNELS = 5

# Where a run has too many ranks or files to list, those of its stragglers come first.
_RANKS = f"""
SELECT run_id, rank, node, pod, is_straggler, coalesce(follows_job, false) AS follows_job, late_share, compute_ratio,
    method, compute_ns, comm_ns, wait_ns, evidence,
    -- Where each rank is shown only its own GPU, all of them are number 0.
    coalesce(pci_bus_id, gpu_uuid, if(max(device) OVER (PARTITION BY run_id) > 0, device::VARCHAR, NULL)) AS gpu
FROM (FROM rank_skew SEMI JOIN page_runs USING (run_id))
LEFT JOIN (SELECT run_id, rank, follows_job FROM stragglers) USING (run_id, rank)
QUALIFY row_number() OVER (PARTITION BY run_id ORDER BY is_straggler IS NOT TRUE, rank) <= {MAX_RANKS}
ORDER BY is_straggler IS NOT TRUE, rank
"""

_STEPS = f"""
WITH ranks AS (
    SELECT run_id, rank, avg(COLUMNS('^(compute|exposed_comm|exposed_memory|idle)_ns$'))
    FROM steps SEMI JOIN page_runs USING (run_id) WHERE step IS NOT NULL AND span_ns IS NOT NULL GROUP BY run_id, rank
)
FROM ranks LEFT JOIN (SELECT run_id, rank, true AS is_straggler FROM stragglers) USING (run_id, rank)
QUALIFY row_number() OVER (PARTITION BY run_id ORDER BY is_straggler, rank) <= {MAX_RANKS} ORDER BY rank
"""

_NO_STEPS = "SELECT run_id, min(reason) AS reason FROM steps SEMI JOIN page_runs USING (run_id) GROUP BY run_id"

_TOP_KERNELS = f"""
SELECT run_id, kernel, sum(total_ns)::DOUBLE AS time_ns, sum(total_ns) / nullif(sum(launches), 0) AS mean_ns,
    bool_or(basis <> 'exact') AS is_estimated
FROM kernel_stats SEMI JOIN page_runs USING (run_id) WHERE total_ns > 0 GROUP BY run_id, kernel
QUALIFY row_number() OVER (PARTITION BY run_id ORDER BY time_ns DESC, kernel) <= {_KERNELS}
ORDER BY time_ns DESC, kernel
"""

_FILES = f"""
SELECT run_id, uri, format, status, message, node, size_bytes,
    row_number() OVER (PARTITION BY run_id ORDER BY is_late, uri) AS place
FROM (SELECT run_id, report_id, run_date FROM run_reports SEMI JOIN page_runs USING (run_id))
JOIN (SELECT * EXCLUDE run_id FROM reports) USING (report_id, run_date)
LEFT JOIN (SELECT DISTINCT run_id, node, true AS is_late FROM stragglers) USING (run_id, node)
QUALIFY place <= {MAX_RANKS} ORDER BY place
"""


def runs_of(database: Database, findings: list[Row]) -> dict[str, Row]:
    by_id = {row["finding_id"]: row for row in findings}
    links = "SELECT run_id, finding_id FROM page_evidence SEMI JOIN page_runs USING (run_id) ORDER BY place"
    found, ranks, steps, kernels, files = (
        fetch_by(database, "run_id", query) for query in (links, _RANKS, _STEPS, _TOP_KERNELS, _FILES)
    )
    reasons = {row["run_id"]: row["reason"] for row in fetch(database, _NO_STEPS)}
    runs = {row["run_id"]: row for row in fetch(database, "FROM page_runs")}
    for run_id, run in runs.items():
        run.update(
            findings=[by_id[row["finding_id"]] for row in found[run_id]],
            ranks=ranks[run_id],
            rank_chart=charts.rank_chart(ranks[run_id]),
            step_chart=charts.step_chart(steps[run_id]),
            step_doubt=reasons.get(run_id),
            kernels=kernels[run_id],
            files=files[run_id],
        )
    return runs
