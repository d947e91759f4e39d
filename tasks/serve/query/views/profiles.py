"""Where the time and the bytes are: all-reduces, kernels and layers."""

NOISY_SHARE = 0.05  # of the kernel time, as for a straggler's lateness

_NOISIEST_ALLREDUCES = f"""
WITH measured AS (
    SELECT run_date, runs.job, runs.team, runs.cluster, lost_share, lost_ns, cause, late_rank,
        lost_share >= {NOISY_SHARE} AS is_noisy, within_cv, cv, mean_ns, stddev_ns, variance.launches,
        variance.rank_count, variance.basis <> 'exact' AS is_estimated, max_ns, max_launch_share,
        stddev_without_max_ns, between_rank_share, transfer_cv, wait_variance_share, variance.node, variance.model,
        run_name, run_id,
        max(lost_share) OVER (PARTITION BY runs.cluster, runs.job, run_date) AS worst_of_day
    FROM allreduce_variance AS variance JOIN runs USING (run_id, run_date)
    LEFT JOIN allreduce_losses USING (run_id, run_date)
    WHERE NOT is_replayed
), streaks AS (
    -- A job's noisy days have the same count until a quiet day comes between them.
    SELECT *, sum(CASE WHEN worst_of_day < {NOISY_SHARE} THEN 1 ELSE 0 END)
        OVER (PARTITION BY cluster, job ORDER BY run_date) AS quiet_runs
    FROM measured
)
SELECT run_date, job, within_cv, cv, mean_ns, stddev_ns, launches, rank_count, is_estimated,
    CASE WHEN max_launch_share > 0.5 THEN
        'one launch of ' || printf('%.3g', max_ns / 1e6) || ' ms is '
        || printf('%.0f', 100 * max_launch_share) || '% of the variance'
    END AS note,
    max_ns, max_launch_share, stddev_without_max_ns, between_rank_share, transfer_cv, wait_variance_share,
    node, model, run_name, run_id, lost_share, lost_ns, cause, late_rank, is_noisy,
    CASE WHEN is_noisy THEN
        min(CASE WHEN is_noisy THEN run_date END) OVER (PARTITION BY cluster, job, quiet_runs)
    END AS noisy_since,
    team, cluster
FROM streaks
ORDER BY lost_share DESC NULLS LAST, within_cv DESC, run_id
"""

_TOP_KERNELS = """
SELECT kernel, category,
    try_cast(sum(total_ns) AS BIGINT) AS total_ns,
    sum(total_ns) / sum(sum(total_ns)) OVER () AS fleet_share,
    try_cast(sum(launches) AS BIGINT) AS launches,
    sum(total_ns) FILTER (launches > 0) / nullif(sum(launches), 0) AS mean_ns,
    count(DISTINCT run_id) AS run_count,
    bool_or(basis <> 'exact') AS is_estimated
FROM kernel_stats WHERE NOT is_replayed AND basis IS DISTINCT FROM 'sampled' AND total_ns > 0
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

VIEWS = {
    "noisiest_allreduces": _NOISIEST_ALLREDUCES,
    "top_kernels": _TOP_KERNELS,
    "bytes_by_layer": _BYTES_BY_LAYER,
}
