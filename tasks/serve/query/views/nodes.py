"""Which nodes and ranks are late, and what got worse."""

from .terms import CURRENT_DAYS, EVIDENCE_DAYS, HAS_COME, LATEST_DATE, position_in

_STRAGGLERS = """
WITH verdicts AS (
    SELECT run_date, runs.job, skew.node, rank, cause, late_share, compute_ratio, cost_ns, is_straggler,
        -- Where each rank is shown only its own GPU, all of them are number 0.
        CASE WHEN max(device) OVER (PARTITION BY run_id) > 0 THEN device END AS device,
        evidence, method, skew.gpu_name, gpu_uuid, run_name, run_id, pci_bus_id, pod, runs.cluster
    FROM rank_skew AS skew JOIN runs USING (run_id, run_date)
), unbalanced AS (
    SELECT DISTINCT run_id, true AS is_unbalanced
    FROM finding_runs JOIN findings USING (finding_id) WHERE kind = 'unbalanced_job'
), blamed AS (
    SELECT DISTINCT run_id, subject AS node, true AS is_blamed
    FROM finding_runs JOIN findings USING (finding_id) WHERE topic = 'node'
)
SELECT run_date, job, node, rank, device, cause, late_share, compute_ratio, cost_ns,
    is_unbalanced IS NOT NULL AND node IS NOT NULL AND is_blamed IS NULL AS follows_job,
    evidence, method, gpu_name, gpu_uuid, run_name, run_id, pci_bus_id, pod, cluster
FROM verdicts LEFT JOIN unbalanced USING (run_id) LEFT JOIN blamed USING (run_id, node)
WHERE is_straggler
ORDER BY run_date DESC, late_share DESC, compute_ratio DESC, run_id, rank
"""

# The findings say what counts against a node. A node of no stated cluster has the `site` '', which joins.
_WORST_NODES = f"""
WITH health AS (
    SELECT *, coalesce(cluster, '') AS site, max(run_date) OVER (PARTITION BY cluster, node) AS last_checked
    FROM node_health WHERE (judged_runs > 0 OR benchmark_runs > 0) AND {HAS_COME}
), days AS (
    SELECT * FROM health WHERE date_diff('day', run_date, last_checked) < {EVIDENCE_DAYS}
), totals AS (
    SELECT site, node, max(gpu_name) AS gpu_name, max(last_checked) AS last_checked,
        sum(judged_runs)::BIGINT AS judged_runs,
        sum(straggler_runs)::BIGINT AS straggler_runs,
        max(worst_late_share) AS worst_late_share,
        max(worst_compute_ratio) AS worst_compute_ratio,
        try_cast(sum(cost_ns) AS BIGINT) AS cost_ns,
        min(busbw_ratio) AS worst_busbw_ratio,
        arg_min(benchmark_node_count, busbw_ratio) AS benchmark_node_count,
        sum(failed_benchmark_runs)::BIGINT AS failed_benchmark_runs
    FROM days GROUP BY site, node
), late AS (
    SELECT *, row_number() OVER (
        PARTITION BY site, node ORDER BY follows_job, run_date DESC, late_share DESC, run_id, rank
    ) AS place
    FROM (SELECT *, coalesce(cluster, '') AS site FROM stragglers) AS ranks
    JOIN (SELECT site, node, run_date FROM days) AS node_days USING (site, node, run_date)
), gpus AS (
    SELECT site, node, bool_and(follows_job) AS follows_job, max(run_date) AS last_late,
        CASE WHEN min(device) = max(device) THEN min(device) END AS device,
        CASE WHEN min(gpu_uuid) = max(gpu_uuid) THEN min(gpu_uuid) END AS gpu_uuid,
        CASE WHEN min(pci_bus_id) = max(pci_bus_id) THEN min(pci_bus_id) END AS pci_bus_id
    FROM late GROUP BY site, node
), latest AS (
    SELECT site, node, job, rank, cause, evidence, run_id FROM late WHERE place = 1
), node_findings AS (
    SELECT coalesce(cluster, '') AS site, subject AS node, finding_id, kind, is_open, first_date, last_date,
        should_drain, row_number() OVER (PARTITION BY cluster, subject ORDER BY is_open DESC, last_date DESC) AS age
    FROM findings WHERE topic = 'node'
), grounds AS (
    SELECT finding_id, count(DISTINCT job) FILTER (check_name = 'straggler') AS straggler_jobs,
        count(DISTINCT evidence_date) FILTER (check_name IN ('bandwidth', 'network_bandwidth')) AS slow_benchmark_days
    FROM node_findings JOIN finding_runs USING (finding_id)
    JOIN (SELECT run_id, subject AS node, job, check_name FROM symptoms) AS seen USING (run_id, node)
    GROUP BY finding_id
), assessed AS (
    SELECT *,
        CASE
            WHEN straggler_jobs > 1 THEN 'several_jobs'
            WHEN straggler_jobs = 1 AND slow_benchmark_days > 0 THEN 'job_and_benchmark'
            WHEN slow_benchmark_days > 0 THEN 'slow_benchmark'
            WHEN straggler_jobs = 1 THEN 'one_job'
            ELSE coalesce(kind, 'unbalanced_job')
        END AS assessment,
        coalesce(last_date, last_late) AS last_bad_date
    FROM totals LEFT JOIN gpus USING (site, node) LEFT JOIN latest USING (site, node)
    FULL JOIN (SELECT * FROM node_findings WHERE age = 1) AS found USING (site, node)
    LEFT JOIN grounds USING (finding_id)
    WHERE is_open OR date_diff('day', last_date, last_checked) < {EVIDENCE_DAYS} OR follows_job
)
SELECT node, assessment,
    coalesce(is_open AND kind <> 'failed_benchmark', false) AS is_suspect,
    straggler_runs, judged_runs, coalesce(straggler_jobs, 0) AS straggler_jobs,
    worst_late_share, worst_compute_ratio, cost_ns,
    worst_busbw_ratio, benchmark_node_count, coalesce(slow_benchmark_days, 0) AS slow_benchmark_days,
    failed_benchmark_runs, first_date AS first_bad_date, last_bad_date,
    date_diff('day', last_bad_date, {LATEST_DATE}) < {CURRENT_DAYS} AS is_current,
    gpu_name, device, job, rank, cause, evidence, run_id, gpu_uuid, pci_bus_id,
    CASE WHEN is_open THEN finding_id END AS finding_id, coalesce(should_drain, false) AS should_drain,
    nullif(site, '') AS cluster
FROM assessed
ORDER BY is_suspect DESC, is_current DESC, should_drain DESC,
    {position_in("assessment", "several_jobs", "job_and_benchmark", "slow_benchmark", "one_job", "failed_benchmark")},
    straggler_runs DESC, slow_benchmark_days DESC, worst_late_share DESC, worst_busbw_ratio, node, site
"""

_LATEST_REGRESSIONS = f"""
WITH measured AS (
    SELECT DISTINCT series, run_date FROM run_metrics WHERE series IN (SELECT series FROM regressions) AND {HAS_COME}
), days AS (
    SELECT series, run_date, row_number() OVER (PARTITION BY series ORDER BY run_date DESC) AS age FROM measured
), streaks AS (
    -- The flags of consecutive dates of a series share a streak.
    SELECT *, age - dense_rank() OVER (PARTITION BY series, metric, subject ORDER BY age) AS streak
    FROM regressions LEFT JOIN days USING (series, run_date)
), flags AS (
    SELECT *, min(onset_date) OVER (PARTITION BY series, metric, subject, streak) AS streak_onset,
        row_number() OVER (PARTITION BY series, metric, subject ORDER BY run_date DESC, abs(change) DESC, run_id)
            AS place
    FROM streaks
), explaining AS (
    SELECT run_id, min(finding_id) AS finding_id FROM finding_runs JOIN findings USING (finding_id)
    WHERE is_open AND kind = 'regression' GROUP BY run_id
)
SELECT job, metric, subject, change, value, baseline, baseline_runs, streak_onset AS onset_date, run_date,
    finding_id IS NOT NULL AS is_open,
    basis <> 'exact' AS is_estimated,
    model, gpu_name, node, rank_count, series, run_id, finding_id, cluster
FROM flags LEFT JOIN explaining USING (run_id) WHERE place = 1
ORDER BY is_open DESC, run_date DESC, abs(change) DESC, series, metric, subject
"""

VIEWS = {
    "stragglers": _STRAGGLERS,
    "worst_nodes": _WORST_NODES,
    "latest_regressions": _LATEST_REGRESSIONS,
}
