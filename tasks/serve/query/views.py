"""The views that `query` and `ddl` add to the tables. Each is sorted with the rows to act on first.

They are in the part of DuckDB's SQL that `translate.py` carries to Spark and Trino unchanged in meaning: no lists,
structs or QUALIFY, no arithmetic on dates, and no alias used in the SELECT that gives it.
"""

EVIDENCE_DAYS = 30
CURRENT_DAYS = 7
# A date in the future cannot be right, and must move no window.
_HAS_COME = "date_diff('day', current_date, run_date) <= 1"
_LATEST_DATE = f"(SELECT max(run_date) FROM runs WHERE {_HAS_COME})"


def _position(column: str, *values: str) -> str:
    """A sort key for `values` in their order; null for any other."""
    return f"CASE {column} " + " ".join(f"WHEN '{value}' THEN {place}" for place, value in enumerate(values)) + " END"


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
    FROM node_health WHERE (judged_runs > 0 OR benchmark_runs > 0) AND {_HAS_COME}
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
    date_diff('day', last_bad_date, {_LATEST_DATE}) < {CURRENT_DAYS} AS is_current,
    gpu_name, device, job, rank, cause, evidence, run_id, gpu_uuid, pci_bus_id,
    CASE WHEN is_open THEN finding_id END AS finding_id, coalesce(should_drain, false) AS should_drain,
    nullif(site, '') AS cluster
FROM assessed
ORDER BY is_suspect DESC, is_current DESC, should_drain DESC,
    {_position("assessment", "several_jobs", "job_and_benchmark", "slow_benchmark", "one_job", "failed_benchmark")},
    straggler_runs DESC, slow_benchmark_days DESC, worst_late_share DESC, worst_busbw_ratio, node, site
"""

_LATEST_REGRESSIONS = f"""
WITH measured AS (
    SELECT DISTINCT series, run_date FROM run_metrics WHERE series IN (SELECT series FROM regressions) AND {_HAS_COME}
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

_NOISIEST_ALLREDUCES = """
SELECT run_date, runs.job, within_cv, cv, mean_ns, stddev_ns, variance.launches, variance.rank_count,
    variance.basis <> 'exact' AS is_estimated,
    CASE WHEN max_launch_share > 0.5 THEN
        'one launch of ' || printf('%.3g', max_ns / 1e6) || ' ms is '
        || printf('%.0f', 100 * max_launch_share) || '% of the variance'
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
WITH latest AS (
    SELECT source, node, status, message, row_number() OVER (PARTITION BY source ORDER BY started_at DESC) AS place
    FROM source_runs
), times AS (
    SELECT source,
        max(newest_file_at) AS newest_file_at,
        max(started_at) FILTER (files_read > 0) AS last_delivered_at,
        max(started_at) FILTER (status = 'ok') AS last_reached_at,
        max(started_at) AS last_tried_at
    FROM source_runs GROUP BY source
)
SELECT source, node, status, date_sub('day', newest_file_at, current_timestamp) AS silent_days,
    newest_file_at, last_delivered_at, last_reached_at, last_tried_at, message
FROM latest JOIN times USING (source) WHERE place = 1
ORDER BY status = 'ok', newest_file_at NULLS FIRST, source
"""

_INGESTION_PROBLEMS = f"""
WITH problems AS (
    SELECT last_tried_at::DATE AS run_date, 'source_failed' AS status, source AS uri, message, NULL AS format, node
    FROM source_freshness WHERE status <> 'ok'
    UNION ALL
    SELECT run_date, status, uri, message, format, node FROM reports
    WHERE status NOT IN ('ok', 'duplicate') AND NOT coalesce(is_by_product, false)
)
SELECT * FROM problems
ORDER BY {_position("status", "source_failed", "failed", "partial", "empty")}, run_date DESC, uri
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
