"""The figures that the page's charts draw. Every query is capped, so that the page stays small with any fleet."""

import base64
from operator import itemgetter
from typing import Any

import numpy as np
from duckdb import DuckDBPyConnection as Database

from ...derive.symptoms import SLOW_BANDWIDTH
from ..query.database import Row, rows_of
from ..query.views import CURRENT_DAYS

MAX_DAYS = 400
MAX_CELLS = 500_000
MAX_RANKS = 32
MAX_LAYERS = 10_000
MAX_MODELS = 200
_CARDS = 6
_LINES = 8

# A cell's state is its place in `NODE_STATES` of report.js; 0 is a day with no report.
_CELLS = f"""
WITH own AS (SELECT node, run_date, count(DISTINCT job) AS jobs FROM stragglers WHERE NOT follows_job GROUP BY ALL)
SELECT row, day,
    CASE
        WHEN jobs > 1 OR (jobs = 1 AND busbw_ratio <= {SLOW_BANDWIDTH}) THEN 6
        WHEN jobs = 1 THEN 5
        WHEN busbw_ratio <= {SLOW_BANDWIDTH} OR failed_benchmark_runs > 0 THEN 4
        WHEN straggler_runs > 0 THEN 3
        WHEN judged_runs > 0 OR busbw_ratio IS NOT NULL THEN 2
        ELSE 1
    END AS state,
    -- In percent, plus 1; 0 is unknown.
    if(worst_late_share IS NULL, 0, 1 + least(greatest(round(100 * worst_late_share), 0), 254)) AS late,
    if(busbw_ratio IS NULL, 0, 1 + least(round(100 * busbw_ratio), 254)) AS bandwidth
FROM node_health LEFT JOIN own USING (node, run_date)
JOIN (SELECT unnest($nodes::VARCHAR[]) AS node, generate_subscripts($nodes::VARCHAR[], 1) - 1 AS row) USING (node)
JOIN (SELECT unnest($days::DATE[]) AS run_date, generate_subscripts($days::DATE[], 1) - 1 AS day) USING (run_date)
"""

_NODES = """
SELECT node FROM (SELECT node, sum(judged_runs) + count(busbw_ratio) AS judged FROM node_health GROUP BY node)
LEFT JOIN (
    SELECT node, row_number() OVER () AS place FROM worst_nodes WHERE assessment <> 'unbalanced_job'
) USING (node)
LEFT JOIN (SELECT node, count(*) AS named FROM stragglers WHERE NOT follows_job GROUP BY node) USING (node)
ORDER BY place, named DESC, judged = 0, regexp_replace(node, '\\d+', '', 'g'), length(node), node LIMIT $count
"""

# The worst recent run of each job, so that one sick job does not fill every card.
_WORST_RUNS = f"""
WITH scored AS (
    SELECT run_id, run_date, job, max(late_share) AS late_share,
        bool_or(is_straggler) OR if(count(is_straggler) < count(*), NULL, false) AS has_straggler,
        count(*) AS rank_count, max(method) AS method,
        first(struct_pack(rank, rank_skew.node, evidence) ORDER BY is_straggler DESC, late_share DESC, rank) AS latest
    FROM (SELECT * EXCLUDE job FROM rank_skew) AS rank_skew JOIN runs USING (run_id, run_date)
    WHERE compute_ns IS NOT NULL AND peer_count > 0
    GROUP BY run_id, run_date, job
), of_jobs AS (
    SELECT *, run_date > (SELECT max(run_date) FROM scored) - {CURRENT_DAYS} AS is_recent FROM scored
    QUALIFY 1 = row_number() OVER (
        PARTITION BY job ORDER BY has_straggler DESC, is_recent DESC, late_share DESC, run_id
    )
)
FROM of_jobs ORDER BY has_straggler DESC, is_recent DESC, late_share DESC, run_id LIMIT {_CARDS}
"""

_RANKS = f"""
FROM (
    SELECT rank, node, is_straggler, compute_ns, comm_ns, wait_ns FROM rank_skew
    WHERE run_id = $run_id AND run_date = $run_date AND compute_ns IS NOT NULL
    ORDER BY is_straggler AND row_number() OVER (ORDER BY late_share DESC, rank) <= {MAX_RANKS // 2} DESC, hash(rank)
    LIMIT {MAX_RANKS}
) ORDER BY rank
"""

_REGRESSED = f"""
FROM latest_regressions
ORDER BY is_open DESC, row_number() OVER (PARTITION BY job ORDER BY is_open DESC, metric <> 'step_ns',
    metric = 'allreduce_within_cv', abs(change) DESC, series, metric, subject), run_date DESC, abs(change) DESC,
    series, metric, subject
LIMIT {_CARDS}
"""

_TRACKS = f"""
WITH shown AS (
    SELECT series, metric, subject, baseline FROM ({_REGRESSED})
), points AS (
    SELECT run_date, value, false AS is_flagged, series, metric, subject FROM run_metrics
    UNION ALL SELECT run_date, value, true, series, metric, subject FROM regressions
)
SELECT shown.series, shown.metric, shown.subject, run_date, median(value) FILTER (NOT is_flagged) AS value,
    first(value ORDER BY abs(value - baseline) DESC) FILTER (is_flagged) AS flagged
FROM points JOIN shown
    ON points.series = shown.series AND points.metric = shown.metric
    AND points.subject IS NOT DISTINCT FROM shown.subject
GROUP BY 1, 2, 3, 4
QUALIFY row_number() OVER (PARTITION BY shown.series, shown.metric, shown.subject ORDER BY run_date DESC) <= {MAX_DAYS}
ORDER BY run_date
"""

_ALLREDUCES = f"""
WITH days AS (
    SELECT job, run_date, median(within_cv) AS within_cv, median(mean_ns) AS mean_ns,
        bool_or(is_estimated) AS is_estimated, bool_or(note IS NOT NULL) AS has_outlier
    FROM noisiest_allreduces WHERE within_cv IS NOT NULL GROUP BY job, run_date
    QUALIFY row_number() OVER (PARTITION BY job ORDER BY run_date DESC) <= {MAX_DAYS}
)
SELECT job, list(COLUMNS(* EXCLUDE job) ORDER BY run_date) FROM days GROUP BY job
ORDER BY quantile_cont(days.within_cv, 0.9) DESC, job LIMIT {_LINES}
"""

_MODELS = f"""
WITH layers AS (
    SELECT model, variant,
        list(COLUMNS('tower|layer_index|(attention|mlp|norm|other)_bytes') ORDER BY tower, layer_index)
    FROM layer_bytes GROUP BY model, variant
)
SELECT layers.*, dtype, total_bytes, embedding_bytes, output_bytes, layer_count, tower_count, is_shard, missing
FROM model_bytes JOIN layers USING (model, variant)
QUALIFY sum(layer_count) OVER (ORDER BY total_bytes DESC, model, variant) <= {MAX_LAYERS}
ORDER BY total_bytes DESC, model, variant LIMIT {MAX_MODELS}
"""

_FILES = f"""
SELECT run_date, status, count(*) AS files FROM reports GROUP BY run_date, status
QUALIFY dense_rank() OVER (ORDER BY run_date DESC) <= {MAX_DAYS} ORDER BY run_date, status
"""


def chart_figures(database: Database) -> dict[str, Any]:
    runs, regressed = rows_of(database, _WORST_RUNS), rows_of(database, _REGRESSED)
    for run in runs:
        run["ranks"] = rows_of(database, _RANKS, run_id=run["run_id"], run_date=run["run_date"])
    track_of, days = itemgetter("series", "metric", "subject"), rows_of(database, _TRACKS)
    for row in regressed:
        own = [day for day in days if track_of(day) == track_of(row)]
        row["days"] = [{name: day[name] for name in ("run_date", "value", "flagged")} for day in own]
    return {
        "heat": _heat_map(database),
        "runs": runs,
        "regressions": regressed,
        "allreduces": rows_of(database, _ALLREDUCES),
        "models": rows_of(database, _MODELS),
        "files": rows_of(database, _FILES),
    }


def _heat_map(database: Database) -> Row | None:
    """Each layer is a node-by-day matrix of bytes, in Base64."""
    latest = rows_of(database, f"SELECT DISTINCT run_date FROM node_health ORDER BY 1 DESC LIMIT {MAX_DAYS}")
    if not (days := sorted(row["run_date"] for row in latest)):
        return None
    nodes = [row["node"] for row in rows_of(database, _NODES, count=min(MAX_CELLS // len(days), 10_000))]
    cells = database.execute(_CELLS, {"nodes": nodes, "days": days}).fetchnumpy()
    layers = {}
    for name in ("state", "late", "bandwidth"):
        matrix = np.zeros((len(nodes), len(days)), np.uint8)
        matrix[cells["row"], cells["day"]] = cells[name]
        layers[name] = base64.b64encode(matrix.tobytes())
    return {"nodes": nodes, "days": days, **layers}
