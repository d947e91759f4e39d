"""The templates' environment. Everything that it prints is escaped."""

import re
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

import jinja2
from markupsafe import Markup, escape

from ...display import byte_size, counted, duration, job_title, job_titles, listed, percent, shortened
from . import wording
from .rows import Subjects

_FORMATS: dict[str, Callable[..., str]] = {
    "duration": duration,
    "bytes": byte_size,
    "percent": percent,
    "lateness": lambda share: percent(max(share, 0)),
    "number": "{:,}".format,
    "change": lambda change: f"{'+' if change > 0 else ''}{percent(change)}",
    "gbps": lambda value: wording.metric_value(value, "_gbps"),
    "figure": wording.figure,
    "text": str,
    "words": wording.in_words,
    "metric_value": wording.metric_value,
}


class _Environment(jinja2.Environment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        """Rows are dictionaries, and Jinja would first fail to find each cell as an attribute."""
        return obj[attribute] if type(obj) is dict and attribute in obj else super().getattr(obj, attribute)


def environment_for(subjects: Subjects) -> jinja2.Environment:
    titles = job_titles(subjects["job"])

    def title_of(job: str) -> str:
        return titles.get(job) or job_title(job)

    def link(kind: str, name: str | None, text: object = None) -> Markup:
        """Plain text where the page has no such view."""
        shown = escape(text or (title_of(name) if name and kind == "job" else name) or "–")
        return Markup(f'<a href="#{anchor(kind, name)}">{shown}</a>') if name in subjects[kind] else shown

    environment = _Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update({name: _or_dash(show) for name, show in _FORMATS.items()})
    environment.filters.update(
        counted=counted,
        listed=listed,
        short=shortened,
        prose=prose,
        job_title=title_of,
        metric_name=wording.metric_name,
    )
    environment.globals.update(subjects=subjects, link=link, anchor=anchor, symptom_in_words=wording.symptom_in_words)
    return environment


def anchor(kind: str, name: str | None) -> str:
    """A view's fragment. It depends on nothing but the name, so a link still works in tomorrow's page."""
    return f"{kind}/{quote(name or '')}"


def prose(sentence: str | None) -> Markup:
    """Sentences are written for terminals too, with commands in backticks."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(sentence or ""))))


def _or_dash(show: Callable[..., str]) -> Callable[..., str]:
    def shown(value: Any, *arguments: Any) -> str:
        return "–" if value is None else show(value, *arguments)

    return shown
