"""What the first view shows of the whole fleet, beside its subjects."""

from itertools import islice
from typing import Any

from duckdb import DuckDBPyConnection as Database

from ..query.database import Row
from . import charts
from .heat import heat_map
from .notes import fleet_notes
from .rows import MAX_DAYS, MAX_ROWS, fetch, fetch_by, fit_to_show
from .subjects import Subjects

_MODEL_CARDS = 6
_LINES = 8
_KERNELS = 200

_UNREAD = "FROM ingestion_problems WHERE status <> 'source_failed'"
_LISTS = {
    "flags": "FROM latest_regressions",
    "allreduces": "FROM noisiest_allreduces WHERE within_cv IS NOT NULL "
    "QUALIFY row_number() OVER (PARTITION BY job ORDER BY within_cv DESC, run_id) = 1 ORDER BY within_cv DESC, run_id",
    "kernels": f"FROM (SELECT *, count(*) OVER () AS kernel_count FROM top_kernels "
    f"ORDER BY total_ns DESC, kernel LIMIT {_KERNELS})",
    "sources": "FROM source_freshness",
    "problems": _UNREAD,
    "unread": f"SELECT status, count(*) AS files {_UNREAD} GROUP BY status ORDER BY files DESC, status",
    "worst_runs": "FROM page_worst_runs",
}

_TOTALS = f"""
SELECT count(*) AS reports, min(run_date) AS first_date, max(run_date) AS last_date,
    (SELECT count(*) {_UNREAD}) AS unread,
    (SELECT count(job) FROM runs) AS runs,
    (SELECT count(DISTINCT job) FROM runs) AS jobs,
    (SELECT count(DISTINCT node) FROM (SELECT node FROM node_health UNION SELECT node FROM page_nodes)) AS nodes,
    (SELECT count(*) FROM period_findings) AS findings,
    (SELECT count(*) FROM period_findings WHERE is_open) AS open_findings,
    (SELECT count(DISTINCT subject) FROM period_findings WHERE should_drain) AS nodes_to_drain,
    (SELECT count(DISTINCT subject) FROM period_findings WHERE is_open AND kind = 'regression') AS regressed_jobs,
    (SELECT count(*) FROM latest_regressions) AS flags,
    (SELECT count(*) FROM model_bytes WHERE layer_count > 0) AS models
FROM reports
"""

_ALLREDUCE_DAYS = f"""
WITH days AS (
    SELECT job, run_date, median(within_cv) AS within_cv, median(mean_ns) AS mean_ns,
        bool_or(is_estimated) AS is_estimated, bool_or(note IS NOT NULL) AS has_outlier
    FROM noisiest_allreduces WHERE within_cv IS NOT NULL GROUP BY job, run_date
    QUALIFY row_number() OVER (PARTITION BY job ORDER BY run_date DESC) <= {MAX_DAYS}
), noisiest AS (
    SELECT job, quantile_cont(within_cv, 0.9) AS noise FROM days GROUP BY job ORDER BY noise DESC, job LIMIT {_LINES}
)
FROM days JOIN noisiest USING (job) ORDER BY noise DESC, job, run_date
"""

_FILES = f"""
SELECT run_date, status, count(*) AS files FROM reports GROUP BY run_date, status
QUALIFY run_date > max(run_date) OVER () - {MAX_DAYS}
"""


def overview_of(database: Database, subjects: Subjects) -> dict[str, Any]:
    jobs = fetch_by(database, "job", _ALLREDUCE_DAYS)
    return {
        "totals": fetch(database, _TOTALS)[0],
        "notes": [{name: fit_to_show(text) for name, text in vars(note).items()} for note in fleet_notes(database)],
        "heat": heat_map(database),
        "jitter_chart": charts.allreduce_chart("Jitter", "within_cv", jobs),
        "allreduce_chart": charts.allreduce_chart("Mean time, waiting included", "mean_ns", jobs),
        "file_chart": charts.file_chart(fetch(database, _FILES)),
        "model_cards": _on_one_scale(list(islice(subjects["model"].values(), _MODEL_CARDS))),
        **{name: fetch(database, f"{query} LIMIT {MAX_ROWS}") for name, query in _LISTS.items()},
    }


def _on_one_scale(models: list[Row]) -> list[Row]:
    layers = (layer for model in models for layer in model["layers"])
    top = max((sum(size or 0 for name, size in row.items() if name.endswith("_bytes")) for row in layers), default=0)
    return [model | {"chart": charts.layer_chart(model["layers"], top)} for model in models]
