"""The reports that take an earlier date than their own, to stay with the rest of their run."""

import time
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime, timedelta

import msgspec

from .captures import grouped
from .labels import EXPLICIT
from .placed import Placed
from .runs import runs_of

_NEAR_MIDNIGHT = timedelta(minutes=10)
_FIRST_PLAUSIBLE = "2010-01-01"


def is_plausible(day: str) -> bool:
    """Tomorrow is, since paths are dated in any time zone."""
    return _FIRST_PLAUSIBLE <= day <= time.strftime("%Y-%m-%d", time.gmtime(time.time() + 86_400))


def midnight_near(placed: Placed) -> date | None:
    """The date that begins within minutes of the report's capture."""
    origin = placed.labels["date"].origin
    if placed.naming is None or placed.is_log or origin in EXPLICIT:
        return None
    stated = [outline.about.captured_at for outline in placed.report.captures if outline.about.captured_at]
    seconds = (origin == "path" and placed.naming.time) or (
        min(stated).timestamp() if stated else placed.report.modified
    )
    moment = datetime.fromtimestamp(seconds, UTC)
    before, after = (moment - _NEAR_MIDNIGHT).date(), (moment + _NEAR_MIDNIGHT).date()
    return after if before != after and str(moment.date()) == placed.own_date else None


def dates_across_midnight(near: Sequence[Placed]) -> Iterator[tuple[Placed, str]]:
    """Of the reports near one midnight, each with the date on which its run began."""
    unplaced = [msgspec.structs.replace(placed, family="", duplicate_of=None) for placed in near]
    dates: dict[tuple[str, str], str] = {}
    for run in runs_of(sorted(unplaced, key=lambda p: p.uri)) if len({p.own_date for p in near}) > 1 else ():
        own = {(rendering.placed.uri, rendering.placed.own_date) for rendering in run.renderings}
        if (first := min(day for _, day in own)) != max(day for _, day in own):
            dates |= dict.fromkeys(own, first)
    return ((placed, dates.get((placed.uri, placed.own_date), placed.own_date)) for placed in near)


def dates_of_renderings(reports: Sequence[Placed]) -> Iterator[tuple[Placed, str]]:
    """A file that is dated by its mtime alone, and shows an earlier capture, takes that capture's date."""

    def is_guessed(placed: Placed) -> bool:
        return placed.labels["date"].origin == "mtime"

    single = (p for p in reports if len(p.report.captures) == 1 and p.labels["date"].origin in ("content", "mtime"))
    for twins in grouped((p for p in single if not p.is_log), lambda placed: placed.naming and placed.naming.twin):
        first = min(twins, key=lambda placed: (is_guessed(placed), placed.own_date, placed.uri))
        for placed in filter(is_guessed, twins):
            own, other = placed.report.captures[0].totals, first.report.captures[0].totals
            if placed is not first and own and other and own.agrees_with(other) and first.own_date <= placed.own_date:
                yield placed, first.run_date
            elif not midnight_near(placed):
                yield placed, placed.own_date
