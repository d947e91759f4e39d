"""A manager's questions: where the GPU-hours went, why jobs fail, and which hardware is how fast."""

from .....schemas.hours import CATEGORIES
from .....schemas.outcomes import FAILURES
from .terms import position_in

_WEEK = "date_trunc('week', run_date)::DATE"

_GPU_HOURS_BY_WEEK = f"""
WITH dated AS (SELECT {_WEEK} AS week, team, cluster, category, gpu_hours FROM gpu_hours)
SELECT week, team, cluster, category, sum(gpu_hours) AS gpu_hours FROM dated GROUP BY week, team, cluster, category
ORDER BY week DESC, team, cluster, {position_in("category", *CATEGORIES)}
"""

# An allocation counts in the week in which it ended. A log that no allocation is known for counts too, with no hours.
_FAILURES_BY_OUTCOME = f"""
WITH failed AS (
    SELECT max(run_date) AS run_date, team, cluster, outcome, sum(gpu_hours) AS gpu_hours,
        sum(gpu_hours) FILTER (category IN ('redone', 'stalled')) AS lost_gpu_hours
    FROM gpu_hours WHERE is_failed GROUP BY allocation_id, team, cluster, outcome
    UNION ALL
    SELECT run_date, team, cluster, outcome, NULL, NULL FROM job_outcomes
    WHERE outcome IN {FAILURES} AND run_id NOT IN (SELECT run_id FROM run_allocations WHERE gpu_count > 0)
), dated AS (SELECT {_WEEK} AS week, * FROM failed)
SELECT week, team, cluster, outcome,
    CASE WHEN outcome NOT IN ('network_error', 'unknown') THEN outcome IN ('gpu_fault', 'node_failure') END
        AS is_hardware,
    count(*) AS job_count, sum(gpu_hours) AS gpu_hours, sum(lost_gpu_hours) AS lost_gpu_hours
FROM dated GROUP BY week, team, cluster, outcome
ORDER BY week DESC, job_count DESC, outcome, team, cluster
"""

_FAILURE_RATES = f"""
WITH days AS (
    SELECT {_WEEK} AS week, cluster, allocation_id, outcome, gpu_hours * node_count / gpu_count / 24 AS node_days,
        is_failed AND run_date = max(run_date) OVER (PARTITION BY allocation_id) AS has_ended_badly
    FROM gpu_hours
), weeks AS (
    SELECT week, cluster, sum(node_days) AS node_days,
        count(DISTINCT allocation_id) FILTER (has_ended_badly) AS failures,
        count(DISTINCT allocation_id) FILTER (has_ended_badly AND outcome IN ('gpu_fault', 'node_failure'))
            AS hardware_failures
    FROM days GROUP BY week, cluster
)
SELECT week, cluster, node_days, failures, hardware_failures,
    1000 * failures / nullif(node_days, 0) AS failures_per_1000_node_days,
    1000 * hardware_failures / nullif(node_days, 0) AS hardware_failures_per_1000_node_days
FROM weeks ORDER BY week DESC, cluster
"""

# Jobs differ far more than GPUs do, so each row is of one job at one scale. A node's driver is its snapshots' that day.
_SPEED_BY_GPU = """
WITH nodes AS (
    SELECT DISTINCT run_date, coalesce(cluster, '') AS site, node, gpu_name, driver_version FROM gpu_samples
), hardware AS (
    SELECT run_id, CASE WHEN min(gpu_name) = max(gpu_name) THEN min(gpu_name) END AS gpu_model,
        CASE WHEN min(driver_version) = max(driver_version) THEN min(driver_version) END AS driver_version
    FROM (SELECT run_date, coalesce(cluster, '') AS site, node, run_id FROM rank_placements) AS placed
    JOIN nodes USING (run_date, site, node) GROUP BY run_id
), timed AS (
    SELECT job, coalesce(gpu_name, gpu_model) AS gpu_name, driver_version, world_size, run_date, step_ns,
        tokens_per_second, tflops_per_gpu, mfu
    FROM runs LEFT JOIN hardware USING (run_id)
    WHERE job IS NOT NULL AND NOT is_replayed AND coalesce(step_ns, tokens_per_second, tflops_per_gpu, mfu) IS NOT NULL
)
SELECT job, gpu_name, driver_version, world_size, count(*) AS run_count, avg(step_ns) AS step_ns,
    avg(tokens_per_second) AS tokens_per_second, avg(tflops_per_gpu) AS tflops_per_gpu, avg(mfu) AS mfu,
    min(run_date) AS first_date, max(run_date) AS last_date
FROM timed GROUP BY job, gpu_name, driver_version, world_size
ORDER BY job, world_size, gpu_name, driver_version
"""

VIEWS = {
    "gpu_hours_by_week": _GPU_HOURS_BY_WEEK,
    "failures_by_outcome": _FAILURES_BY_OUTCOME,
    "failure_rates": _FAILURE_RATES,
    "speed_by_gpu": _SPEED_BY_GPU,
}
