"""The node-by-day heat map. What counts against a node is the table `findings`' to say."""

import base64
from datetime import timedelta

import numpy as np
from duckdb import DuckDBPyConnection as Database

from ..query.database import Row, rows_of
from .markup import anchor
from .rows import MAX_DAYS, fetch

_MAX_CELLS = 500_000

# A cell's state is its place in `NODE_STATES` of heat.js; 0 is a day with no report.
_CELLS = """
WITH blamed AS (
    SELECT subject AS node, evidence_date AS run_date, bool_or(severity = 'act') AS is_confirmed
    FROM finding_runs JOIN period_findings USING (finding_id) WHERE topic = 'node' GROUP BY ALL
), excused AS (
    SELECT node, run_date, bool_and(follows_job) AS follows_job FROM stragglers GROUP BY ALL
)
SELECT place - 1 AS row, run_date - $first::DATE AS day,
    CASE
        WHEN is_confirmed THEN 5
        WHEN NOT is_confirmed THEN 4
        WHEN follows_job THEN 3
        WHEN straggler_runs > 0 THEN 1
        WHEN judged_runs > 0 OR busbw_ratio IS NOT NULL THEN 2
        ELSE 1
    END AS state,
    -- In percent, plus 1; 0 is unknown.
    if(worst_late_share IS NULL, 0, 1 + least(greatest(round(100 * worst_late_share), 0), 254)) AS late,
    if(busbw_ratio IS NULL, 0, 1 + least(round(100 * busbw_ratio), 254)) AS bandwidth
FROM node_health FULL JOIN blamed USING (node, run_date) LEFT JOIN excused USING (node, run_date)
JOIN (SELECT node, place FROM page_nodes) USING (node)
WHERE run_date BETWEEN $first AND $last AND place <= $nodes
"""

_SPAN = f"""
SELECT min(run_date) AS first, max(run_date) AS last
FROM (SELECT DISTINCT run_date FROM reports QUALIFY run_date > max(run_date) OVER () - {MAX_DAYS})
"""


def heat_map(database: Database) -> Row | None:
    """Each layer is a node-by-day matrix of bytes, in Base64. A day with no data has its column too."""
    (span,) = rows_of(database, _SPAN)
    nodes = [row["node"] for row in fetch(database, "SELECT node FROM page_nodes ORDER BY place")]
    if not nodes or not span["first"]:
        return None
    days = [str(span["first"] + timedelta(day)) for day in range((span["last"] - span["first"]).days + 1)]
    nodes = nodes[: _MAX_CELLS // len(days)]
    cells = database.execute(_CELLS, {**span, "nodes": len(nodes)}).fetchnumpy()
    layers = {}
    for name in ("state", "late", "bandwidth"):
        matrix = np.zeros((len(nodes), len(days)), np.uint8)
        matrix[cells["row"], cells["day"]] = cells[name]
        layers[name] = base64.b64encode(matrix.tobytes()).decode()
    return {"nodes": nodes, "anchors": [anchor("node", node) for node in nodes], "days": days, **layers}
