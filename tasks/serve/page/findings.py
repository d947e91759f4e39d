"""What the page knows of each finding: its evidence, and for a regression its metric."""

from duckdb import DuckDBPyConnection as Database

from ..listing import cost_in_words
from ..query.database import Row
from . import charts
from .rows import MAX_DAYS, by, fetch, fetch_by, with_parts

_MAX_EVIDENCE = 100  # runs of one finding
_MAX_SYMPTOMS = 16  # of one of those runs
_MAX_POINTS = 50_000  # in all charts of regressions

# Each run of a regression's series, by the metric that the finding names.
_POINTS = """
WITH tracks AS (
    SELECT DISTINCT finding_id, series, finding.metric, metric_subject
    FROM page_findings AS finding JOIN run_metrics ON run_id = latest_run_id AND finding.metric = run_metrics.metric
)
SELECT finding_id, run_id, run_date, metric, value FROM run_metrics JOIN tracks USING (series, metric)
WHERE subject IS NOT DISTINCT FROM metric_subject
"""

_DAYS = f"""
SELECT finding_id, metric, run_date, median(value) AS value, count(age) > 0 AS is_evidence
FROM regression_points LEFT JOIN page_evidence USING (finding_id, run_id) GROUP BY finding_id, metric, run_date
QUALIFY row_number() OVER (PARTITION BY finding_id ORDER BY run_date DESC)
    <= least({MAX_DAYS}, {_MAX_POINTS} // count(DISTINCT finding_id) OVER ())
ORDER BY run_date
"""

_EVIDENCE = f"""
SELECT finding_id, run_id, evidence_date, rank, lost_share, runs.job, value, hosts
FROM page_evidence LEFT JOIN runs USING (run_id) LEFT JOIN regression_points USING (finding_id, run_id)
LEFT JOIN (SELECT run_id, hosts FROM benchmark_results WHERE node_count > 1) USING (run_id)
WHERE age <= {_MAX_EVIDENCE} ORDER BY finding_id, age
"""

_SYMPTOMS = f"""
WITH reasons AS (
    -- The culprits' reasons; and under no rank, what the ranks of a hang with no culprit were doing.
    SELECT run_id, if(is_culprit, rank, NULL) AS hung_rank, min(evidence) AS reason FROM hangs GROUP BY ALL
)
SELECT seen.*, reason, count(*) OVER run AS symptom_count
FROM (SELECT DISTINCT * FROM finding_symptoms) AS seen
SEMI JOIN (FROM page_evidence WHERE age <= {_MAX_EVIDENCE}) USING (finding_id, run_id)
LEFT JOIN reasons
    ON check_name IN ('hang', 'culprit') AND reasons.run_id = seen.run_id AND hung_rank IS NOT DISTINCT FROM rank
WINDOW run AS (PARTITION BY finding_id, seen.run_id)
QUALIFY row_number() OVER (run ORDER BY day DESC, rank, node, gpu, check_name, detail) <= {_MAX_SYMPTOMS}
ORDER BY day DESC, rank, node, gpu, check_name, detail
"""


def findings_of(database: Database) -> dict[str, Row]:
    database.execute(f"CREATE TEMPORARY TABLE regression_points AS {_POINTS}")
    evidence, symptoms, days = (fetch_by(database, "finding_id", query) for query in (_EVIDENCE, _SYMPTOMS, _DAYS))
    findings = {row["finding_id"]: row for row in fetch(database, "FROM page_findings ORDER BY place")}
    for finding_id, finding in findings.items():
        runs = with_parts(evidence[finding_id], "run_id", symptoms=by("run_id", symptoms[finding_id]))
        finding.update(
            cost=cost_in_words(finding),
            evidence=list(runs.values()),
            latest_value=runs.get(finding["latest_run_id"], {}).get("value"),
            chart=charts.regression_chart(days[finding_id], finding["baseline"]),
        )
    return findings
