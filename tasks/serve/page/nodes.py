"""What the page knows of each node: its findings, its GPUs and its latest runs."""

from collections.abc import Mapping

from duckdb import DuckDBPyConnection as Database

from ..query.database import Row
from .rows import fetch, fetch_by, findings_by, with_parts
from .runs import GPU_SAMPLES
from .selection import NAMED, NO_VERDICT

_RUNS_LISTED = 10

_NODES = f"""
WITH health AS (
    SELECT node, min(busbw_ratio) AS busbw_ratio, max(gpu_name) AS gpu_name
    FROM (FROM node_health UNION ALL BY NAME SELECT DISTINCT node, gpu_name FROM gpu_samples) GROUP BY node
), ran AS (
    SELECT node, count(*) AS run_count FROM node_runs GROUP BY node
)
SELECT *, state > {NO_VERDICT} AS is_judged
FROM page_nodes LEFT JOIN health USING (node) LEFT JOIN ran USING (node) ORDER BY place
"""

_ABOUT = "SELECT subject AS node, finding_id FROM page_findings WHERE topic = 'node'"
_NAMED_IN = f"SELECT node, finding_id FROM node_days WHERE state = {NAMED} EXCEPT {_ABOUT}"

_RUNS = f"""
WITH latest AS (
    SELECT node, run_id, run_date FROM node_runs SEMI JOIN page_nodes USING (node)
    QUALIFY row_number() OVER (PARTITION BY node ORDER BY run_date DESC, run_id) <= {_RUNS_LISTED}
), ranks AS (
    SELECT node, run_id, bool_or(is_straggler) OR if(count(is_straggler) < count(*), NULL, false) AS is_late,
        max(late_share) AS late_share
    FROM rank_skew SEMI JOIN latest USING (node, run_id) GROUP BY node, run_id
), excused AS (
    SELECT node, run_id, bool_and(follows_job) AS follows_job FROM stragglers GROUP BY ALL
), seen AS (
    SELECT node, run_id, list(DISTINCT [check_name, detail] ORDER BY [check_name, detail]) AS symptoms
    FROM symptoms SEMI JOIN latest USING (node, run_id) WHERE subject = node GROUP BY ALL
)
SELECT * FROM latest JOIN (SELECT run_id, job, format FROM runs) USING (run_id)
LEFT JOIN ranks USING (node, run_id) LEFT JOIN excused USING (node, run_id) LEFT JOIN seen USING (node, run_id)
LEFT JOIN run_results USING (run_id) ORDER BY run_date DESC, run_id
"""

_GPUS = f"""
FROM ({GPU_SAMPLES}) SEMI JOIN page_nodes USING (node)
QUALIFY row_number() OVER (PARTITION BY node, gpu ORDER BY run_date DESC, sampled_at DESC) = 1 ORDER BY gpu
"""


def nodes_of(database: Database, findings: Mapping[str, Row]) -> dict[str, Row]:
    return with_parts(
        fetch(database, _NODES),
        "node",
        findings=findings_by(database, "node", _ABOUT, findings),
        named_in=findings_by(database, "node", _NAMED_IN, findings),
        runs=fetch_by(database, "node", _RUNS),
        gpus=fetch_by(database, "node", _GPUS),
    )
