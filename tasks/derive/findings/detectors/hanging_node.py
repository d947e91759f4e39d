"""A node whose ranks hang several jobs, or hang one while something else is wrong with it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from .....schemas.outcomes import FAILURES
from ....display import counted
from ..detector import Check, NodeDetector
from ..episodes import episodes_of
from ..evidence import Episode, History, Symptom
from .unbalanced_job import ranks_that_follow_their_job

_NEAR_DAYS = 3  # between a hang and another symptom that may have the same cause

_CULPRITS = f"""
SELECT run_id, node AS subject, node, rank, pci_bus_id AS gpu, true AS is_bad, 'straggler' AS cleared_by
FROM hangs WHERE is_culprit AND has_other_call IS NOT TRUE
    -- A rank that died of an error also keeps the others waiting.
    AND run_id NOT IN (SELECT run_id FROM job_outcomes WHERE outcome IN {FAILURES} AND outcome <> 'hang')
"""


class HangingNode(NodeDetector):
    kind = "hanging_node"
    checks = (Check("culprit", "measured", ["hangs", "job_outcomes"], _CULPRITS, is_of_program=True, ends_run=True),)

    def evidence(self, history: History) -> Iterator[Symptom]:
        """One job's hangs alone are that job's finding."""
        hangs = {(symptom.run_id, symptom.rank): symptom for symptom in history.symptoms("hang")}
        following = history.once(ranks_that_follow_their_job)
        culprits, others = defaultdict(list), defaultdict(set)
        for symptom in history.symptoms():
            if symptom.check_name == "culprit":
                lasting = replace(symptom, cleared_at=self.cleared_at(symptom, history))
                culprits[symptom.cluster, symptom.subject].append(lasting)
            elif symptom.subject == symptom.node and (symptom.run_id, symptom.rank) not in following:
                others[symptom.cluster, symptom.subject].add(symptom.seen_on)
        for node, symptoms in culprits.items():
            for episode in episodes_of(symptoms):
                gaps = (abs((day - symptom.seen_on).days) for symptom in episode.symptoms for day in others[node])
                if episode.count("job") > 1 or any(gap <= _NEAR_DAYS for gap in gaps):
                    yield from (replace(s, explains=hangs.get((s.run_id, s.rank))) for s in episode.symptoms)

    def headline(self, episode: Episode) -> str:
        return f"kept the other ranks waiting until {counted(episode.count('job'), 'job')} hung, {episode.period}"

    def action(self, episode: Episode) -> str:
        return "One program may hang by its own fault: read those ranks' logs, and run nccl-tests there, first."


DETECTOR = HangingNode()
