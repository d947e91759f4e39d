"""What the first view shows of the whole fleet, beside its subjects."""

from typing import Any

from duckdb import DuckDBPyConnection as Database

from ..query.views import EVIDENCE_DAYS
from . import charts
from .allreduces import days_of, noisiest_jobs
from .jobs import FLAGS
from .notes import fleet_notes
from .rows import MAX_DAYS, MAX_ROWS, fetch, fit_to_show

_KERNELS = 200

_UNREAD = "FROM ingestion_problems WHERE status <> 'source_failed'"
_IS_BY_PRODUCT = "is_by_product AND status NOT IN ('ok', 'duplicate')"
_FILE_COUNTS = f"""
SELECT run_date, status, count(*) AS files, count(*) FILTER ({_IS_BY_PRODUCT}) AS by_products FROM reports GROUP BY ALL
"""

_LISTS = {
    "flags": FLAGS,
    "kernels": f"FROM (SELECT *, count(*) OVER () AS kernel_count FROM top_kernels "
    f"ORDER BY total_ns DESC, kernel LIMIT {_KERNELS})",
    "sources": "FROM source_freshness",
    "problems": _UNREAD,
    "by_products": f"SELECT uri, run_date FROM reports WHERE {_IS_BY_PRODUCT} ORDER BY run_date DESC, uri",
    "unread": f"SELECT status, count(*) AS files {_UNREAD} GROUP BY status ORDER BY files DESC, status",
    "worst_runs": "FROM page_worst_runs",
}

_TOTALS = f"""
SELECT coalesce(sum(files), 0)::BIGINT AS reports, min(run_date) AS first_date, max(run_date) AS last_date,
    (SELECT count(*) {_UNREAD}) AS unread,
    coalesce(sum(by_products), 0)::BIGINT AS by_products,
    (SELECT count(*) FROM source_freshness WHERE status <> 'ok') AS failed_sources,
    (SELECT sum(files_deferred)::BIGINT FROM (
        SELECT arg_max(files_deferred, started_at) AS files_deferred FROM source_runs GROUP BY source
    )) AS deferred,
    (SELECT count(job) FROM runs) AS runs,
    (SELECT count(DISTINCT job) FROM runs) AS jobs,
    (SELECT coalesce(max(node_count), 0) FROM page_nodes) AS nodes,
    (SELECT count(*) FROM period_findings) AS findings,
    (SELECT count(*) FROM period_findings WHERE is_open) AS open_findings,
    (SELECT count(DISTINCT subject) FROM period_findings WHERE should_drain) AS nodes_to_drain,
    (SELECT count(DISTINCT subject) FROM period_findings WHERE is_open AND kind = 'regression') AS regressed_jobs,
    (SELECT count(*) {FLAGS}) AS flags,
    (SELECT count(*) FROM model_bytes WHERE layer_count > 0) AS models
FROM file_counts
"""

# Every file is counted, however old: by month, where the days would not fit.
_FILES = f"""
WITH days AS (
    SELECT *, max(run_date) OVER () - min(run_date) OVER () >= {MAX_DAYS} AS is_monthly FROM file_counts
)
SELECT is_monthly, left(run_date::VARCHAR, if(is_monthly, 7, 10)) AS period, status, sum(files)::BIGINT AS files
FROM days GROUP BY ALL
"""


def overview_of(database: Database) -> dict[str, Any]:
    database.execute(f"CREATE TEMPORARY TABLE file_counts AS {_FILE_COUNTS}")
    noisiest = noisiest_jobs(database)
    days = days_of(database, noisiest[: charts.MAX_LINES])
    return {
        "totals": fetch(database, _TOTALS)[0],
        "notes": [{name: fit_to_show(text) for name, text in vars(note).items()} for note in fleet_notes(database)],
        "allreduces": noisiest,
        "evidence_days": EVIDENCE_DAYS,
        "allreduce_charts": [
            charts.allreduce_chart("Kernel time lost to variation", "lost_share", days),
            charts.allreduce_chart("Mean all-reduce, waiting included", "mean_ns", days),
        ],
        "file_chart": charts.file_chart(fetch(database, _FILES)),
        **{name: fetch(database, f"{query} LIMIT {MAX_ROWS}") for name, query in _LISTS.items()},
    }
