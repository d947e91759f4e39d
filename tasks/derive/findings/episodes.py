"""Opens and closes findings: a symptom lasts until it is cleared, and symptoms that overlap are one episode."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

from ...groups import grouped
from .evidence import HEALTHY_RUNS_TO_CLOSE, Episode, Pass, Symptom, end_of

_NEVER = datetime.max.replace(tzinfo=UTC)


def cleared_after(passes: Iterable[Pass]) -> datetime | None:
    """The end of the day on which enough healthy runs are reached. The passes are in order."""
    healthy = 0
    for passed in passes:
        healthy += passed.run_count
        if healthy >= HEALTHY_RUNS_TO_CLOSE:
            return end_of(passed.day)
    return None


def in_order(symptoms: Iterable[Symptom]) -> list[Symptom]:
    return sorted(
        symptoms,
        key=lambda s: (s.position, s.lost_share or 0, s.run_id or "", s.check_name, s.rank or 0, s.gpu or ""),
    )


def episodes_of(symptoms: Iterable[Symptom]) -> Iterator[Episode]:
    """Of one subject's symptoms, each with its `cleared_at`."""
    current: list[Symptom] = []
    lasts_until = _NEVER
    for symptom in in_order(symptoms):
        if current and lasts_until < symptom.moment:
            yield Episode(current, is_open=False)
            current = []
        end = symptom.cleared_at or _NEVER
        lasts_until = max(lasts_until, end) if current else end
        current.append(symptom)
    if current:
        yield Episode(current, is_open=lasts_until == _NEVER)


def still_standing(episode: Episode) -> Episode:
    """An open episode without the faults that have been cleared, so that they neither confirm it nor are named."""
    if not episode.is_open:
        return episode
    faults = grouped(episode.symptoms, lambda symptom: (symptom.kind, symptom.check_name, symptom.tested))
    latest = (list(episodes_of(fault))[-1] for fault in faults)
    return Episode(in_order(symptom for fault in latest if fault.is_open for symptom in fault.symptoms))
