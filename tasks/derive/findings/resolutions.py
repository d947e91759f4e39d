"""Applies what is remembered of earlier findings: users' resolutions and snoozes, and the ids that they know."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

import pyarrow as pa

from .detector import NODE
from .episodes import episodes_of
from .evidence import Episode, Row, Symptom, end_of


class Subject(NamedTuple):
    topic: str
    cluster: str | None
    name: str


def by_present_subject(
    records: Iterable[Row], symptoms: Sequence[Symptom], run_reports: pa.Table, jobs: Mapping[str, Row]
) -> dict[Subject, list[Row]]:
    """Each record under the name that its subject has now. It names a report, whose run says what that is."""
    runs_of, in_run = defaultdict(list), defaultdict(list)
    for row in run_reports.select(["report_id", "run_id"]).to_pylist():
        runs_of[row["report_id"]].append(row["run_id"])
    for symptom in symptoms:
        in_run[symptom.run_id].append(symptom)
    found = defaultdict(list)
    for record in records:
        topic, runs = record["topic"], runs_of[record["report_id"]]
        if topic == NODE:
            about = (s for run in runs for s in in_run[run] if s.subject == s.node and s.rank == record["rank"])
            now = {Subject(topic, symptom.cluster, symptom.subject) for symptom in about}
        elif record["job"] == record["subject"]:
            now = {Subject(topic, jobs[run]["cluster"], jobs[run]["job"]) for run in runs if run in jobs}
        else:
            now = set()
        found[now.pop() if len(now) == 1 else Subject(topic, record["cluster"], record["subject"])].append(record)
    return found


def resolved_episodes(symptoms: Sequence[Symptom], resolutions: Sequence[Row]) -> Iterator[tuple[Episode, Row | None]]:
    """A subject's episodes, each with the resolution that ended it. Evidence after a resolution begins a new one."""
    ends = [(_end_of(resolution, symptoms), resolution) for resolution in resolutions]
    for end, resolution in sorted(ends, key=lambda pair: pair[0]):
        if covered := list(episodes_of(symptom for symptom in symptoms if symptom.position <= end)):
            yield from ((episode, None) for episode in covered[:-1])
            yield Episode(covered[-1].symptoms, is_open=False), resolution
        symptoms = [symptom for symptom in symptoms if symptom.position > end]
    yield from ((episode, None) for episode in episodes_of(symptoms))


def resolved(resolution: Row | None) -> dict[str, object]:
    """The columns that a resolution gives its finding."""
    if not resolution:
        return {"is_resolved": False}
    closed_on = resolution["resolved_on"] or resolution["last_date"]
    return {"is_resolved": True, "note": resolution["note"], "closed_on": closed_on}


def snoozed(finding: Row, snoozes: Sequence[Row]) -> dict[str, object]:
    """The columns that the latest snooze gives a finding, or a relapse within its time. A graver one is awake."""
    for snooze in reversed(snoozes):
        until = max(snooze["until"], snooze["last_date"])  # One that ends in the past undoes the earlier ones.
        if snooze["last_date"] <= finding["last_date"] and finding["first_date"] <= until:
            is_asleep = finding["is_open"] and not is_graver(finding, snooze["severity"], snooze["faults"])
            return {"note": snooze["note"], "snoozed_until": snooze["until"] if is_asleep else None}
    return {}


def is_graver(finding: Row, severity: str, faults: str | None) -> bool:
    """Than it was: it has gone from `watch` to `act`, or it has a new fault."""
    has_new_fault = faults is not None and not set((finding["faults"] or faults).split("; ")) <= set(faults.split("; "))
    return has_new_fault or (severity, finding["severity"]) == ("watch", "act")


def _end_of(resolution: Row, symptoms: Sequence[Symptom]) -> tuple[datetime, int]:
    """The position of the latest evidence that it covers."""
    uptime = resolution["last_uptime_ns"]
    # A log with no clock takes its file's date, which moves as the file grows.
    same = [symptom.position for symptom in symptoms if uptime and symptom.uptime_ns == uptime]
    return max([*same, (resolution["last_seen_at"] or end_of(resolution["last_date"]), uptime or 0)])
