"""Which ranks of one job the others wait for, from how far each got in each process group.

Waiting spreads from group to group, so a rank that is missing from a collective is blamed only if it waits for nobody.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from ..display import counted


class Progress(NamedTuple):
    """One rank's collectives in one group, by their numbers. Sends and receives are not among them."""

    rank: int
    group: str
    last: int
    last_call: str  # its operation, with its inputs where all ranks must give the same
    last_finished: int | None
    oldest_pending: int | None
    oldest_pending_call: str | None
    oldest_pending_mutual: int | None  # one that no rank can finish before all have begun
    is_latest: bool  # the rank issued nothing later, in any group

    @property
    def finished_through(self) -> int:
        """A dump may list only what is pending."""
        return self.last if self.oldest_pending is None else self.oldest_pending - 1


class Verdict(NamedTuple):
    is_culprit: bool | None
    evidence: str
    has_other_call: bool = False


class Job(NamedTuple):
    groups: Sequence[Sequence[Progress]]
    members: Mapping[str, Collection[int]]  # by group, where a dump lists them
    dumped: set[int]
    pending: set[int]  # the ranks with any unfinished call, be it a send or a receive

    def absent_from(self, group: Sequence[Progress]) -> dict[int, int | None]:
        """The ranks with a dump that never issued the group's furthest call, each with its last."""
        furthest, last = max(own.last for own in group), {own.rank: own.last for own in group}
        members = self.dumped.intersection(self.members.get(group[0].group, ())) | last.keys()
        return {rank: last.get(rank) for rank in members if last.get(rank, -1) < furthest}


def verdicts_on(job: Job) -> dict[int, Verdict]:
    """None where the job did not hang."""
    if any(_was_running(job, group) for group in job.groups):
        return {}
    waiting = job.pending | {own.rank for group in job.groups for own in _unanswered(job, group)}
    suspects = [found for group in job.groups for found in (*_absent(job, group, waiting), *_odd(group))]
    if not suspects and not any(_is_blocked(job, group) for group in job.groups) and not _waits_in_sends(job):
        return {}
    suspects += [found for group in job.groups for found in _stuck(group)]
    verdicts = dict(sorted(suspects, key=lambda found: (bool(found[1].is_culprit), found[1].evidence)))
    missing = {rank for members in job.members.values() for rank in members} - job.dumped
    for rank in missing:
        verdicts[rank] = Verdict(None, "Cannot tell: it left no dump of this hang. It may have died first.")
    if culprits := sorted(rank for rank, verdict in verdicts.items() if verdict.is_culprit):
        named = ", ".join(map(str, culprits[:8])) + " and others" * (len(culprits) > 8)
        rest = Verdict(False, f"Not named: the job waits for rank{'s' * (len(culprits) > 1)} {named}.")
    else:
        lacking = f", and {counted(len(missing), 'rank')} left none" * bool(missing)
        rest = Verdict(None, f"Cannot tell: no dump shows a rank that holds up the others by itself{lacking}.")
    return dict.fromkeys(job.dumped, rest) | verdicts


def _was_running(job: Job, group: Sequence[Progress]) -> bool:
    """A rank finished calls that another had not issued, so the dumps are of different moments. One may time out."""
    finished = max(own.last_finished or 0 for own in group)
    return any(last is not None and finished > last + 1 for last in job.absent_from(group).values())


def _unanswered(job: Job, group: Sequence[Progress]) -> list[Progress]:
    """Gloo retires a call that timed out, so this too is waiting."""
    furthest = max(own.last for own in group)
    return [own for own in group if own.is_latest and own.last == furthest] if job.absent_from(group) else []


def _is_blocked(job: Job, group: Sequence[Progress]) -> bool:
    """Some call is finished by nobody. One that some finished may only await the watchdog's next look."""
    is_unfinished = max(own.last for own in group) > max(own.finished_through for own in group)
    return is_unfinished or bool(_unanswered(job, group))


def _waits_in_sends(job: Job) -> bool:
    return bool(job.pending - {own.rank for group in job.groups for own in group if own.oldest_pending is not None})


def _absent(job: Job, group: Sequence[Progress], waiting: set[int]) -> Iterator[tuple[int, Verdict]]:
    absent = job.absent_from(group)
    ahead = [own for own in group if own.rank not in absent and own.rank in waiting]
    # A rank that lists no call of the group is absent only if a call is known to be open.
    is_open = any(own.oldest_pending is not None or own.is_latest for own in ahead)
    for rank, last in absent.items() if is_open else ():
        if rank not in waiting:
            number = last + 1 if last else ahead[0].oldest_pending or ahead[0].last
            call = f"it never issued call {number} of group {group[0].group}, which {counted(len(ahead), 'rank')} did"
            if len(ahead) == 1 and len(absent) > 1:
                yield rank, Verdict(None, f"Cannot tell: {call}; that one call may be the error.")
            else:
                yield rank, Verdict(True, f"Culprit: {call}, and it waits for nobody. Check its process and its host.")


def _stuck(group: Sequence[Progress]) -> Iterator[tuple[int, Verdict]]:
    finished = max(own.finished_through for own in group)
    for own in group:
        if own.oldest_pending_mutual is not None and own.oldest_pending_mutual <= finished:
            call = f"call {own.oldest_pending_mutual} of group {own.group}, which a peer did"
            yield (
                own.rank,
                Verdict(True, f"Culprit: it never finished {call}. Check its GPU and link."),
            )


def _odd(group: Sequence[Progress]) -> Iterator[tuple[int, Verdict]]:
    """Ranks that stopped at one number, with different calls."""
    calls: dict[int, dict[int, str]] = defaultdict(dict)
    for own in group:
        if own.oldest_pending is not None and own.oldest_pending_call:
            calls[own.oldest_pending][own.rank] = own.oldest_pending_call
        elif own.is_latest:
            calls[own.last][own.rank] = own.last_call
    for number, by_rank in calls.items():
        (usual, count), *others = Counter(by_rank.values()).most_common()
        for rank, call in by_rank.items() if others else ():
            what = f"its call {number} of group {group[0].group} is {call}"
            if 2 * count <= len(by_rank):
                yield rank, Verdict(None, f"Cannot tell: {what}, and its peers' differ with no majority.")
            elif call != usual:
                evidence = f"Culprit: {what}, and its peers' is {usual}. This is the program's fault."
                yield rank, Verdict(True, evidence, has_other_call=True)
