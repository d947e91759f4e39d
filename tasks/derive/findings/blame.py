"""Decides whether a late rank, or a hang, is its node's fault or its job's."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta

from ...identity.captures import grouped
from .episodes import Episode, Passes, Symptom, episodes_of

_RATE_SLACK = 0.2
_DAY = timedelta(1)


def with_blame(symptoms: Sequence[Symptom], passes: Passes) -> Iterator[Symptom]:
    """Each straggler comes as a symptom of both its node and its job. Only one of the two is kept."""
    late = [symptom for symptom in symptoms if symptom.check_name == "late_rank"]
    on_nodes = {
        own[0].subject: own
        for own in grouped((s for s in symptoms if s.check_name == "straggler"), lambda s: s.subject)
    }
    following = {
        (symptom.run_id, symptom.rank)
        for of_job in grouped(late, lambda symptom: symptom.subject)
        for streak, on_time in _streaks(of_job, passes)
        if _follows_job(streak, on_time, on_nodes, passes)
        for symptom in streak.symptoms
    }
    for symptom in symptoms:
        follows_job = (symptom.run_id, symptom.rank) in following
        if symptom.check_name == "late_rank" and follows_job:
            yield replace(symptom, check_name="follows_job")
        elif symptom.check_name == "late_rank":
            yield from [symptom] * (symptom.node is None)
        elif symptom.check_name != "straggler" or not follows_job:
            yield symptom


def _streaks(of_job: Sequence[Symptom], passes: Passes) -> Iterator[tuple[Episode, int]]:
    """The periods in which one rank is late, each with the runs within it in which that rank was not."""
    job, runs = of_job[0].subject, {symptom.run_id: symptom.run_date for symptom in of_job}
    for of_rank in grouped(of_job, lambda symptom: symptom.rank):
        if len({symptom.node for symptom in of_rank} - {None}) < 2:
            continue
        own_runs = {symptom.run_id for symptom in of_rank}
        others = ((job, "late_rank", day, 1) for run_id, day in runs.items() if run_id not in own_runs)
        on_time = Passes([*others, *passes.rows(job, "late_rank")])
        for streak in episodes_of(of_rank, on_time):
            yield streak, on_time.between(job, ["late_rank"], streak.first.run_date - _DAY, streak.last.run_date + _DAY)


def _follows_job(streak: Episode, on_time: int, on_nodes: dict[str, list[Symptom]], passes: Passes) -> bool:
    """The rank is late on several nodes, and about as surely as those nodes are.

    Where a job's ranks move among two bad nodes, each node is always late, and no rank is.
    """
    nodes = {symptom.node for symptom in streak.symptoms if symptom.node}
    after, before = streak.first.run_date - _DAY, streak.last.run_date + _DAY
    late = len({(s.node, s.run_id) for node in nodes for s in on_nodes.get(node, ()) if after < s.run_date < before})
    fine = sum(passes.between(node, ["straggler"], after, before) for node in nodes)
    rank_rate = len(streak.symptoms) / (len(streak.symptoms) + on_time)
    return len(nodes) > 1 and rank_rate >= late / max(late + fine, 1) - _RATE_SLACK
