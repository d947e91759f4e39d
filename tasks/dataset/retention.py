"""Decides which dates have expired. A mistyped setting or a wrong clock must not empty the dataset."""

import shlex
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

from ..display import counted
from .commit import Dataset

_MOST_DAYS_OVERDUE = 7  # so that a weekly schedule, or a few missed nights, need no one's help
_ALWAYS_ALLOWED_DATES = 2  # however small the dataset is: a night, and one that was missed


class Retention(NamedTuple):
    expired_until: date | None = None  # the last date to forget
    days: Sequence[str] = ()  # those of the dataset that are past retention, in order
    refusal: str | None = None  # why they stay nevertheless


def retention_for(dataset: Dataset, days_kept: int | None) -> Retention:
    """Judges the dates that the dataset holds before a run, so an old file that has just arrived raises no doubt."""
    if days_kept is None:
        return Retention()
    today = datetime.now(UTC).date()
    last = today - timedelta(days_kept + 1)
    held = sorted(day for day, objects in dataset.manifest.days.items() if objects.has_reports)
    expired = [day for day in held if day <= str(last)]
    is_long_overdue = bool(expired) and expired[0] < str(last - timedelta(_MOST_DAYS_OVERDUE))
    is_most = len(expired) > max(_ALWAYS_ALLOWED_DATES, len(held) / 2)
    if not (is_long_overdue or is_most):
        return Retention(last, expired)
    refusal = (
        f"retention.days = {days_kept} would remove {len(expired):,} of the dataset's {counted(len(held), 'date')}, "
        f"from {expired[0]} on, which is more than a night's worth, so nothing was removed. If the setting and today's "
        f"date ({today}) are right, run: fleetprof forget {shlex.quote(str(dataset.store.location))} --until {last}"
    )
    return Retention(None, expired, refusal)
