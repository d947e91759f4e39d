"""Rendered pages, and ways to read them without a browser."""

import functools
import html
import re
from datetime import date

from fleetprof.tasks.serve.page.render import render_page

from .fleets import dataset_of, example_dataset
from .pipeline import store_of


@functools.cache
def example_page():
    return render_page(store_of(example_dataset()), None, None)


def page_of(folder, **tables):
    """Of these rows. Each run gets a file, since a dataset with none has nothing to show."""
    tables.setdefault("reports", [{"run_date": run["run_date"], "status": "ok"} for run in tables.get("runs", [])])
    return render_page(dataset_of(folder, **tables), None, None)


def on(day, **columns):
    """A row of a day in January 2026."""
    return {"run_date": f"2026-01-{day:02}", **columns}


def finding(name, first, last, is_open=False, **more):
    dates = {"first_date": date(2026, 1, first), "last_date": date(2026, 1, last), "period": "all"}
    about = {"kind": "slow_node", "topic": "node", "severity": "act", "should_drain": is_open}
    named = {"finding_id": name, "subject": name, "headline": f"About {name}.", "is_open": is_open}
    return named | dates | about | more


def job_finding(name, kind, first, last, is_open=True, **more):
    return finding(name, first, last, is_open, kind=kind, topic=kind, job=name, should_drain=False) | more


def evidence(finding_id, run_id, day, **more):
    return {"period": "all", "finding_id": finding_id, "run_id": run_id, "evidence_date": date(2026, 1, day), **more}


def part(page, start, end):
    assert start in page
    return page.partition(start)[2].partition(end)[0]


def section(page, name):
    return part(page, f'<section id="{name}">', "</section>")


def view(page, fragment):
    return part(page, f'id="{fragment}">', "</article>")


def text(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", re.sub(r"<(t[dhr]|d[dt]|div)\b", r" <\1", markup))).split())


def rows(markup, label):
    """The text of each row of the table with this label, below its headings."""
    return [text(row) for row in part(markup, f'aria-label="{label}"', "</table>").split("<tr>")[2:]]


def chart(markup, title):
    """By label, the chart's values."""
    lines = part(part(markup, f"<figcaption>{title}", "</figure>"), "<tbody>", "</tbody>").split("<tr>")[1:]
    return {
        part(line, "<th>", "</th>"): [float(value) if value else None for value in re.findall('data-v="(.*?)"', line)]
        for line in lines
    }
