"""The views that `query` adds to the tables. Each is sorted with the rows to act on first."""

from ...derive.symptoms import SLOW_BANDWIDTH

EVIDENCE_DAYS = 30
CURRENT_DAYS = 7
_HAS_COME = "run_date <= current_date + 1"  # A date in the future cannot be right, and must move no window.

_STRAGGLERS = """
WITH verdicts AS (
    -- Where each rank is shown only its own GPU, all of them are number 0.
    SELECT rank_skew.* REPLACE (
        if(max(device) OVER (PARTITION BY run_id) > 0, device, NULL) AS device, runs.job AS job
    ), run_name
    FROM rank_skew JOIN runs USING (run_id, run_date) QUALIFY is_straggler IS NOT NULL
), blamed AS (
    SELECT run_id, bool_or(kind = 'unbalanced_job') AS is_unbalanced, list(subject) FILTER (topic = 'node') AS nodes
    FROM finding_runs JOIN findings USING (finding_id) GROUP BY run_id
)
SELECT run_date, job, node, rank, device, cause, late_share, compute_ratio, cost_ns,
    coalesce(is_unbalanced AND node IS NOT NULL AND NOT coalesce(list_contains(nodes, node), false), false)
        AS follows_job,
    evidence, method, gpu_name, gpu_uuid, run_name, run_id, pci_bus_id, pod
FROM verdicts LEFT JOIN blamed USING (run_id)
WHERE is_straggler
ORDER BY run_date DESC, late_share DESC, compute_ratio DESC, run_id, rank
"""

_WORST_NODES = f"""
WITH days AS (
    FROM node_health WHERE (judged_runs > 0 OR benchmark_runs > 0) AND {_HAS_COME}
    QUALIFY run_date > max(run_date) OVER (PARTITION BY node) - {EVIDENCE_DAYS}
), named AS (
    SELECT node,
        count(DISTINCT job) FILTER (NOT follows_job) AS straggler_jobs,
        count(DISTINCT run_id) FILTER (NOT follows_job) AS own_runs,
        min(run_date) FILTER (NOT follows_job) AS first_named,
        max(run_date) FILTER (NOT follows_job) AS last_named,
        max(run_date) AS last_named_at_all,
        CASE WHEN min(device) = max(device) THEN min(device) END AS device,
        CASE WHEN min(gpu_uuid) = max(gpu_uuid) THEN min(gpu_uuid) END AS gpu_uuid,
        CASE WHEN min(pci_bus_id) = max(pci_bus_id) THEN min(pci_bus_id) END AS pci_bus_id,
        first({{'cause': cause, 'evidence': evidence, 'job': job, 'rank': rank, 'run_id': run_id}}
            ORDER BY follows_job, run_date DESC, late_share DESC, run_id, rank) AS latest
    FROM stragglers SEMI JOIN days USING (node, run_date) GROUP BY node
), totals AS (
    SELECT node, max(gpu_name) AS gpu_name,
        sum(judged_runs)::BIGINT AS judged_runs,
        sum(straggler_runs)::BIGINT AS straggler_runs,
        max(worst_late_share) AS worst_late_share,
        max(worst_compute_ratio) AS worst_compute_ratio,
        try_cast(sum(cost_ns) AS BIGINT) AS cost_ns,
        min(busbw_ratio) AS worst_busbw_ratio,
        arg_min(benchmark_node_count, busbw_ratio) AS benchmark_node_count,
        count(*) FILTER (busbw_ratio <= {SLOW_BANDWIDTH}) AS slow_benchmark_days,
        sum(failed_benchmark_runs)::BIGINT AS failed_benchmark_runs,
        min(run_date) FILTER (busbw_ratio <= {SLOW_BANDWIDTH}) AS first_slow,
        max(run_date) FILTER (busbw_ratio <= {SLOW_BANDWIDTH}) AS last_slow,
        max(run_date) FILTER (failed_benchmark_runs > 0) AS last_failed
    FROM days GROUP BY node
), open_findings AS (
    SELECT subject AS node, finding_id, kind, first_date, last_date, should_drain
    FROM findings WHERE is_open AND topic = 'node'
)
SELECT node,
    CASE
        WHEN straggler_jobs > 1 THEN 'several_jobs'
        WHEN straggler_jobs = 1 AND slow_benchmark_days > 0 THEN 'job_and_benchmark'
        WHEN slow_benchmark_days > 0 THEN 'slow_benchmark'
        WHEN straggler_jobs = 1 THEN 'one_job'
        WHEN kind IN ('gpu_fault', 'hanging_node') THEN kind
        WHEN failed_benchmark_runs > 0 THEN 'failed_benchmark'
        ELSE 'unbalanced_job'
    END AS assessment,
    coalesce(kind <> 'failed_benchmark', false) AS is_suspect,
    straggler_runs, judged_runs, coalesce(straggler_jobs, 0) AS straggler_jobs,
    worst_late_share, worst_compute_ratio, cost_ns,
    worst_busbw_ratio, benchmark_node_count, slow_benchmark_days, failed_benchmark_runs,
    coalesce(first_date, least(first_named, first_slow)) AS first_bad_date,
    coalesce(last_date, greatest(last_named, last_slow), last_failed, last_named_at_all) AS last_bad_date,
    last_bad_date > (SELECT max(run_date) FROM runs WHERE {_HAS_COME}) - {CURRENT_DAYS} AS is_current,
    gpu_name, device, latest.job, latest.rank, latest.cause, latest.evidence, latest.run_id, gpu_uuid, pci_bus_id,
    finding_id, coalesce(should_drain, false) AS should_drain
FROM totals LEFT JOIN named USING (node) FULL JOIN open_findings USING (node)
WHERE finding_id IS NOT NULL OR straggler_runs > 0 OR slow_benchmark_days > 0 OR failed_benchmark_runs > 0
ORDER BY is_suspect DESC, is_current DESC,
    ['several_jobs', 'job_and_benchmark', 'slow_benchmark', 'one_job', 'failed_benchmark'].list_position(assessment),
    own_runs DESC, slow_benchmark_days DESC, worst_late_share DESC, worst_busbw_ratio, node
"""

_LATEST_REGRESSIONS = f"""
WITH days AS (
    SELECT series, run_date, row_number() OVER (PARTITION BY series ORDER BY run_date DESC) AS age
    FROM (SELECT DISTINCT series, run_date FROM run_metrics SEMI JOIN regressions USING (series) WHERE {_HAS_COME})
), streaks AS (
    -- The flags of consecutive dates of a series share a streak.
    SELECT *, age - dense_rank() OVER (PARTITION BY series, metric, subject ORDER BY age) AS streak
    FROM regressions LEFT JOIN days USING (series, run_date)
)
SELECT job, metric, subject, change, value, baseline, baseline_runs,
    min(onset_date) OVER (PARTITION BY series, metric, subject, streak) AS onset_date,
    run_date,
    coalesce(age = 1 AND run_date > (SELECT max(run_date) FROM runs WHERE {_HAS_COME}) - {EVIDENCE_DAYS}, false)
        AS is_open,
    basis <> 'exact' AS is_estimated,
    model, gpu_name, node, rank_count, series, run_id
FROM streaks
QUALIFY row_number() OVER (PARTITION BY series, metric, subject ORDER BY run_date DESC, abs(change) DESC, run_id) = 1
ORDER BY is_open DESC, run_date DESC, abs(change) DESC, series, metric, subject
"""

_NOISIEST_ALLREDUCES = """
SELECT run_date, runs.job, within_cv, cv, mean_ns, stddev_ns, variance.launches, variance.rank_count,
    variance.basis <> 'exact' AS is_estimated,
    CASE WHEN max_launch_share > 0.5 THEN
        format('one launch of {:.3g} ms is {:.0f}% of the variance', max_ns / 1e6, 100 * max_launch_share)
    END AS note,
    max_ns, max_launch_share, stddev_without_max_ns, between_rank_share, transfer_cv, wait_variance_share,
    variance.node, variance.model, run_name, run_id
FROM allreduce_variance AS variance JOIN runs USING (run_id, run_date)
WHERE NOT is_replayed
ORDER BY within_cv DESC, run_id
"""

_TOP_KERNELS = """
SELECT kernel, category,
    try_cast(sum(total_ns) AS BIGINT) AS total_ns,
    sum(total_ns) / sum(sum(total_ns)) OVER () AS fleet_share,
    try_cast(sum(launches) AS BIGINT) AS launches,
    sum(total_ns) FILTER (launches > 0) / nullif(sum(launches), 0) AS mean_ns,
    count(DISTINCT run_id) AS run_count,
    bool_or(basis <> 'exact') AS is_estimated
FROM kernel_stats WHERE NOT is_replayed AND total_ns > 0
GROUP BY kernel, category
ORDER BY total_ns DESC, kernel
"""

_BYTES_BY_LAYER = """
SELECT model, variant, tower, layer_index, attention_bytes, mlp_bytes, norm_bytes, layers.other_bytes,
    layers.total_bytes, layers.total_bytes / nullif(models.total_bytes, 0) AS model_share,
    is_shard, models.is_complete
FROM layer_bytes AS layers JOIN model_bytes AS models USING (model, variant)
ORDER BY model, variant, tower, layer_index
"""

_SOURCE_FRESHNESS = """
SELECT source, arg_max_null(node, started_at) AS node,
    arg_max(status, started_at) AS status,
    date_sub('day', max(newest_file_at), now()) AS silent_days,
    max(newest_file_at) AS newest_file_at,
    max(started_at) FILTER (files_read > 0) AS last_delivered_at,
    max(started_at) FILTER (status = 'ok') AS last_reached_at,
    max(started_at) AS last_tried_at,
    arg_max_null(message, started_at) AS message
FROM source_runs GROUP BY source
ORDER BY arg_max(status, started_at) = 'ok', max(newest_file_at) NULLS FIRST, source
"""

_INGESTION_PROBLEMS = """
FROM (
    SELECT last_tried_at::DATE AS run_date, 'source_failed' AS status, source AS uri, message, NULL AS format, node
    FROM source_freshness WHERE status <> 'ok'
    UNION ALL
    SELECT run_date, status, uri, message, format, node FROM reports
    WHERE status NOT IN ('ok', 'duplicate') AND is_by_product IS NOT TRUE
)
ORDER BY ['source_failed', 'failed', 'partial', 'empty'].list_position(status), run_date DESC, uri
"""

VIEWS = {
    "stragglers": _STRAGGLERS,
    "worst_nodes": _WORST_NODES,
    "latest_regressions": _LATEST_REGRESSIONS,
    "noisiest_allreduces": _NOISIEST_ALLREDUCES,
    "top_kernels": _TOP_KERNELS,
    "bytes_by_layer": _BYTES_BY_LAYER,
    "source_freshness": _SOURCE_FRESHNESS,
    "ingestion_problems": _INGESTION_PROBLEMS,
}
