"""A job whose work is uneven: a rank has more to do or is late on any node, or its stages or batches differ."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ....display import job_title, listed, percent
from ....groups import grouped
from ..detector import Check, Detector
from ..episodes import cleared_after, episodes_of
from ..evidence import Episode, History, Pass, Symptom
from .slow_node import MORE_WORK

_UNBALANCED = 1.1  # of the balanced step
_RATE_SLACK = 0.2  # by which a rank may be late less surely than its nodes, and still be taken for the cause

_IMBALANCE = f"""
SELECT run_id, job AS subject, 1 - balanced_step_ns / step_ns AS lost_share,
    coalesce(imbalance_cause IN ('uneven_stages', 'uneven_batches'), false)
        AND step_ns / balanced_step_ns >= {_UNBALANCED} AS is_bad,
    format('its {{}} are uneven, which makes a step {{:.0f}}% longer',
        replace(imbalance_cause, 'uneven_', ''), 100 * (step_ns / balanced_step_ns - 1)) AS detail
FROM runs WHERE balanced_step_ns > 0
"""


class UnbalancedJob(Detector):
    kind = "unbalanced_job"
    version = 2
    checks = (Check("imbalance", "measured", ["runs"], _IMBALANCE),)

    def evidence(self, history: History) -> Iterator[Symptom]:
        yield from history.symptoms("imbalance")
        following = history.once(ranks_that_follow_their_job)
        # A late rank is a symptom of its node, or of its job where it has no node.
        for symptom in history.symptoms("straggler", "late_rank"):
            if symptom.detail == MORE_WORK:
                yield symptom
            elif (symptom.run_id, symptom.rank) in following and symptom.subject == (symptom.node or symptom.job):
                yield symptom.explained_as(subject=symptom.job, cleared_by="late_rank", tested=None, gpu=None)

    def headline(self, episode: Episode) -> str:
        ranks = sorted({symptom.rank for symptom in episode.symptoms if symptom.rank is not None})
        if loaded := [symptom for symptom in episode.symptoms if symptom.detail == MORE_WORK]:
            excess = percent((loaded[-1].ratio or 1) - 1)
            how = f"its rank {loaded[-1].rank} is late because it has {excess} more work than its peers"
        elif not ranks:
            how = str(episode.last.detail)
        elif len(ranks) == 1:
            how = f"its rank {ranks[0]} is late on whichever node it runs"
        else:
            how = f"its ranks {listed(ranks)} are late on whichever node they run"
        return f"Job {job_title(episode.first.subject)} is unbalanced: {how}, {episode.period}."

    def action(self, episode: Episode) -> str:
        return "Even out the work between its ranks, stages or batches. The hardware is not at fault."


def ranks_that_follow_their_job(history: History) -> set[tuple[str | None, int | None]]:
    """The runs and ranks whose lateness is the job's, and no evidence against a node."""
    on_node = defaultdict(list)
    for symptom in history.symptoms("straggler"):
        on_node[symptom.cluster, symptom.node].append(symptom)
    with_more_work = {(s.run_id, s.rank) for s in history.symptoms("late_rank") if s.detail == MORE_WORK}
    return with_more_work | {
        (symptom.run_id, symptom.rank)
        for of_job in grouped(history.symptoms("late_rank"), lambda symptom: (symptom.cluster, symptom.subject))
        for streak, runs_on_time in _streaks(of_job, history)
        if _follows_job(streak, runs_on_time, on_node, history)
        for symptom in streak.symptoms
    }


def _streaks(of_job: Sequence[Symptom], history: History) -> Iterator[tuple[Episode, int]]:
    """The periods in which one rank is late, each with the number of its runs in which that rank was not."""
    days = {symptom.run_id: symptom.seen_on for symptom in of_job}
    for of_rank in grouped(of_job, lambda symptom: symptom.rank):
        if len({symptom.node for symptom in of_rank} - {None}) < 2:
            continue
        late_runs = {symptom.run_id for symptom in of_rank}
        others_late = (Pass(day, 1) for run_id, day in days.items() if run_id not in late_runs)
        on_time = sorted([*others_late, *history.passes(of_job[0], "late_rank")], key=lambda passed: passed.day)
        lasting = (replace(s, cleared_at=cleared_after(p for p in on_time if p.day > s.seen_on)) for s in of_rank)
        for streak in episodes_of(lasting):
            yield streak, sum(p.run_count for p in on_time if streak.first.seen_on <= p.day <= streak.last.seen_on)


def _follows_job(
    streak: Episode,
    runs_on_time: int,
    on_node: Mapping[tuple[str | None, str | None], Sequence[Symptom]],
    history: History,
) -> bool:
    """The rank is late on several nodes, and about as surely as those nodes are.

    Where a job's ranks move among two bad nodes, each node is always late, and no rank is.
    """
    nodes = [on_node[key] for key in {(symptom.cluster, symptom.node) for symptom in streak.symptoms if symptom.node}]
    first, last = streak.first.seen_on, streak.last.seen_on
    late = sum(len({symptom.run_id for symptom in node if first <= symptom.seen_on <= last}) for node in nodes)
    fine = sum(passed.run_count for node in nodes for passed in history.passes(node[0], "straggler", first, last))
    rank_rate = len(streak.symptoms) / (len(streak.symptoms) + runs_on_time)
    return len(nodes) > 1 and rank_rate >= late / max(late + fine, 1) - _RATE_SLACK


DETECTOR = UnbalancedJob()
