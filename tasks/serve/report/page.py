"""The report: one HTML file that needs no network."""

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
from .markup import anchor, environment_for
from .notes import OF_NOTES
from .overview import overview_of
from .rows import fetch, fit_to_show
from .selection import select_contents, tell_namesakes_apart
from .subjects import Subjects, subjects_of

_PLAIN_BYTES = 1_500_000  # of views that need no script; the others are compressed
_STYLES = ("theme.css", "layout.css", "tables.css", "charts.css")
_SCRIPTS = ("plot.js", "charts.js", "heat.js", "lists.js", "views.js")
# Read once, in this order, since many queries use them.
_REUSED = (
    *("runs", "node_health", "model_bytes", "source_runs", "findings", "finding_runs"),
    *("stragglers", "latest_regressions", "noisiest_allreduces", "ingestion_problems"),
)
_OTHERS = (
    *("reports", "run_reports", "run_metrics", "symptoms", "steps", "kernel_stats", "gpu_samples"),
    *("top_kernels", "source_freshness"),
)


def render_report(store: Store, since: date | None, until: date | None) -> str:
    now = datetime.now(UTC)
    # A later date cannot be right, and would stretch every chart.
    tomorrow = now.date() + timedelta(1)
    last, needed = min(until or tomorrow, tomorrow), (*_REUSED, *_OTHERS, *OF_NOTES)
    with blaming_files(store), open_database(store, since=since, until=last, needed=needed) as database:
        tell_namesakes_apart(database)
        keep_in_memory(database, _REUSED)
        select_contents(database, since, last)
        subjects = subjects_of(database)
        overview = overview_of(database, subjects)
    environment = environment_for(subjects)
    plain, packed = _split(_views(environment, subjects))
    return environment.get_template("report.html.j2").render(
        **overview,
        **_assets(),
        future=_dated_after(store, tomorrow),
        plain_views=plain,
        packed_views=packed and base64.b64encode(gzip.compress(json.dumps(packed).encode(), 6)).decode(),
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
    for kind, name in dict.fromkeys([*first, *((kind, name) for kind, own in subjects.items() for name in own)]):
        if name in subjects[kind]:
            yield anchor(kind, name), environment.get_template(f"{kind}.html.j2").render({kind: subjects[kind][name]})


def _split(views: Iterator[tuple[str, str]]) -> tuple[dict[str, Markup], dict[str, str]]:
    plain, packed, size = {}, {}, 0
    for fragment, html in views:
        if (size := size + len(html)) <= _PLAIN_BYTES:
            plain[fragment] = Markup(html)
        else:
            packed[fragment] = html
    return plain, packed


def _assets() -> dict[str, Markup]:
    own = resources.files(__package__) / "assets"
    files = {
        "plotly": [resources.files("plotly") / "package_data" / "plotly.min.js"],
        "script": [own / name for name in _SCRIPTS],
        "style": [own / name for name in _STYLES],
    }
    return {name: Markup("\n".join(file.read_text(encoding="utf-8") for file in some)) for name, some in files.items()}
