"""Which ranks of one job the others wait for, from how far each got in each process group.

Waiting spreads from group to group, so a rank that is missing from a collective is blamed only if it waits for nobody.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from ..display import counted

_MOST_NAMED = 8


class Progress(NamedTuple):
    """One rank's collectives in one group, by their numbers. Sends and receives are not among them."""

    rank: int
    group: str
    last: int
    # A mutual call is one that no rank can finish before all have begun. A broadcast is none: its root can run ahead.
    last_finished_mutual: int | None
    oldest_pending: int | None
    oldest_pending_mutual: int | None
    is_latest: bool  # the rank issued nothing later, in any group

    @property
    def finished_through(self) -> int:
        """A dump may list only what is pending."""
        return self.last if self.oldest_pending is None else self.oldest_pending - 1


class Mismatch(NamedTuple):
    """A group's first call at which a rank stopped, and which its ranks issued differently."""

    number: int
    calls: Mapping[int, str]  # by rank: the operation, with its inputs where all ranks must give the same


class Verdict(NamedTuple):
    is_culprit: bool | None
    evidence: str
    has_other_call: bool = False


class Job(NamedTuple):
    groups: Sequence[Sequence[Progress]]
    members: Mapping[str, Collection[int]]  # by group, where a dump lists them
    mismatches: Mapping[str, Mismatch]  # by group
    dumped: set[int]
    pending: set[int]  # the ranks with any unfinished call, be it a send or a receive

    def absent_from(self, group: Sequence[Progress]) -> dict[int, int | None]:
        """The ranks with a dump that never issued the group's furthest call, each with its last."""
        last = {member.rank: member.last for member in group}
        furthest = max(last.values())
        members = self.dumped.intersection(self.members.get(group[0].group, ())) | last.keys()
        return {rank: last.get(rank) for rank in members if last.get(rank, -1) < furthest}


def verdicts_on(job: Job) -> dict[int, Verdict]:
    """None where the job did not hang."""
    if any(_was_running(job, group) for group in job.groups):
        return {}
    waiting = job.pending | {member.rank for group in job.groups for member in _unanswered(job, group)}
    suspects = [suspect for group in job.groups for suspect in _absent(job, group, waiting)]
    suspects += [suspect for name, mismatch in job.mismatches.items() for suspect in _odd(name, mismatch)]
    if not suspects and not any(_is_blocked(job, group) for group in job.groups) and not _waits_in_sends(job):
        return {}
    if not job.mismatches:  # Of calls that differ, any may finish and any may not, on sound GPUs.
        suspects += [suspect for group in job.groups for suspect in _stuck(group)]
    verdicts = dict(sorted(suspects, key=lambda suspect: _weight(suspect[1])))
    missing = {rank for members in job.members.values() for rank in members} - job.dumped
    for rank in missing:
        verdicts[rank] = Verdict(None, "Cannot tell: it left no dump of this hang. It may have died first.")
    if culprits := sorted(rank for rank, verdict in verdicts.items() if verdict.is_culprit):
        named = ", ".join(map(str, culprits[:_MOST_NAMED])) + (" and others" if culprits[_MOST_NAMED:] else "")
        rest = Verdict(False, f"Not named: the job waits for {'ranks' if culprits[1:] else 'rank'} {named}.")
    else:
        lacking = f", and {counted(len(missing), 'rank')} left none" if missing else ""
        rest = Verdict(None, f"Cannot tell: no dump shows a rank that holds up the others by itself{lacking}.")
    return dict.fromkeys(job.dumped, rest) | verdicts


def _weight(verdict: Verdict) -> tuple[bool, bool, str]:
    """Of several verdicts on one rank, the weightiest stands."""
    return verdict.has_other_call, bool(verdict.is_culprit), verdict.evidence


def _was_running(job: Job, group: Sequence[Progress]) -> bool:
    """A rank finished calls that another had not issued, so the dumps are of different moments. One may time out."""
    finished = max(member.last_finished_mutual or 0 for member in group)
    return any(last is not None and finished > last + 1 for last in job.absent_from(group).values())


def _unanswered(job: Job, group: Sequence[Progress]) -> list[Progress]:
    """Gloo retires a call that timed out, so this too is waiting."""
    furthest = max(member.last for member in group)
    return (
        [member for member in group if member.is_latest and member.last == furthest] if job.absent_from(group) else []
    )


def _is_blocked(job: Job, group: Sequence[Progress]) -> bool:
    """Some call is finished by nobody. One that some finished may only await the watchdog's next look."""
    is_unfinished = max(member.last for member in group) > max(member.finished_through for member in group)
    return is_unfinished or bool(_unanswered(job, group))


def _waits_in_sends(job: Job) -> bool:
    return bool(
        job.pending - {member.rank for group in job.groups for member in group if member.oldest_pending is not None}
    )


def _absent(job: Job, group: Sequence[Progress], waiting: set[int]) -> Iterator[tuple[int, Verdict]]:
    """Ranks that wait for nobody, and never issued a call that others wait in."""
    name, absent = group[0].group, job.absent_from(group)
    mismatch = job.mismatches.get(name)
    idle = {rank: last for rank, last in absent.items() if rank not in waiting}
    verdicts = {}
    for last in set(idle.values()):
        ahead = [member for member in group if member.rank in waiting and (last is None or member.last > last)]
        # A rank that lists no call of the group is absent only if a call is known to be open.
        is_open = any(member.oldest_pending is not None or member.is_latest for member in ahead)
        if not is_open or (mismatch and last is not None and last >= mismatch.number):
            continue
        number = last + 1 if last else ahead[0].oldest_pending or ahead[0].last
        call = f"it never issued call {number} of group {name}, which {counted(len(ahead), 'rank')} did"
        if len(ahead) == 1 and len(absent) > 1:
            verdicts[last] = Verdict(None, f"Cannot tell: {call}; that one call may be the error.")
        else:
            verdicts[last] = Verdict(True, f"Culprit: {call}, and it waits for nobody. Check its process and its host.")
    return ((rank, verdicts[last]) for rank, last in idle.items() if last in verdicts)


def _stuck(group: Sequence[Progress]) -> Iterator[tuple[int, Verdict]]:
    finished = max(member.finished_through for member in group)
    for member in group:
        if member.oldest_pending_mutual is not None and member.oldest_pending_mutual <= finished:
            call = f"call {member.oldest_pending_mutual} of group {member.group}, which a peer did"
            yield member.rank, Verdict(True, f"Culprit: it never finished {call}. Check its GPU and link.")


def _odd(group_name: str, mismatch: Mismatch) -> Iterator[tuple[int, Verdict]]:
    """The ranks whose call differs from that of most."""
    [(usual, count)] = Counter(mismatch.calls.values()).most_common(1)
    for rank, call in mismatch.calls.items():
        what = f"its call {mismatch.number} of group {group_name} is {call}"
        if 2 * count <= len(mismatch.calls):
            evidence = f"Cannot tell: {what}, and its peers' differ with no majority. This is the program's fault."
            yield rank, Verdict(None, evidence, has_other_call=True)
        elif call != usual:
            evidence = f"Culprit: {what}, and its peers' is {usual}. This is the program's fault."
            yield rank, Verdict(True, evidence, has_other_call=True)
