"""The report: one HTML file that needs no network."""

from datetime import UTC, date, datetime, timedelta
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

from ...derive.findings.sources import SILENT_DAYS
from ...display import byte_size, counted, duration, percent, shortened
from ...storage.store import Store
from ..query.database import blaming_files, keep_in_memory, open_database, rows_of
from ..query.views import VIEWS
from . import wording
from .charts import chart_figures
from .findings import NEEDED, by_importance, fleet_findings, ingestion_findings

_TABLE_ROWS = 10
_LONGEST_TEXT = 600
_LISTS = {
    "worst_nodes": "FROM worst_nodes WHERE assessment <> 'unbalanced_job'",
    "regressions": "FROM latest_regressions",
    "allreduces": "FROM noisiest_allreduces WHERE within_cv IS NOT NULL "
    "QUALIFY row_number() OVER (PARTITION BY job ORDER BY within_cv DESC, run_id) = 1 ORDER BY within_cv DESC, run_id",
    "kernels": "FROM top_kernels",
    "sources": "FROM source_freshness",
    "problems": "FROM ingestion_problems WHERE status <> 'source_failed'",
}
_TOTALS = """
SELECT count(*) AS reports, min(run_date) AS first_date, max(run_date) AS last_date,
    count(*) FILTER (status IN ('failed', 'partial')) AS damaged_reports,
    (SELECT count(job) FROM runs) AS runs,
    (SELECT count(DISTINCT job) FROM runs) AS jobs,
    (SELECT count(DISTINCT node) FROM node_health) AS nodes,
    (SELECT count(*) FROM worst_nodes WHERE is_current AND is_suspect) AS suspect_nodes,
    (SELECT count(DISTINCT job) FROM latest_regressions WHERE is_open) AS regressed_jobs,
    (SELECT count(*) FROM model_bytes WHERE layer_count > 0) AS models
FROM reports
"""


def render_report(store: Store, since: date | None, until: date | None) -> str:
    # A date in the future cannot be right, and would stretch every chart.
    contents = _contents(store, since, until or datetime.now(UTC).date() + timedelta(1))
    own = resources.files(__package__)
    plotly = resources.files("plotly") / "package_data" / "plotly.min.js"
    assets = {"plotly": plotly, "script": own / "report.js", "style": own / "report.css"}
    return _template().render(
        **_fit_to_show({**contents, "dataset": str(store.location), "since": since, "until": until}),
        **{name: Markup(file.read_text(encoding="utf-8")) for name, file in assets.items()},
        made_at=datetime.now(UTC),
    )


def _contents(store: Store, since: date | None, until: date | None) -> dict[str, Any]:
    with blaming_files(store), open_database(store, since=since, until=until, needed=(*VIEWS, *NEEDED)) as database:
        keep_in_memory(database, ("node_health", "source_runs"))
        found = by_importance([*fleet_findings(database), *ingestion_findings(database)])
        return {
            "totals": rows_of(database, _TOTALS)[0],
            "findings": [vars(finding) for finding in found],
            "figures": chart_figures(database),
            **{name: rows_of(database, f"{query} LIMIT {_TABLE_ROWS + 1}") for name, query in _LISTS.items()},
        }


def _fit_to_show(value: Any) -> Any:
    """`value` with dates as text, control characters as escapes, and no name long enough to swell the page."""
    if isinstance(value, dict):
        return {name: _fit_to_show(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_fit_to_show(item) for item in value]
    if isinstance(value, date):
        return f"{value:%Y-%m-%d %H:%M}" if isinstance(value, datetime) else value.isoformat()
    if isinstance(value, str):
        return shortened(value, _LONGEST_TEXT)
    return value.decode() if isinstance(value, bytes) else value


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    formats = {"duration": duration, "bytes": byte_size, "percent": percent, "number": "{:,}".format}
    for name, show in formats.items():
        environment.filters[name] = lambda value, show=show: "–" if value is None else show(value)
    environment.filters.update(
        counted=counted, short=shortened, metric_name=wording.metric_name, metric_value=wording.metric_value
    )
    environment.globals.update(ASSESSMENTS=wording.ASSESSMENTS, TABLE_ROWS=_TABLE_ROWS, SILENT_DAYS=SILENT_DAYS)
    return environment.get_template("report.html.j2")
