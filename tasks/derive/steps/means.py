"""A run's typical step, as SQL over `steps`. Each GPU weighs the same, however many steps it was captured for."""

_CAUSES = "idle_.+_ns"
_WARM_UP = 1.25  # times the median step. Steps this long at a capture's start compile, allocate or start the profiler.

STEADY_STEPS = f"""
WITH timed AS (
    FROM steps WHERE step IS NOT NULL AND span_ns IS NOT NULL
), lengths AS (
    SELECT run_id, step, median(greatest(duration_ns, span_ns)) AS length,
        length > {_WARM_UP} * quantile_disc(length, 0.5) OVER (PARTITION BY run_id) AS is_long
    FROM timed GROUP BY run_id, step
), marked AS (
    SELECT run_id, step, length, bool_and(is_long) OVER (PARTITION BY run_id ORDER BY step) AS is_warm_up FROM lengths
)
SELECT timed.*, max(length) FILTER (is_warm_up) OVER (PARTITION BY run_id) AS warm_up_ns
FROM timed JOIN marked USING (run_id, step) QUALIFY NOT is_warm_up
"""
MEANS_OF_STEADY_STEPS = f"""
WITH gpus AS (
    SELECT run_id, count(*) AS step_count, avg(COLUMNS('_ns$')),
        avg(idle_ns - other_work_ns + coalesce(gap_ns, 0)) AS seen_idle_ns
    FROM steady_steps GROUP BY run_id, report_id, rank, pid, device
), means AS (
    SELECT run_id, count(*) AS gpu_count, sum(step_count)::BIGINT AS step_count,
        stable_sum(COLUMNS('_ns$')) / count(COLUMNS('_ns$'))
    FROM gpus GROUP BY run_id
), parts AS (
    -- A data loader stalls the GPU between two steps' spans, so that counts as idle too.
    SELECT *, idle_ns - other_work_ns + coalesce(gap_ns, 0) AS host_ns FROM means
), scaled AS (
    -- A capture's first step has no gap. The causes share the mean idle time as they share what was seen of it.
    SELECT COLUMNS(lambda name: name NOT SIMILAR TO '{_CAUSES}'),
        COLUMNS('{_CAUSES}') * coalesce(ratio(host_ns, seen_idle_ns), 0)
    FROM parts
), causes AS (
    SELECT *, host_ns - idle_loading_ns - idle_gc_ns - idle_sync_ns - idle_launch_ns AS idle_other_ns FROM scaled
)
SELECT *,
    CASE greatest(compute_ns, exposed_comm_ns, exposed_memory_ns, host_ns, other_work_ns)
        WHEN compute_ns THEN 'compute' WHEN exposed_comm_ns THEN 'communication'
        WHEN exposed_memory_ns THEN 'memory' WHEN host_ns THEN 'host'
    END AS bottleneck,
    CASE WHEN bottleneck = 'host' THEN
        CASE greatest(idle_loading_ns, idle_gc_ns, idle_sync_ns, idle_launch_ns, idle_other_ns)
            WHEN idle_loading_ns THEN 'data_loading' WHEN idle_gc_ns THEN 'garbage_collection'
            WHEN idle_sync_ns THEN 'synchronization' WHEN idle_launch_ns THEN 'kernel_launches' ELSE 'unknown'
        END
    END AS idle_cause
FROM causes
"""
MEAN_STEPS = f"WITH steady_steps AS ({STEADY_STEPS}) FROM ({MEANS_OF_STEADY_STEPS})"
