"""Checks the grouping of the runs that a call published, for its closing summary."""

from collections.abc import Collection, Sequence

from ..identity.advice import RunSketch, incomplete_runs, lone_jobs
from ..storage.store import Store
from .query.database import blaming_files, open_database, rows_of

# A layout applies to every file, so while any run is incomplete, all are needed to judge one.
_SKETCHES = """
WITH judged AS (
    SELECT *, rank_count IS NOT NULL AND NOT is_replayed AS is_compared,
        min(run_date) OVER (PARTITION BY job) = max(run_date) OVER (PARTITION BY job) AS is_lone
    FROM runs WHERE job IS NOT NULL
    QUALIFY (is_compared AND is_lone) OR bool_or(is_compared AND rank_count < world_size) OVER ()
), ranks AS (
    SELECT run_id, list(rank) AS ranks FROM rank_skew
    SEMI JOIN (FROM judged WHERE rank_count < world_size) USING (run_id) GROUP BY run_id
)
SELECT job, run_date::VARCHAR AS run_date, coalesce(rank_count, 0) AS rank_count, ranks,
    world_size, captured_at, uri, is_compared, is_lone
FROM judged LEFT JOIN ranks USING (run_id)
JOIN (SELECT run_id, arg_max(uri, size_bytes) AS uri FROM reports GROUP BY run_id) USING (run_id)
ORDER BY uri
"""


def grouping_warnings(store: Store, days: Collection[str], recent_days: Sequence[str]) -> list[str]:
    """Of the runs of `days`. Whether a job recurs is told from `recent_days`."""
    with blaming_files(store), open_database(store, recent_days, needed=("runs", "reports", "rank_skew")) as database:
        rows = rows_of(database, _SKETCHES)
    new, others, lone = list[RunSketch](), list[RunSketch](), list[RunSketch]()
    for row in rows:
        ranks = row["ranks"] or range(row["rank_count"])
        run = RunSketch(row["job"], row["run_date"], ranks, row["world_size"], row["captured_at"], row["uri"])
        (new if row["ranks"] and run.run_date in days else others).append(run)
        if row["is_compared"] and row["is_lone"]:
            lone.append(run)
    has_new_job = any(run.run_date in days for run in lone)
    return [*incomplete_runs(new, others), *lone_jobs(lone if has_new_job else [])]
