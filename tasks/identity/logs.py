"""Links each log to the run that it describes, so that a trace that names no host takes its hosts from the log.

The links under one key follow from the entries with that key alone, so the order of their arrival cannot matter.
Joining two jobs is worse than splitting one, so a log that may be another launch's is left alone.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from ...schemas.job_evidence import WATCHDOG_TIMEOUTS
from ..groups import grouped
from ..readers.contract import Process
from .captures import CLOCK_SLACK_SECONDS, RunCapture, by_version, captures_of
from .duplicates import originals
from .entries import Entry, LinkKey, LogLink, RankPlacement
from .hosts import is_pod, short_name
from .labels import EXPLICIT, OWNER_LABELS
from .naming import before_rotation
from .ranks import Rank
from .runs import Run, by_importance, runs_of, with_families

_HOUR = 3600
_ANY_ZONE = 14 * _HOUR  # Logs print local times.
_LONG_JOB = 7 * 24 * _HOUR
_LONGEST_JOB = 60 * 24 * _HOUR
_MOST_LAUNCHES = 16  # Among more under one key, only process ids say which is a run's.

Links = dict[tuple[str, str], LogLink]  # by an entry's key and its run date so far


class _Claims(NamedTuple):
    """What some files say of their job: its size, whose it is, and its scheduler id."""

    stated: frozenset[tuple[str, object]]
    ids: frozenset[str] | None  # those that all share which have any

    @classmethod
    def of(cls, captures: Sequence[RunCapture]) -> "_Claims":
        entries = [capture.entry for capture in captures]
        labels = ((key, entry.label(key)) for entry in entries for key in entry.labels.keys() & {*OWNER_LABELS, "run"})
        sizes = (("world_size", size) for capture in captures if (size := capture.lead.about.world_size))
        ids = [frozenset(found) for entry in entries if (found := entry.scheduler_ids())]
        return cls(frozenset((*labels, *sizes)), frozenset.intersection(*ids) if ids else None)

    def allow(self, other: "_Claims") -> bool:
        if self.ids is not None and other.ids is not None and self.ids.isdisjoint(other.ids):
            return False
        stated = self.stated | other.stated
        return len(dict(stated)) == len(stated)


@dataclass(eq=False)
class _Launch:
    """The logs of one attempt of a job: its streams, its hosts' files and their rotated pieces."""

    logs: list[RunCapture]

    @cached_property
    def claims(self) -> _Claims:
        return _Claims.of(self.logs)

    @cached_property
    def by_rank(self) -> dict[int | None, Process]:
        return {process.rank: process for process in _placed_ranks(self.logs)}

    @cached_property
    def by_pid(self) -> dict[int | None, list[Process]]:
        return {same[0].pid: same for same in grouped(self.by_rank.values(), lambda p: p.pid) if same[0].pid}

    @cached_property
    def written(self) -> float:
        return _last_written(self.logs)

    @cached_property
    def period(self) -> tuple[float, float] | None:
        """Of its lines. If they state a later time than the file's, their clock is ahead by at least that much."""
        if not (periods := [log.period for log in self.logs if log.period]):
            return None
        start, end = min(start for start, _ in periods), max(end for _, end in periods)
        return start - min(max(0, end - self.written), _ANY_ZONE), end

    @cached_property
    def has_hung(self) -> bool:
        return any(WATCHDOG_TIMEOUTS.name in log.lead.outline.tables for log in self.logs)

    def process_of(self, rank: Rank) -> Process | None:
        """A rank that fleetprof numbered is found by its process id."""
        if rank.rank_origin != "inferred":
            return self.by_rank.get(rank.rank)
        same = [process for process in self.by_pid.get(rank.pid, ()) if not _is_elsewhere(rank, process)]
        same = [process for process in same if process.device == rank.device] if same[1:] else same
        return same[0] if len(same) == 1 else None

    def has_processes_of(self, run: Run) -> bool | None:
        """By their ids; None where one side states none."""
        pairs = ((rank.pid, process.pid) for rank in run.all_ranks if (process := self.process_of(rank)))
        matches = [pid == logged for pid, logged in pairs if pid and logged]
        return all(matches) if matches else None

    def was_running_at(self, run: Run) -> bool:
        times = _stated_times(run)
        return bool(
            self.period and times and self.period[0] - CLOCK_SLACK_SECONDS <= max(times) <= self.period[1] + _HOUR
        )

    def allows_ranks_of(self, run: Run) -> bool:
        size = max(log.lead.about.world_size or 0 for log in self.logs)
        for rank in run.all_ranks if self.by_rank else ():
            if process := self.process_of(rank):
                if _is_elsewhere(rank, process):
                    return False
            elif rank.rank_origin == "inferred" or 0 < size <= (rank.rank or 0):
                return False  # Two numberings in one run would put a rank on another's GPU.
        return True

    def allows_time_of(self, run: Run, key: LinkKey) -> bool:
        """A requeued job keeps its id, labels and folder, so only times and process ids tell its attempts apart."""
        times, written, is_same = _stated_times(run), _last_written(run.captures), self.has_processes_of(run)
        if self.logs[0].entry.is_overwritten and written > self.written + _HOUR and not self.was_running_at(run):
            return False
        if is_same:
            return True
        if self.period and times:
            longest = _ANY_ZONE if key.kind == "folder" else _LONGEST_JOB
            return self.period[0] - CLOCK_SLACK_SECONDS <= max(times) and min(times) <= self.period[1] + longest
        # A log that went on for long after a hang, with no word of it, is the next attempt's.
        is_doubtful = is_same is False or (run.captures[0].entry.is_dump and not self.has_hung)
        if is_doubtful and self.written > written + _HOUR:
            return False
        if key.kind != "folder":
            return True
        # A log was last written when its job ended, or when it was copied with the run's files.
        start = min(self.period[0], self.written) - _ANY_ZONE if self.period else self.written - _LONG_JOB
        return any(start <= moment <= self.written + _ANY_ZONE for moment in (*times, written))


def relinked(key: LinkKey, entries: Sequence[Entry]) -> Iterator[Entry]:
    """Given all entries that may be linked under this key, each with its links brought up to date."""
    links = _links(key, entries) if any(entry.is_log for entry in entries) else {}
    for entry in entries:
        order = [each.number for each in entry.link_keys()]
        kept = [link for link in entry.links if link.key != key.number and link.key in order]
        kept += filter(None, [links.get(_name(entry))])
        kept.sort(key=lambda link: (not link.is_to_profile, order.index(link.key)))
        yield entry if tuple(kept) == entry.links else entry.replace(links=tuple(kept))


def _name(entry: Entry) -> tuple[str, str]:
    return entry.key, entry.run_date


def _links(key: LinkKey, entries: Sequence[Entry]) -> Links:
    unlinked = [entry.replace(links=()) for entry in sorted(entries, key=lambda entry: (entry.uri, entry.generation))]
    by_date = grouped(unlinked, lambda entry: entry.link_date)
    runs = [run for of_date in by_date for run in runs_of(with_families(e for e in of_date if not e.is_log))]
    copies: dict[tuple[str, str], Entry] = {}
    for of_date in by_date:
        original_of = originals([entry for entry in of_date if entry.is_log])
        copies |= {_name(entry): original_of[entry.key] for entry in of_date if entry.key in original_of}
    logs = [log for entry in unlinked if entry.is_log and _name(entry) not in copies for log in captures_of([entry])]
    launches = _launches(key, logs)

    links: Links = {}
    runs_by_launch: dict[_Launch, list[Run]] = defaultdict(list)
    for run, claimants in _claimants(key, launches, runs).items():
        chosen = _undisputed(run, claimants)
        for launch in chosen:
            runs_by_launch[launch].append(run)
        together = _Launch([log for launch in chosen for log in launch.logs])
        for capture, ranks in run.ranks.items():
            processes = enumerate(map(together.process_of, ranks))
            if found := [RankPlacement(capture.lead.position, at, process) for at, process in processes if process]:
                earlier = links[name].placements if (name := _name(capture.entry)) in links else ()
                placements = tuple(sorted({*earlier, *found}, key=lambda placement: placement[:2]))
                links[name] = LogLink(key.number, run.run_date, placements=placements)
    for launch in launches:
        links |= _anchored(key, launch, runs_by_launch[launch])
    # A copy follows its original to its run's date, where it is found to be a duplicate.
    return links | {copy: links[_name(original)] for copy, original in copies.items() if _name(original) in links}


def _launches(key: LinkKey, logs: list[RunCapture]) -> list[_Launch]:
    # Of a job's two streams, or a log's pieces, one may be dated by its content and the other by its last write.
    twins = grouped(logs, lambda log: log.lead.naming.twin)
    first_date = {log: min(twin.entry.stated_date for twin in same) for same in twins for log in same}

    def submission(log: RunCapture) -> object:
        return tuple(log.entry.scheduler_ids()[:1]) or (log.lead.naming.name, log.lead.naming.time, first_date[log])

    def by(feature: Callable[[RunCapture], Hashable]) -> Callable[[Sequence[RunCapture]], list[list[RunCapture]]]:
        return lambda group: grouped(group, feature)

    splits = (by(lambda log: log.entry.is_overwritten), by(_date), by_version, by(_series), by(id))
    pending, done = grouped(logs, submission) if key.kind == "folder" else list(filter(None, [logs])), []
    while pending:
        group = pending.pop()
        if _conflict(group):
            pending += next(parts for split in splits if len(parts := split(group)) > 1)
        else:
            done.append(_Launch(by_importance(group)))
    return done


def _conflict(logs: Sequence[RunCapture]) -> bool:
    """Whether they cannot all be of one launch."""
    if len(logs) < 2:
        return False
    places = {(process.rank, process.node, process.pid) for process in _placed_ranks(logs)}
    with_steps = sorted((log for log in logs if log.times_steps), key=lambda log: log.lead.outline.steps or (0, 0))
    claims = _Claims.of(logs)
    return (
        len({rank for rank, _, _ in places}) < len(places)
        or any(_series(a) != _series(b) and not _is_continued_by(a, b) for a, b in pairwise(with_steps))
        or len({log.entry.uri for log in logs}) < len(logs)
        or len({log.entry.is_overwritten for log in logs}) > 1
        or not claims.allow(claims)
    )


def _date(log: RunCapture) -> str:
    return log.entry.stated_date


def _series(log: RunCapture) -> tuple[object, ...]:
    """Equal for the files into which one launch wrote its ranks' or hosts' output at one time."""
    name = log.entry.uri.rpartition("/")[2]
    return log.lead.naming.name, log.lead.naming.time, _date(log), name.removeprefix(before_rotation(name))


def _is_continued_by(earlier: RunCapture, later: RunCapture) -> bool:
    """As `train.log.1` is by `train.log`: the steps go on, with no long pause."""
    steps, later_steps = earlier.lead.outline.steps, later.lead.outline.steps
    if earlier.lead.naming.name != later.lead.naming.name or not (steps and later_steps):
        return False
    pause = later.period[0] - earlier.period[1] if earlier.period and later.period else 0
    return steps[1] < later_steps[0] and 0 <= pause <= _HOUR


def _claimants(key: LinkKey, launches: Sequence[_Launch], runs: Sequence[Run]) -> dict[Run, list[_Launch]]:
    """For each run, the launches that it may be of."""
    by_pid: dict[int | None, list[_Launch]] = defaultdict(list)
    for launch in launches:
        for pid in launch.by_pid:
            by_pid[pid].append(launch)
    if len(launches) > _MOST_LAUNCHES:
        launches = [launch for launch in launches if launch.by_rank]
    # Very many that agree with each other are one job's ranks, each with a log under a name of its own.
    is_crowded = len(launches) > _MOST_LAUNCHES and _conflict([log for launch in launches for log in launch.logs])
    fitting: dict[_Launch, list[Run]] = defaultdict(list)
    for run in runs:
        candidates, claims = launches, _Claims.of(run.captures)
        if is_crowded:
            sharing = (by_pid[rank.pid] for rank in run.all_ranks)
            candidates = list(dict.fromkeys(each for same in sharing if len(same) <= _MOST_LAUNCHES for each in same))
        for launch in candidates:
            if launch.claims.allow(claims) and launch.allows_ranks_of(run) and launch.allows_time_of(run, key):
                fitting[launch].append(run)
    claimants: dict[Run, list[_Launch]] = defaultdict(list)
    for launch, fitted in fitting.items():
        for run in _of_one_launch(launch, fitted, key):
            claimants[run].append(launch)
    return claimants


def _of_one_launch(launch: _Launch, runs: list[Run], key: LinkKey) -> Iterator[Run]:
    """Where a folder holds several jobs' captures, or several submissions', only process ids say whose the log is."""
    is_same = {run: launch.has_processes_of(run) for run in runs}
    if any(is_same.values()):
        runs = [run for run in runs if is_same[run] is not False]
    for alike in grouped(runs, lambda run: run.captures[0].lead.naming.profiler):
        pids = {(rank.rank, rank.pid) for run in alike for rank in run.all_ranks if rank.pid}
        is_mixed = key.kind == "folder" and (len(dict(pids)) < len(pids) or len({run.job for run in alike}) > 1)
        yield from (run for run in alike if is_same[run] or not is_mixed)


def _undisputed(run: Run, claimants: list[_Launch]) -> list[_Launch]:
    """Where they conflict, those with the run's process ids win, then those that were running at its time."""

    def evidence(launch: _Launch) -> tuple[bool, bool]:
        return bool(launch.has_processes_of(run)), launch.was_running_at(run)

    def conflict(launches: Iterable[_Launch]) -> bool:
        return _conflict([log for launch in launches for log in launch.logs])

    chosen: list[_Launch] = []
    for equals in grouped(sorted(claimants, key=evidence, reverse=True), evidence):
        allowed = [launch for launch in equals if not (chosen and conflict([*chosen, launch]))]
        if conflict([*chosen, *allowed]):
            break
        chosen += allowed
    return chosen


def _anchored(key: LinkKey, launch: _Launch, runs: Sequence[Run]) -> Links:
    """A log is in one run, so that its steps count once: the first profile's, or that of the dumps of its hang."""

    def order(run: Run) -> tuple[object, ...]:
        first, began = run.captures[0], min(_stated_times(run), default=0)
        return first.entry.is_dump != launch.has_hung, not first.is_compared, run.run_date, began, first.key

    anchors = [run.captures[0] for run in sorted(runs, key=order)] + (launch.logs[:1] if launch.logs[1:] else [])
    links = {}
    for entry in (log.entry for log in launch.logs):
        is_fixed = entry.labels["date"].origin in EXPLICIT
        if anchor := next((a for a in anchors if not is_fixed or a.entry.link_date == entry.stated_date), None):
            links[_name(entry)] = LogLink(key.number, anchor.entry.link_date, anchor.key, not anchor.entry.is_log)
    return links


def _placed_ranks(logs: Sequence[RunCapture]) -> list[Process]:
    return [p for log in logs for p in log.lead.about.processes if p.node and p.rank is not None]


def _stated_times(run: Run) -> list[float]:
    abouts = (rendering.about for rendering in run.renderings)
    return [time.timestamp() for about in abouts for time in (about.captured_at, about.ended_at) if time]


def _last_written(captures: Iterable[RunCapture]) -> float:
    return max(capture.entry.report.modified for capture in captures)


def _is_elsewhere(rank: Rank, logged: Process) -> bool:
    host = logged.node or ""
    known = rank.pod if is_pod(host) else rank.node
    addresses = {rank.pci_bus_id, logged.pci_bus_id} - {None}
    # A container's host name may be neither its node's nor a pod's, and a label may spell a node otherwise.
    is_same_process = rank.pid is not None and rank.pid == logged.pid and rank.rank_origin != "inferred"
    return len(addresses) > 1 or (known is not None and short_name(known) != short_name(host) and not is_same_process)
