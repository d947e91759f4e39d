"""Whose all-reduces lose the most time to variation. The note, the table and the charts share this one ranking."""

from duckdb import DuckDBPyConnection as Database

from ..answers.collectives import allreduce_cause
from ..query.database import Row
from ..query.views import EVIDENCE_DAYS
from .rows import MAX_DAYS, MAX_ROWS, Groups, fetch, fetch_by

# Each job's worst run of the last days. A job that has not run in those comes after all that have.
_NOISIEST = f"""
WITH measured AS (
    SELECT *, run_date > max(run_date) OVER () - {EVIDENCE_DAYS} AS is_recent
    FROM noisiest_allreduces WHERE coalesce(lost_share, within_cv) IS NOT NULL
), latest AS (
    SELECT job, run_date AS last_date, lost_share AS latest_share, noisy_since,
        noisy_since = min(run_date) OVER (PARTITION BY job) AS was_never_quiet
    FROM measured QUALIFY row_number() OVER (PARTITION BY job ORDER BY run_date DESC, lost_share DESC) = 1
)
FROM (SELECT * EXCLUDE noisy_since FROM measured) JOIN latest USING (job)
QUALIFY row_number() OVER (PARTITION BY job ORDER BY is_recent DESC, lost_share DESC, within_cv DESC, run_id) = 1
ORDER BY is_recent DESC, lost_share DESC, within_cv DESC, run_id
"""

_DAYS = """
SELECT job, run_date, max(lost_share) AS lost_share, median(mean_ns) AS mean_ns, bool_or(is_estimated) AS is_estimated
FROM noisiest_allreduces SEMI JOIN (FROM ({noisiest}) LIMIT {jobs}) USING (job) GROUP BY job, run_date
QUALIFY row_number() OVER (PARTITION BY job ORDER BY run_date DESC) <= {days} ORDER BY run_date
"""


def noisiest_jobs(database: Database, most: int = MAX_ROWS) -> list[Row]:
    return [row | {"why": allreduce_cause(row)} for row in fetch(database, f"{_NOISIEST} LIMIT {most}")]


def days_of(database: Database, jobs: list[Row]) -> Groups:
    """For the first few of `noisiest_jobs`, in their order."""
    days = fetch_by(database, "job", _DAYS.format(noisiest=_NOISIEST, jobs=len(jobs), days=MAX_DAYS))
    return {row["job"]: days[row["job"]] for row in jobs}
