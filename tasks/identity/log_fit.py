"""Whether some logs and a run can be of one submission. Joining two jobs is worse than splitting one."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ..readers.contract import Process
from .captures import RunCapture, grouped
from .hosts import is_pod, short_name
from .logs import times_steps
from .ranks import Rank
from .runs import OWNER_LABELS, Run
from .submissions import Key, scheduler_ids

_HOUR = 3600
_ANY_ZONE = 14 * _HOUR  # Logs print local times.
_LONG_JOB = 7 * 24 * _HOUR
_LONGEST_JOB = 60 * 24 * _HOUR
_STREAM = re.compile(r"\.(?:err|stderr|[oe]\d+)$")


class Claims(NamedTuple):
    """What some files say of their job: its size, whose it is, and its scheduler id."""

    stated: frozenset[tuple[str, object]]
    ids: frozenset[str] | None  # those that all share which have any

    @classmethod
    def of(cls, captures: Sequence[RunCapture]) -> "Claims":
        files = [capture.lead.placed for capture in captures]
        labels = ((key, own.labels[key].value) for own in files for key in own.labels.keys() & {*OWNER_LABELS, "run"})
        sizes = (("world_size", size) for capture in captures if (size := capture.lead.about.world_size))
        ids = [frozenset(own) for own in map(scheduler_ids, files) if own]
        return cls(frozenset((*labels, *sizes)), frozenset.intersection(*ids) if ids else None)

    def allow(self, other: "Claims") -> bool:
        if self.ids is not None and other.ids is not None and self.ids.isdisjoint(other.ids):
            return False
        stated = self.stated | other.stated
        return len(dict(stated)) == len(stated)


@dataclass(eq=False)
class Logs:
    """Those of one submission."""

    captures: list[RunCapture]

    @cached_property
    def claims(self) -> Claims:
        return Claims.of(self.captures)

    @cached_property
    def by_rank(self) -> dict[int | None, Process]:
        return {process.rank: process for process in _placed_ranks(self.captures)}

    @cached_property
    def by_pid(self) -> dict[int | None, list[Process]]:
        return {same[0].pid: same for same in grouped(self.by_rank.values(), lambda own: own.pid) if same[0].pid}

    @cached_property
    def period(self) -> tuple[float, float] | None:
        periods = [log.period for log in self.captures if log.period]
        return (min(start for start, _ in periods), max(end for _, end in periods)) if periods else None

    def process_of(self, rank: Rank) -> Process | None:
        """A rank that fleetprof numbered is found by its process id."""
        if rank.rank_origin != "inferred":
            return self.by_rank.get(rank.rank)
        same = [own for own in self.by_pid.get(rank.pid, ()) if not _is_elsewhere(rank, own)]
        same = [own for own in same if own.device == rank.device] if same[1:] else same
        return same[0] if len(same) == 1 else None

    def has_processes_of(self, run: Run) -> bool | None:
        """By their ids; null where one side states none."""
        pairs = ((rank.pid, own.pid) for rank in ranks_of(run) if (own := self.process_of(rank)))
        matches = [own == logged for own, logged in pairs if own and logged]
        return all(matches) if matches else None


def ranks_of(run: Run) -> list[Rank]:
    return [rank for ranks in run.ranks.values() for rank in ranks]


def _placed_ranks(logs: Sequence[RunCapture]) -> list[Process]:
    processes = (process for log in logs for process in log.lead.about.processes)
    return [process for process in processes if process.node and process.rank is not None]


def name_of(log: RunCapture) -> tuple[object, ...]:
    """Equal for the files into which one launch wrote its ranks' or hosts' output."""
    return _STREAM.sub("", log.lead.naming.name), log.lead.naming.time, log.lead.placed.own_date


def conflict(logs: Sequence[RunCapture]) -> bool:
    """Whether they cannot all be of one launch."""
    places = {(process.rank, process.node, process.pid) for process in _placed_ranks(logs)}
    claims = Claims.of(logs)
    return (
        len({rank for rank, _, _ in places}) < len(places)
        or len({name_of(log) for log in logs if times_steps(log)}) > 1
        or len({log.key for log in logs}) < len(logs)
        or not claims.allow(claims)
    )


def fits(logs: Logs, run: Run, key: Key) -> bool:
    """By their ranks' places and their times."""
    size = max(log.lead.about.world_size or 0 for log in logs.captures)
    for rank in ranks_of(run) if logs.by_rank else ():
        process = logs.process_of(rank)
        # Two numberings in one run would put a rank on another's GPU.
        if _is_elsewhere(rank, process) if process else rank.rank_origin == "inferred" or 0 < size <= (rank.rank or 0):
            return False
    is_same = logs.has_processes_of(run)
    if key.kind == "label" or is_same:
        return True
    moment = moment_of(run)
    if key.kind == "folder":
        return _is_at_its_time(logs, run, _LONG_JOB if is_same is None else _ANY_ZONE)
    if not (logs.period and moment):
        return True
    # A requeued job keeps its id, and another cluster or year may use it again.
    return logs.period[0] - (_LONGEST_JOB if is_same is None else _ANY_ZONE) <= moment <= logs.period[1] + _LONGEST_JOB


def moment_of(run: Run) -> float | None:
    stated = (own.about.captured_at or own.about.ended_at for own in run.renderings)
    return min((moment.timestamp() for moment in stated if moment), default=None)


def _is_at_its_time(logs: Logs, run: Run, longest_run: float) -> bool:
    """A log that states no time was last written when its job ended, or when it was copied with the run's files."""
    moment = moment_of(run)
    moments = [moment] if moment and logs.period else [*filter(None, [moment]), _written(run.captures)]
    periods = [(logs.period[0] - _ANY_ZONE, logs.period[1])] if logs.period else []
    if not (moment and logs.period):
        periods.append((_written(logs.captures) - (_ANY_ZONE if logs.period else longest_run), _written(logs.captures)))
    return any(start <= own <= end + _ANY_ZONE for start, end in periods for own in moments)


def _written(captures: Iterable[RunCapture]) -> float:
    return max(capture.lead.placed.report.modified for capture in captures)


def _is_elsewhere(rank: Rank, logged: Process) -> bool:
    host = logged.node or ""
    own = rank.pod if is_pod(host) else rank.node
    addresses = {rank.pci_bus_id, logged.pci_bus_id} - {None}
    # A container's host name may be neither its node's nor a pod's, and a label may spell a node otherwise.
    is_same_process = rank.pid is not None and rank.pid == logged.pid and rank.rank_origin != "inferred"
    return len(addresses) > 1 or (own is not None and short_name(own) != short_name(host) and not is_same_process)
