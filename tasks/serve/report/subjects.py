"""What the page knows of each finding, node, job, run and model. Each of them has a view of its own."""

from collections import defaultdict

from duckdb import DuckDBPyConnection as Database

from ..listing import cost_in_words
from ..query.database import Row
from . import charts
from .rows import MAX_DAYS, by, fetch, fetch_by
from .runs import runs_of

_MAX_EVIDENCE = 100  # runs of one finding
_NODE_RUNS = 10
_JOB_RUNS = 50
_JOB_FLAGS = 20
_MAX_POINTS = 50_000  # in all charts of jobs, and again of regressions
_MAX_LAYERS = 10_000
_MAX_MODELS = 200

_EVIDENCE = f"""
WITH seen AS (
    SELECT run_id, subject, 'node' AS topic, string_agg(DISTINCT gpu, ', ' ORDER BY gpu) AS gpu,
        list(DISTINCT [check_name, detail] ORDER BY [check_name, detail]) AS seen, max(lost_share) AS lost_share
    FROM symptoms GROUP BY run_id, subject
)
SELECT finding_id, run_id, evidence_date, rank, run_name, job, step_ns, gpu, seen, lost_share
FROM page_evidence LEFT JOIN runs USING (run_id) LEFT JOIN seen USING (run_id, subject, topic)
WHERE age <= {_MAX_EVIDENCE} ORDER BY finding_id, age
"""

_DAILY = f"""
SELECT key, metric, run_date, median(value) AS value, bool_or(is_evidence) AS is_evidence FROM points
GROUP BY key, metric, run_date
QUALIFY row_number() OVER (PARTITION BY key ORDER BY run_date DESC)
    <= least({MAX_DAYS}, {_MAX_POINTS} // count(DISTINCT key) OVER ())
ORDER BY run_date
"""

_REGRESSED_DAYS = f"""
WITH tracks AS (
    SELECT DISTINCT finding_id, series, own.metric, metric_subject
    FROM page_findings AS own JOIN run_metrics ON run_id = latest_run_id AND own.metric = run_metrics.metric
), points AS (
    SELECT finding_id AS key, metric, run_date, value, age IS NOT NULL AS is_evidence
    FROM run_metrics JOIN tracks USING (series, metric) LEFT JOIN page_evidence USING (finding_id, run_id)
    WHERE run_metrics.subject IS NOT DISTINCT FROM metric_subject
) {_DAILY}
"""

# A job's chart is of its latest series, and of the most telling metric that this has.
_JOB_DAYS = f"""
WITH measured AS (
    SELECT *, ['step_ns', 'busbw_gbps', 'compute_mean_ns'].list_position(metric) AS preference
    FROM run_metrics SEMI JOIN page_jobs USING (job) WHERE preference IS NOT NULL
), tracks AS (
    SELECT DISTINCT ON (job) job, series, metric, subject AS own FROM measured
    ORDER BY job, run_date DESC, preference, series, subject
), points AS (
    SELECT job AS key, metric, run_date, value, run_id IN (SELECT run_id FROM page_evidence) AS is_evidence
    FROM measured JOIN tracks USING (job, series, metric) WHERE subject IS NOT DISTINCT FROM own
) {_DAILY}
"""

_JOB_RUNS_SQL = f"""
SELECT job, run_id, run_name, run_date, rank_count, node_count, step_ns, straggler_count
FROM runs SEMI JOIN page_jobs USING (job)
QUALIFY row_number() OVER (PARTITION BY job ORDER BY run_date DESC, run_id) <= {_JOB_RUNS}
ORDER BY run_date DESC, run_id
"""

_FLAGS = f"""
FROM latest_regressions
QUALIFY row_number() OVER (PARTITION BY job ORDER BY run_date DESC, abs(change) DESC, metric, subject) <= {_JOB_FLAGS}
ORDER BY run_date DESC, abs(change) DESC, metric, subject
"""

_NODE_RUNS_SQL = f"""
WITH latest AS (
    SELECT node, run_id, run_date, bool_or(is_straggler) OR if(count(is_straggler) < count(*), NULL, false) AS is_late,
        max(late_share) AS late_share
    FROM (SELECT node, run_id, run_date, is_straggler, late_share FROM rank_skew) SEMI JOIN page_nodes USING (node)
    GROUP BY node, run_id, run_date
    QUALIFY row_number() OVER (PARTITION BY node ORDER BY run_date DESC, run_id) <= {_NODE_RUNS}
), excused AS (
    SELECT node, run_id, bool_and(follows_job) AS follows_job FROM stragglers GROUP BY ALL
)
SELECT latest.*, job, run_name, follows_job
FROM latest LEFT JOIN excused USING (node, run_id) JOIN runs USING (run_id, run_date) ORDER BY run_date DESC, run_id
"""

_GPUS = """
SELECT node, coalesce(pci_bus_id, gpu_uuid, gpu_index::VARCHAR) AS gpu, gpu_uuid, run_id, run_date, sm_clock_mhz,
    max_sm_clock_mhz, temperature_celsius, is_slowed, slowdown_reasons, has_memory_fault
FROM gpu_samples SEMI JOIN page_nodes USING (node)
QUALIFY row_number() OVER (PARTITION BY node, gpu ORDER BY run_date DESC, sampled_at DESC) = 1 ORDER BY gpu
"""

_MODELS = f"""
SELECT *, model || '/' || variant AS key FROM model_bytes SEMI JOIN layer_bytes USING (model, variant)
QUALIFY sum(layer_count) OVER (ORDER BY total_bytes DESC, model, variant) <= {_MAX_LAYERS}
ORDER BY total_bytes DESC, model, variant LIMIT {_MAX_MODELS}
"""

_LAYERS = f"""
SELECT key, tower, layer_index, COLUMNS('^(attention|mlp|norm|other)_bytes$')
FROM layer_bytes JOIN (SELECT model, variant, key FROM ({_MODELS})) USING (model, variant) ORDER BY tower, layer_index
"""

Subjects = dict[str, dict[str, Row]]  # by kind of view, then by name


def subjects_of(database: Database) -> Subjects:
    findings = _findings(database)
    return {
        "finding": {row["finding_id"]: row for row in findings},
        "node": _nodes(database, [row for row in findings if row["topic"] == "node"]),
        "job": _jobs(database, findings),
        "run": runs_of(database, findings),
        "model": _models(database),
    }


def _findings(database: Database) -> list[Row]:
    evidence, days = fetch_by(database, "finding_id", _EVIDENCE), fetch_by(database, "key", _REGRESSED_DAYS)
    return [
        row
        | {
            "cost": cost_in_words(row),
            "evidence": evidence[row["finding_id"]],
            "chart": charts.metric_chart(days[row["finding_id"]], row["baseline"]),
        }
        for row in fetch(database, "FROM page_findings ORDER BY place")
    ]


def _nodes(database: Database, findings: list[Row]) -> dict[str, Row]:
    parts = {
        "findings": by("subject", findings),
        "runs": fetch_by(database, "node", _NODE_RUNS_SQL),
        "gpus": fetch_by(database, "node", _GPUS),
    }
    rows = fetch(database, "FROM page_nodes ORDER BY place")
    return {row["node"]: row | {name: own[row["node"]] for name, own in parts.items()} for row in rows}


def _jobs(database: Database, findings: list[Row]) -> dict[str, Row]:
    """A job's findings include those of the nodes that went wrong in its runs."""
    days, about = fetch_by(database, "key", _JOB_DAYS), defaultdict(list)
    for row in findings:
        if row["topic"] == "node" or row["subject"] == row["job"]:
            for job in {run["job"] for run in row["evidence"]} if row["topic"] == "node" else {row["subject"]}:
                about[job].append(row)
    parts = {
        "findings": about,
        "runs": fetch_by(database, "job", _JOB_RUNS_SQL),
        "flags": fetch_by(database, "job", _FLAGS),
    }
    return {
        job: row | {name: own[job] for name, own in parts.items()} | {"chart": charts.metric_chart(days[job])}
        for job, (row, *_) in fetch_by(database, "job", "FROM page_jobs").items()
    }


def _models(database: Database) -> dict[str, Row]:
    layers = fetch_by(database, "key", _LAYERS)
    return {
        row["key"]: row | {"layers": layers[row["key"]], "chart": charts.layer_chart(layers[row["key"]])}
        for row in fetch(database, _MODELS)
    }
