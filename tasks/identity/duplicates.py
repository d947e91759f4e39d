"""Finds the reports of one date that repeat another, so that each counts once."""

from collections import Counter
from collections.abc import Iterator, Sequence

from ..groups import grouped
from .conventions import job_folder
from .entries import Entry
from .hosts import short_name
from .labels import COPY_PREFIX, OWNER_LABELS
from .naming import before_rotation
from .reports import Outline

_SAME_EDGE_SECONDS = 1  # by which a merged trace's start or end may differ from its parts'

Pairs = Iterator[tuple[Entry, Entry]]  # a duplicate, and its original


def originals(entries: Sequence[Entry]) -> dict[str, Entry]:
    """By the key of each duplicate, the entry that counts in its place."""
    found: dict[str, Entry] = {}
    left = [entry for entry in entries if entry.naming]
    for duplicates_in in (_copies, _shorter_logs, _merged_traces):
        found |= {duplicate.key: original for duplicate, original in duplicates_in(left)}
        left = [entry for entry in left if entry.key not in found]
    return found


def _copies(entries: Sequence[Entry]) -> Pairs:
    neighbours = Counter((_folder(entry), entry.report.format) for entry in entries)

    def preference(entry: Entry) -> tuple[object, ...]:
        # A copy of a few of a run's files must not take them out of that run.
        return f"/{COPY_PREFIX}" in entry.uri, -neighbours[_folder(entry), entry.report.format], entry.uri

    for alike in grouped(entries, _content):
        for original, *copies in grouped(sorted(alike, key=preference), _origin) if alike[1:] else ():
            yield from ((copy, original) for copy in copies)


def _content(entry: Entry) -> object:
    if trace := _trace_in(entry):  # It is the same capture, however it was saved again.
        return entry.report.format, trace.about.captured_at, trace.totals, *trace.about.processes
    return entry.report.content_hash or entry.key


def _origin(entry: Entry) -> object:
    """Whose output it is. Two nodes or two jobs can write the same bytes."""
    rank = entry.label("rank")
    if host := entry.label("pod") or entry.label("node"):
        return rank, short_name(host)
    owners = frozenset((key, entry.label(key)) for key in entry.labels.keys() & {*OWNER_LABELS, "run"})
    if ids := entry.scheduler_ids():
        return rank, owners, ids[0]
    if entry.naming and (entry.is_log or entry.report.states_time):
        return rank, owners, job_folder(entry.naming.folder).rpartition("/")[2]
    return rank, _folder(entry)


def _shorter_logs(entries: Sequence[Entry]) -> Pairs:
    """A log that was cut short, or copied before its job ended, gives way to the whole one."""

    def launch(log: Entry) -> object:
        about = log.report.captures[0].about
        return about.captured_at, before_rotation(log.uri.rpartition("/")[2]), _origin(log), *about.processes

    logs = [entry for entry in entries if entry.is_log and entry.report.captures[0].about.captured_at]
    for whole, *others in grouped(sorted(logs, key=lambda log: -log.report.content_size), launch):
        for log in others:
            end, last_end = (each.report.captures[0].about.ended_at for each in (log, whole))
            if not log.is_overwritten and end and last_end and end < last_end:
                yield log, whole


def _merged_traces(entries: Sequence[Entry]) -> Pairs:
    """A merged trace gives way to the traces that it was made from, unless some of those are missing."""
    for neighbours in grouped(filter(_trace_in, entries), lambda entry: (_folder(entry), entry.report.format)):
        traces = [(entry, entry.report.captures[0]) for entry in neighbours]
        single = [(entry, trace) for entry, trace in traces if len(trace.about.processes) == 1]
        for merged, whole in (pair for pair in traces if len(pair[1].about.processes) != 1):
            parts = [(entry, part) for entry, part in single if _is_within(part, whole)]
            if not parts or not whole.totals:
                continue
            launches = sum(part.totals.launches for _, part in parts if part.totals)
            ranks = {process.rank for process in whole.about.processes} - {None}
            if launches == whole.totals.launches:
                yield merged, parts[0][0]
            elif launches < whole.totals.launches:
                yield from ((entry, merged) for entry, part in parts if part.about.processes[0].rank in ranks)


def _trace_in(entry: Entry) -> Outline | None:
    """The report's one capture, if it states its time and its kernels."""
    outline, *others = entry.report.captures
    return outline if not others and outline.totals and outline.about.captured_at else None


def _is_within(part: Outline, whole: Outline) -> bool:
    times = part.about.captured_at, whole.about.captured_at, whole.about.ended_at, part.about.ended_at
    seconds = [time.timestamp() for time in times if time]
    return len(seconds) == 4 and min(seconds[0] - seconds[1], seconds[2] - seconds[3]) >= -_SAME_EDGE_SECONDS


def _folder(entry: Entry) -> str:
    return entry.uri.rpartition("/")[0]
