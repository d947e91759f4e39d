"""A manager's questions: where the GPU-hours went, and why jobs failed."""

from datetime import date
from typing import Any

from duckdb import DuckDBPyConnection as Database

from ..query.database import keep_in_memory
from . import charts
from .rows import MAX_ROWS, fetch

# These rows are filed under their dump's date, so the period does not narrow them. A job fails on its last day.
_IN_PERIOD = """
CREATE TEMPORARY VIEW gpu_hours AS
SELECT * REPLACE (is_failed AND max(run_date) OVER (PARTITION BY allocation_id) <= '{until}' AS is_failed)
FROM memory.main.gpu_hours QUALIFY run_date BETWEEN '{since}' AND '{until}'
"""

_CATEGORIES = ", ".join(f"sum(gpu_hours) FILTER (category = '{name}') AS {name}" for name in charts.HOUR_PARTS)
_HOURS = f"sum(gpu_hours) AS total, {_CATEGORIES} FROM gpu_hours_by_week"
_TEAM = "coalesce(team, 'no team') AS team"

_FAILURES = """
SELECT outcome, is_hardware, sum(job_count)::BIGINT AS job_count, sum(gpu_hours) AS gpu_hours,
    sum(lost_gpu_hours) AS lost_gpu_hours, list(team ORDER BY job_count DESC, team) FILTER (team IS NOT NULL) AS teams
FROM (
    SELECT outcome, is_hardware, team, sum(COLUMNS('job_count|gpu_hours')) FROM failures_by_outcome GROUP BY ALL
) GROUP BY outcome, is_hardware ORDER BY job_count DESC, lost_gpu_hours DESC, outcome
"""

_FAILED_RUNS = f"""
SELECT run_id, run_date, job, outcome, error_type, rank, node, NULL AS gpu, count(*) OVER () AS run_count
FROM job_outcomes WHERE outcome IN (SELECT outcome FROM failures_by_outcome) AND outcome <> 'unknown'
ORDER BY run_date DESC, job, run_id LIMIT {MAX_ROWS}
"""


def hours_and_failures(database: Database, since: date | None, until: date) -> dict[str, Any]:
    database.execute(_IN_PERIOD.format(since=since or date.min, until=until))
    keep_in_memory(database, ["gpu_hours_by_week", "failures_by_outcome"])
    by_team_and_week = f"SELECT {_TEAM}, week, {_HOURS} GROUP BY 1, 2"
    return {
        "hours": fetch(database, f"SELECT {_HOURS}")[0],
        "hours_chart": charts.hours_chart(fetch(database, f"SELECT week, {_HOURS} GROUP BY week ORDER BY week")),
        "teams": fetch(database, f"SELECT {_TEAM}, {_HOURS} GROUP BY 1 ORDER BY total DESC, team LIMIT {MAX_ROWS}"),
        "team_weeks": fetch(
            database,
            f"SELECT *, count(*) OVER () AS row_count FROM ({by_team_and_week}) "
            f"ORDER BY week DESC, total DESC, team LIMIT {MAX_ROWS}",
        ),
        "hour_parts": charts.HOUR_PARTS,
        "hour_headings": ["GPU-hours#", *(f"{name}#" for name, _ in charts.HOUR_PARTS.values())],
        "failures": fetch(database, _FAILURES),
        "failed_runs": fetch(database, _FAILED_RUNS),
    }
