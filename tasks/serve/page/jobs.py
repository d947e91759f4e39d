"""What the page knows of each job: its findings, its runs, and its pace by day."""

from collections.abc import Mapping

from duckdb import DuckDBPyConnection as Database

from ..query.database import Row
from . import charts
from .rows import MAX_DAYS, fetch, fetch_by, findings_by, with_parts

_RUNS_LISTED = 50
_FLAGS_LISTED = 20
_MAX_POINTS = 50_000  # in all charts of jobs
_METRICS = ["step_ns", "busbw_gbps", "compute_mean_ns"]  # the most telling first

# A finding keeps the baseline from before the slowdown, while a flag's moves on. So a run shows only one of them.
FLAGS = """
FROM latest_regressions ANTI JOIN (SELECT run_id FROM page_evidence WHERE topic = 'regression') USING (run_id)
"""

# A job's findings include those about the nodes, software and fabric that went wrong in its runs.
_FINDINGS = """
SELECT subject AS job, finding_id FROM page_findings WHERE subject = job
UNION SELECT job, finding_id FROM page_evidence JOIN runs USING (run_id)
"""

# Each run counts by its most telling metric. Runs of one setup make one line, whichever nodes they had.
_DAYS = f"""
WITH measured AS (
    SELECT *, list_position({_METRICS}, metric) AS preference,
        [
            subject, model, gpu_name, rank_count || if(rank_count = 1, ' rank', ' ranks'),
            if(metric = 'step_ns', NULL, format) -- Profilers differ in which kernels they count.
        ] AS setup
    FROM run_metrics SEMI JOIN page_jobs USING (job) WHERE preference IS NOT NULL
    QUALIFY preference = min(preference) OVER (PARTITION BY run_id)
), setups AS (
    SELECT job, metric, setup,
        row_number() OVER (PARTITION BY job, metric ORDER BY max(run_date) DESC, count(*) DESC, setup) AS line
    FROM measured GROUP BY job, metric, setup
)
SELECT job, metric, if(line < {charts.MAX_LINES}, setup, NULL) AS setup, run_date, median(value) AS value,
    bool_or(run_id IN (SELECT run_id FROM page_evidence)) AS is_evidence
FROM measured JOIN setups USING (job, metric, setup) GROUP BY 1, 2, 3, 4
QUALIFY row_number() OVER (PARTITION BY job ORDER BY run_date DESC) <= {_MAX_POINTS} // count(DISTINCT job) OVER ()
    AND dense_rank() OVER (PARTITION BY job ORDER BY run_date DESC) <= {MAX_DAYS}
ORDER BY run_date, min(preference), min(line)
"""

_UNMEASURED_DAYS = f"""
SELECT DISTINCT job, run_date FROM runs SEMI JOIN page_evidence USING (run_id)
ANTI JOIN (FROM run_metrics WHERE metric IN {_METRICS}) USING (run_id)
"""

_RUNS = f"""
SELECT job, run_id, run_name, run_date, rank_count, node_count, step_ns, straggler_count,
    outcome, is_failed, is_slow, busbw_gbps
FROM runs SEMI JOIN page_jobs USING (job) LEFT JOIN run_results USING (run_id)
QUALIFY row_number() OVER (PARTITION BY job ORDER BY run_date DESC, run_id) <= {_RUNS_LISTED}
ORDER BY run_date DESC, run_id
"""

_FLAGS = f"""{FLAGS}
QUALIFY row_number() OVER (PARTITION BY job ORDER BY run_date DESC, abs(change) DESC, metric, subject)
    <= {_FLAGS_LISTED}
ORDER BY run_date DESC, abs(change) DESC, metric, subject
"""


def jobs_of(database: Database, findings: Mapping[str, Row]) -> dict[str, Row]:
    jobs = with_parts(
        fetch(database, "FROM page_jobs"),
        "job",
        findings=findings_by(database, "job", _FINDINGS, findings),
        runs=fetch_by(database, "job", _RUNS),
        flags=fetch_by(database, "job", _FLAGS),
    )
    days, unmeasured = fetch_by(database, "job", _DAYS), fetch_by(database, "job", _UNMEASURED_DAYS)
    for name, job in jobs.items():
        job["charts"] = charts.job_charts(days[name], {row["run_date"] for row in unmeasured[name]})
    return jobs
