"""Chooses work by comparing the listing with what was ingested, and divides it into waves and batches."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from itertools import groupby
from typing import NamedTuple

from ..digest import number_of
from ..identity.labels import Given, outside_labels
from ..options import GIB, MIB, Rules
from ..publish.index import Known
from ..sources.listing import Found
from .stamps import current_stamps, state_of

_FIRST_WAVE_FILES = 256
_WAVE_FILES = 2048
_WAVE_BYTES_PER_WORKER = 2 * GIB
_BATCH_FILES = 128
_BATCH_BYTES = 64 * MIB
_BYTES_LIKE_ONE_FILE = 50_000
_MOST_BATCHES_PER_WORKER = 64
_NOTHING_GIVEN = number_of(Given())


@dataclass(frozen=True)
class Window:
    """Run dates, both ends included."""

    since: date | None = None
    until: date | None = None

    def holds(self, day: str) -> bool:
        return str(self.since or date.min) <= day <= str(self.until or date.max)


class Todo(NamedTuple):
    likely_date: str
    found: Found
    reason: str
    is_date_sure: bool


class Job(NamedTuple):
    found: Found
    given: Given
    earlier_size: int


class Batch(NamedTuple):
    """Files of one server, for one worker."""

    jobs: tuple[Job, ...]
    pack: str

    @classmethod
    def of(cls, jobs: Sequence[Job]) -> "Batch":
        return cls(tuple(jobs), f"pack-{uuid.uuid4().hex}")


def choose(files: Sequence[Found], known: Mapping[str, Known], rules: Rules, force: bool) -> list[Todo]:
    stamps = current_stamps(rules)
    chosen = []
    for found in files:
        stored = known.get(found.uri)
        if reason := _why_read(found, stored, stamps) or ("forced" if force else None):
            day, is_sure = _date_before_reading(found, stored, reason)
            chosen.append(Todo(day, found, reason, is_sure))
    return sorted(chosen, key=lambda todo: (todo.likely_date, todo.found.uri))


def _why_read(found: Found, stored: Known | None, stamps: set[int]) -> str | None:
    if stored is None:
        return "new"
    if stored.state != state_of(found):
        return "changed"
    if found.source.given and stored.given != number_of(found.source.given):
        return "relabelled"
    return None if stored.stamp in stamps else "retry"


def _date_before_reading(found: Found, stored: Known | None, reason: str) -> tuple[str, bool]:
    if stored and reason == "forced":
        return stored.run_date, True
    if label := outside_labels(found.uri, found.source.given, found.sidecar.labels).get("date"):
        keeps_stored_labels = stored and not found.source.given and stored.given != _NOTHING_GIVEN
        return label.value, not keeps_stored_labels
    return datetime.fromtimestamp(found.file.modified, UTC).date().isoformat(), False


def waves(todos: Sequence[Todo], worker_count: int) -> Iterator[Sequence[Todo]]:
    """Each wave is published before the next is read. They start small, so that first results come early."""
    start, size, most = 0, 0, max(_FIRST_WAVE_FILES, worker_count * 8)
    for end, todo in enumerate(todos, 1):
        size += min(todo.found.file.size, _WAVE_BYTES_PER_WORKER // 4)  # A worker gets several files.
        if end - start >= most or size >= _WAVE_BYTES_PER_WORKER * worker_count or end == len(todos):
            yield todos[start:end]
            start, size, most = end, 0, min(most * 4, max(_WAVE_FILES, worker_count * _BATCH_FILES))


def batches(jobs: Sequence[Job], worker_count: int) -> list[Batch]:
    """Neighbours stay together. Batches get lighter towards the end, so that the workers finish together."""

    def weight(job: Job) -> int:
        return job.found.file.size + _BYTES_LIKE_ONE_FILE

    left = sum(map(weight, jobs))
    least, target = left / (worker_count * _MOST_BATCHES_PER_WORKER), 0.0
    groups: list[list[Job]] = []
    in_order = sorted(jobs, key=lambda job: job.found.uri)
    for _, on_server in groupby(in_order, lambda job: job.found.source.location.server):
        load = float("inf")
        for job in on_server:
            if load + weight(job) / 2 > target or len(groups[-1]) >= _BATCH_FILES:
                groups.append([])
                load, target = 0, min(_BATCH_BYTES, max(least, left / (2 * worker_count)))
            groups[-1].append(job)
            load += weight(job)
            left -= weight(job)
    return [Batch.of(group) for group in sorted(groups, key=lambda group: -sum(map(weight, group)))]
