"""Chooses what the page holds, as temporary tables named `page_…`. Each is capped, so any fleet fits in one file."""

from datetime import date

from duckdb import DuckDBPyConnection as Database

from ..query.views import CURRENT_DAYS
from .rows import MAX_ROWS, fetch

MAX_RANKS = 128  # of one run
_MAX_FINDINGS = 2000
_MAX_NODES = 5000
_MAX_RUNS = 2000
_MAX_RANKS_IN_ALL = 20_000
_CARDS = 6
_NODE_COLUMNS = {
    **dict.fromkeys(("node_health", "gpu_samples", "rank_skew", "runs"), ("node", "true")),
    "findings": ("subject", "topic = 'node'"),
    "symptoms": ("subject", "subject = node"),
}

# An open finding lasts until today, however old its evidence.
_FINDINGS = """
SELECT *, row_number() OVER () AS place FROM findings
WHERE coalesce(first_date <= $until, true) AND (is_open OR last_date >= $since)
"""

_EVIDENCE = """
SELECT finding_id, run_id, evidence_date, finding_runs.rank, subject, topic, severity, is_open, place,
    row_number() OVER (PARTITION BY finding_id ORDER BY evidence_date DESC, run_id) AS age
FROM finding_runs JOIN page_findings USING (finding_id)
"""

_NODES = f"""
WITH health AS (
    SELECT node, sum(judged_runs)::BIGINT AS judged_runs, min(busbw_ratio) AS busbw_ratio, max(run_date) AS last_date,
        max(gpu_name) AS gpu_name
    FROM (FROM node_health UNION ALL BY NAME SELECT DISTINCT node, run_date FROM gpu_samples) GROUP BY node
), found AS (
    SELECT subject AS node, min(place) AS finding_place FROM page_findings WHERE topic = 'node' GROUP BY subject
)
SELECT *, row_number() OVER (
    ORDER BY finding_place, coalesce(judged_runs, 0) = 0, regexp_replace(node, '\\d+', '', 'g'), length(node), node
) AS place
FROM health FULL JOIN found USING (node) WHERE node IS NOT NULL ORDER BY place LIMIT {_MAX_NODES}
"""

_JOBS = f"""
WITH ran AS (
    SELECT job, count(*) AS run_count, max(run_date) AS last_date, arg_max(step_ns, run_date) AS step_ns,
        arg_max(team, run_date) AS team
    FROM runs GROUP BY job
), found AS (
    SELECT job, min(place) AS finding_place FROM (
        SELECT subject AS job, place FROM page_findings WHERE subject = job
        UNION ALL SELECT job, place FROM page_evidence JOIN runs USING (run_id)
    ) GROUP BY job
)
FROM ran FULL JOIN found USING (job) WHERE job IS NOT NULL
ORDER BY finding_place, last_date DESC, job LIMIT {MAX_ROWS}
"""

# The worst recent run of each job, so that one sick job does not fill every card.
_WORST_RUNS = f"""
WITH scored AS (
    SELECT run_id, run_date, max(late_share) AS late_share,
        bool_or(is_straggler) OR if(count(is_straggler) < count(*), NULL, false) AS has_straggler
    FROM rank_skew WHERE compute_ns IS NOT NULL AND peer_count > 0 GROUP BY run_id, run_date
), of_jobs AS (
    SELECT scored.*, run_date > (SELECT max(run_date) FROM scored) - {CURRENT_DAYS} AS is_recent
    FROM scored JOIN runs USING (run_id, run_date)
    QUALIFY 1 = row_number() OVER (
        PARTITION BY job ORDER BY has_straggler DESC, is_recent DESC, late_share DESC, run_id
    )
)
FROM of_jobs ORDER BY has_straggler DESC, is_recent DESC, late_share DESC, run_id LIMIT {_CARDS}
"""

# Findings and jobs take turns, each giving its latest run that is left. Open findings get the most turns.
_RUNS = f"""
WITH wanted AS (
    SELECT run_id, 0 AS turn FROM page_worst_runs
    UNION ALL SELECT latest_run_id, if(is_open, 0, 4) FROM page_findings
    UNION ALL SELECT run_id, if(is_open, age, 4 * age) FROM page_evidence
    UNION ALL SELECT run_id, 4 * row_number() OVER (PARTITION BY job ORDER BY run_date DESC, run_id) FROM runs
)
SELECT runs.*, turn FROM runs JOIN (SELECT run_id, min(turn) AS turn FROM wanted GROUP BY run_id) USING (run_id)
QUALIFY {_MAX_RANKS_IN_ALL} >= sum(least(coalesce(rank_count, 1), {MAX_RANKS}))
    OVER (ORDER BY turn, run_date DESC, run_id)
ORDER BY turn, run_date DESC, run_id LIMIT {_MAX_RUNS}
"""


def tell_namesakes_apart(database: Database) -> None:
    """Where clusters share a host name, the page calls each of those nodes `name (cluster)`, in every table."""
    known = " UNION ".join(f"SELECT node, cluster FROM {table}" for table in ("node_health", "gpu_samples", "symptoms"))
    shared = f"SELECT node FROM ({known}) WHERE node IS NOT NULL GROUP BY node HAVING count(*) > 1"
    database.execute(f"CREATE TEMPORARY TABLE namesakes AS {shared}")
    if not fetch(database, "FROM namesakes LIMIT 1"):
        return
    for table, (column, is_node) in _NODE_COLUMNS.items():
        has_namesake = f"{is_node} AND cluster IS NOT NULL AND {column} IN (FROM namesakes)"
        renamed = f"if({has_namesake}, {column} || ' (' || cluster || ')', {column}) AS {column}"
        database.execute(f"CREATE TEMPORARY VIEW {table} AS SELECT * REPLACE ({renamed}) FROM memory.main.{table}")


def select_contents(database: Database, since: date | None, until: date) -> None:
    period = {"since": since or date.min, "until": until}
    database.execute(f"CREATE TEMPORARY TABLE period_findings AS {_FINDINGS}", period)
    chosen = {
        "findings": f"FROM period_findings ORDER BY place LIMIT {_MAX_FINDINGS}",
        "evidence": _EVIDENCE,
        "nodes": _NODES,
        "jobs": _JOBS,
        "worst_runs": _WORST_RUNS,
        "runs": _RUNS,
    }
    for name, query in chosen.items():
        database.execute(f"CREATE TEMPORARY TABLE page_{name} AS {query}")
