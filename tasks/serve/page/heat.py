"""The node-by-day heat map, from the table `node_days`."""

import base64
from datetime import date, timedelta

import numpy as np
from duckdb import DuckDBPyConnection as Database

from ..query.database import Row, rows_of
from .markup import anchor
from .rows import MAX_DAYS, fetch
from .selection import NAMED
from .wording import in_words

_MAX_CELLS = 500_000
_MAX_LINKS = 30_000  # Any other cell leads to its node.

_DAYS = f"""
SELECT DISTINCT day FROM node_days WHERE day BETWEEN $since AND current_date + 1 ORDER BY day DESC LIMIT {MAX_DAYS}
"""

_CELL = "(place - 1) * len($days) + position"
_IN_MAP = """
JOIN (SELECT node, place FROM page_nodes WHERE place <= $nodes) USING (node)
JOIN (SELECT unnest($days) AS day, generate_subscripts($days, 1) - 1 AS position) USING (day)
"""

_CELLS = f"""
SELECT {_CELL} AS cell, state,
    -- In percent, plus 1; 0 is unknown.
    if(worst_late_share IS NULL, 0, 1 + least(greatest(round(100 * worst_late_share), 0), 254)) AS late,
    if(busbw_ratio IS NULL, 0, 1 + least(round(100 * busbw_ratio), 254)) AS bandwidth
FROM (SELECT node, day, max(state) AS state FROM node_days GROUP BY ALL)
LEFT JOIN (SELECT *, run_date AS day FROM node_health) USING (node, day) {_IN_MAP}
"""

# A cell leads to the run that gave it its colour, or where the page has no view of that run, to its finding.
_LINKS = f"""
WITH leads AS (
    SELECT node_days.node, day, state, kind, finding_id, page_runs.run_id
    FROM node_days LEFT JOIN page_runs USING (run_id) LEFT JOIN page_findings USING (finding_id)
    WHERE page_runs.run_id IS NOT NULL OR kind IS NOT NULL
)
SELECT {_CELL} AS cell, kind, finding_id, run_id FROM leads {_IN_MAP}
QUALIFY row_number() OVER (PARTITION BY cell ORDER BY state DESC, run_id, finding_id) = 1
ORDER BY state < {NAMED}, day DESC, cell LIMIT {_MAX_LINKS}
"""


def heat_map(database: Database, since: date | None) -> Row | None:
    """Each layer is a node-by-day matrix of bytes, in Base64. A day with no data has a column, if all days fit."""
    days = sorted(row["day"] for row in rows_of(database, _DAYS, since=since or date.min))
    if not days:
        return None
    span = (days[-1] - days[0]).days + 1
    if span <= MAX_DAYS:
        days = [days[0] + timedelta(day) for day in range(span)]
    query = f"SELECT node FROM page_nodes ORDER BY place LIMIT {_MAX_CELLS // len(days)}"
    nodes = [row["node"] for row in fetch(database, query)]
    cells = database.execute(_CELLS, {"days": days, "nodes": len(nodes)}).fetchnumpy()
    layers = {}
    for name in ("state", "late", "bandwidth"):
        matrix = np.zeros(len(nodes) * len(days), np.uint8)
        matrix[cells["cell"]] = cells[name]
        layers[name] = base64.b64encode(matrix.tobytes()).decode()
    return {
        "nodes": nodes,
        "anchors": [anchor("node", node) for node in nodes],
        "days": list(map(str, days)),
        "has_gaps": len(days) < span,
        **layers,
        **_links(rows_of(database, _LINKS, days=days, nodes=len(nodes))),
    }


def _links(cells: list[Row]) -> Row:
    """Many cells share a target, which is a fragment and the kind of finding behind it."""
    targets: dict[tuple[str, str], int] = {}
    links = {}
    for row in cells:
        fragment = anchor("run", row["run_id"]) if row["run_id"] else anchor("finding", row["finding_id"])
        links[row["cell"]] = targets.setdefault((fragment, in_words(row["kind"] or "")), len(targets))
    return {"targets": list(targets), "links": links}
