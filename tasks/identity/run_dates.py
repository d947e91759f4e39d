"""The entries that take an earlier date than they state, to stay with the rest of their run."""

from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime, timedelta

from ..groups import grouped
from .entries import Entry
from .labels import EXPLICIT
from .runs import runs_of

_NEAR_MIDNIGHT = timedelta(minutes=10)  # more than the ranks of one capture start apart


def midnight_near(entry: Entry) -> date | None:
    """The date that begins within minutes of the entry's capture."""
    origin = entry.labels["date"].origin
    if entry.naming is None or entry.is_log or origin in EXPLICIT:
        return None
    stated = [outline.about.captured_at.timestamp() for outline in entry.report.captures if outline.about.captured_at]
    seconds = (origin == "path" and entry.naming.time) or min(stated, default=entry.report.modified)
    moment = datetime.fromtimestamp(seconds, UTC)
    before, after = (moment - _NEAR_MIDNIGHT).date(), (moment + _NEAR_MIDNIGHT).date()
    return after if before != after and str(moment.date()) == entry.stated_date else None


def dates_across_midnight(near: Sequence[Entry]) -> list[tuple[Entry, str]]:
    """Of the entries near one midnight, each with the date on which its run began."""
    dates: dict[tuple[str, str], str] = {}
    if len({entry.stated_date for entry in near}) > 1:
        for run in runs_of(entry.replace(family="", duplicate_of=None) for entry in sorted(near, key=lambda e: e.uri)):
            first = min(entry.stated_date for entry in run.entries)
            dates |= {(entry.key, entry.stated_date): first for entry in run.entries if entry.stated_date != first}
    return [(entry, dates.get((entry.key, entry.stated_date), entry.stated_date)) for entry in near]


def dates_of_renderings(entries: Sequence[Entry]) -> Iterator[tuple[Entry, str]]:
    """A file that is dated by its modification time alone, and shows an earlier capture, takes that capture's date."""

    def is_guessed(entry: Entry) -> bool:
        return entry.labels["date"].origin == "mtime"

    single = (e for e in entries if len(e.report.captures) == 1 and not e.is_log and not e.outside_label("date"))
    for twins in grouped(single, lambda entry: entry.naming and entry.naming.twin):
        first = min(twins, key=lambda entry: (is_guessed(entry), entry.stated_date, entry.uri))
        for entry in filter(is_guessed, twins):
            totals, first_totals = entry.report.captures[0].totals, first.report.captures[0].totals
            agrees = entry is not first and totals and first_totals and totals.agrees_with(first_totals)
            if agrees and first.stated_date <= entry.stated_date:
                yield entry, first.run_date
            elif not midnight_near(entry):
                yield entry, entry.stated_date
