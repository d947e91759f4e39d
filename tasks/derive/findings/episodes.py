"""Joins a subject's symptoms into episodes: one lasts until three healthy runs follow it, or someone resolves it."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from itertools import accumulate, groupby, pairwise
from typing import Any

HEALTHY_RUNS_TO_CLOSE = 3
# A node that works as it should again has got over these too, though nothing repeats their own check.
_ALSO_CLEARED_BY = {"xid": ("straggler", "snapshot", "benchmark"), "culprit": ("straggler",)}

Row = Mapping[str, Any]


@dataclass(frozen=True)
class Symptom:
    run_date: date
    run_id: str
    subject: str
    check_name: str
    job: str | None = None
    node: str | None = None
    rank: int | None = None
    gpu: str | None = None
    detail: str | None = None
    lost_share: float | None = None
    is_shared: bool | None = None
    metric: str | None = None
    metric_subject: str | None = None
    baseline: float | None = None


class Passes:
    """How many runs of each subject passed each check, by date."""

    def __init__(self, rows: Iterable[tuple[str, str, date, int]]) -> None:
        counts: dict[tuple[str, str], list[tuple[date, int]]] = defaultdict(list)
        for subject, check, day, count in sorted(rows):
            counts[subject, check].append((day, count))
        self._days = {key: [day for day, _ in own] for key, own in counts.items()}
        self._totals = {key: [0, *accumulate(count for _, count in own)] for key, own in counts.items()}

    def between(self, subject: str, checks: Iterable[str], after: date, before: date = date.max) -> int:
        """Both dates are left out: the order of one date's runs is not known."""
        total = 0
        for key in ((subject, check) for check in checks if (subject, check) in self._days):
            days, totals = self._days[key], self._totals[key]
            total += max(0, totals[bisect_left(days, before)] - totals[bisect_right(days, after)])
        return total

    def rows(self, subject: str, check: str) -> list[tuple[str, str, date, int]]:
        days, totals = self._days.get((subject, check), []), self._totals.get((subject, check), [])
        return [
            (subject, check, day, after - before) for day, (before, after) in zip(days, pairwise(totals), strict=True)
        ]

    def latest(self, subject: str, checks: Iterable[str]) -> date:
        return max((self._days.get((subject, check), [date.min])[-1] for check in checks), default=date.min)


@dataclass
class Episode:
    symptoms: list[Symptom] = field(default_factory=list)  # by date
    checks: set[str] = field(default_factory=set)
    is_open: bool = True
    resolution: Row | None = None

    @property
    def first(self) -> Symptom:
        return self.symptoms[0]

    @property
    def last(self) -> Symptom:
        return self.symptoms[-1]

    @property
    def clearing_checks(self) -> set[str]:
        return self.checks.union(*(_ALSO_CLEARED_BY.get(check, ()) for check in self.checks))

    def of(self, *checks: str) -> list[Symptom]:
        return [symptom for symptom in self.symptoms if symptom.check_name in checks]


def episodes_of(symptoms: Iterable[Symptom], passes: Passes, resolutions: Sequence[Row] = ()) -> Iterator[Episode]:
    """Of one subject."""
    in_order = sorted(
        symptoms,
        key=lambda own: (own.run_date, own.lost_share or 0, own.run_id, own.check_name, own.rank or 0, own.gpu or ""),
    )
    by_date = [list(own) for _, own in groupby(in_order, lambda symptom: symptom.run_date)]
    episode = Episode()
    for own, following in zip(by_date, [*(own[0].run_date for own in by_date[1:]), date.max], strict=False):
        episode.symptoms += own
        episode.checks.update(symptom.check_name for symptom in own)
        day = own[0].run_date
        episode.resolution = next((row for row in resolutions if day <= row["last_date"] < following), None)
        healthy = passes.between(own[0].subject, episode.clearing_checks, day, following)
        episode.is_open = healthy < HEALTHY_RUNS_TO_CLOSE and not episode.resolution
        if not episode.is_open or following == date.max:
            yield episode
            episode = Episode()
