"""The page: one HTML file that needs no network."""

import base64
import gzip
import json
from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from importlib import resources

import jinja2
from markupsafe import Markup

from ...storage.store import Store
from ..query.database import Row, blaming_files, keep_in_memory, open_database
from .findings import findings_of
from .heat import heat_map
from .hours import hours_and_failures
from .jobs import jobs_of
from .markup import anchor, environment_for
from .models import models_of
from .namesakes import name_nodes
from .nodes import nodes_of
from .overview import overview_of
from .rows import Subjects, fetch, fit_to_show
from .runs import runs_of
from .selection import select_contents

_PLAIN_BYTES = 1_500_000  # of views that need no script; the others are compressed
_STYLES = ("theme.css", "layout.css", "tables.css", "charts.css", "print.css")
_SCRIPTS = ("plot.js", "charts.js", "lists.js", "heat.js", "models.js", "views.js")
# Read once, since many queries use them. The views follow the tables, once those have the nodes' full names.
_REUSED_TABLES = (
    *("runs", "run_metrics", "node_health", "model_bytes", "source_runs", "findings", "finding_runs", "symptoms"),
    *("hangs", "job_outcomes", "benchmark_results"),
)
_REUSED_VIEWS = ("stragglers", "latest_regressions", "noisiest_allreduces", "ingestion_problems")


def render_page(store: Store, since: date | None, until: date | None) -> str:
    now = datetime.now(UTC)
    # A later date cannot be right, and would stretch every chart.
    tomorrow = now.date() + timedelta(1)
    last = min(until or tomorrow, tomorrow)
    with blaming_files(store), open_database(store, since=since, until=last) as database:
        keep_in_memory(database, _REUSED_TABLES)
        name_nodes(database, _REUSED_TABLES)
        keep_in_memory(database, _REUSED_VIEWS)
        select_contents(database, since, last)
        findings = findings_of(database)
        subjects = {
            "finding": findings,
            "node": nodes_of(database, findings),
            "job": jobs_of(database, findings),
            "run": runs_of(database, findings),
            "model": models_of(database),
        }
        overview = overview_of(database) | hours_and_failures(database, since, last)
        heat = heat_map(database, since)
    environment = environment_for(subjects)
    plain_views, other_views = _split(_views(environment, subjects))
    return environment.get_template("page.html.j2").render(
        **overview,
        **_assets(),
        future=_dated_after(store, tomorrow),
        plain_views=plain_views,
        heat=heat,
        packed={"heat": _packed(heat), "views": _packed(other_views)},
        has_packed_views=bool(other_views),
        dataset=fit_to_show(str(store.location)),
        since=since,
        until=until,
        made_at=now,
    )


def _dated_after(store: Store, day: date) -> Row:
    with blaming_files(store), open_database(store, since=day + timedelta(1), needed=["reports"]) as database:
        query = "SELECT count(*) AS files, max(run_date) AS run_date, arg_max(uri, run_date) AS uri FROM reports"
        return fetch(database, query)[0]


def _views(environment: jinja2.Environment, subjects: Subjects) -> Iterator[tuple[str, str]]:
    """Each view's fragment and HTML. The open findings come first, each with its subject and its latest run."""
    first = [
        view
        for name, row in subjects["finding"].items()
        if row["is_open"]
        for view in (
            ("finding", name),
            ("node" if row["topic"] == "node" else "job", row["subject"]),
            ("run", row["latest_run_id"]),
        )
    ]
    for kind, name in dict.fromkeys([*first, *((kind, name) for kind, names in subjects.items() for name in names)]):
        if subject := subjects[kind].get(name):
            yield anchor(kind, name), environment.get_template(f"views/{kind}.html.j2").render({kind: subject})


def _split(views: Iterator[tuple[str, str]]) -> tuple[dict[str, Markup], dict[str, str]]:
    plain, packed, size = {}, {}, 0
    for fragment, html in views:
        if (size := size + len(html)) <= _PLAIN_BYTES:
            plain[fragment] = Markup(html)
        else:
            packed[fragment] = html
    return plain, packed


def _packed(value: object) -> str:
    return base64.b64encode(gzip.compress(json.dumps(value).encode(), 6)).decode()


def _assets() -> dict[str, Markup]:
    folder = resources.files(__package__) / "assets"
    files = {
        "plotly": [resources.files("plotly") / "package_data" / "plotly.min.js"],
        "script": [folder / name for name in _SCRIPTS],
        "style": [folder / name for name in _STYLES],
    }
    return {name: Markup("\n".join(file.read_text(encoding="utf-8") for file in some)) for name, some in files.items()}
