"""Checks the grouping of the runs that a call published, for its closing summary."""

from collections.abc import Collection, Sequence

from ..identity.advice import Sketch, incomplete_runs, lone_jobs
from ..storage.store import Store
from .query.database import blaming_files, open_database, rows_of

_SKETCHES = """
WITH doubtful AS (
    FROM runs WHERE rank_count IS NOT NULL AND NOT is_replayed
    QUALIFY rank_count < world_size OR min(run_date) OVER (PARTITION BY job) = max(run_date) OVER (PARTITION BY job)
)
SELECT job, run_date::VARCHAR AS run_date, rank_count, world_size, captured_at, uri,
    min(run_date) OVER (PARTITION BY job) = max(run_date) OVER (PARTITION BY job) AND NOT recurs AS is_lone
FROM doubtful
JOIN (SELECT run_id, min(uri) AS uri FROM reports GROUP BY run_id) USING (run_id)
JOIN (SELECT job, min(run_date) < max(run_date) AS recurs FROM runs GROUP BY job) USING (job)
ORDER BY uri
"""


def grouping_warnings(store: Store, days: Collection[str], recent_days: Sequence[str]) -> list[str]:
    """Of the runs of `days`. Whether a job recurs is told from `recent_days`."""
    with blaming_files(store), open_database(store, recent_days, needed=("runs", "reports")) as database:
        rows = [(row.pop("is_lone"), Sketch(**row)) for row in rows_of(database, _SKETCHES)]
    lone = [run for is_lone, run in rows if is_lone]
    has_new_job = any(run.run_date in days for run in lone)
    return [*incomplete_runs([run for _, run in rows if run.run_date in days]), *lone_jobs(lone if has_new_job else [])]
