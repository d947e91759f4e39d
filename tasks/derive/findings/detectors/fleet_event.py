"""The same measured symptom on a large share of a cluster's nodes in one day. It has one cause, and drains nothing."""

from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from statistics import median_high

from ....display import listed, natural, shortened
from ....groups import grouped
from ..detector import Detector
from ..episodes import cleared_after
from ..evidence import Episode, History, Symptom
from .unbalanced_job import ranks_that_follow_their_job

_LEAST_NODES = 4
_LEAST_SHARE = 0.3  # of the nodes that had the same check that day
_NEVER = datetime.max.replace(tzinfo=UTC)
_SEEN = {
    "straggler": "ranks that hold jobs back",
    "bandwidth": "slow nccl-tests",
    "benchmark": "failed nccl-tests",
    "idle_throttling": "clocks held down",
    "throttling": "clocks held down",
}


class FleetEvent(Detector):
    kind = "fleet_event"

    def evidence(self, history: History) -> Iterator[Symptom]:
        following = history.once(ranks_that_follow_their_job)
        measured = (s for s in history.symptoms(*_SEEN) if (s.run_id, s.rank) not in following)
        for same in grouped(measured, lambda symptom: (symptom.cluster, _SEEN[symptom.check_name], symptom.seen_on)):
            affected, checked = len({s.node for s in same}), max(s.checked_count or 0 for s in same)
            if affected >= max(_LEAST_NODES, _LEAST_SHARE * checked):
                # It is over once most of its nodes are well. One that is not has a finding of its own by then.
                end = median_high(cleared_after(history.later_passes(symptom)) or _NEVER for symptom in same)
                changes = {"subject": same[0].cluster or "the fleet", "gpu": None, "tested": None, "rank": None}
                yield from (s.explained_as(cleared_at=None if end == _NEVER else end, **changes) for s in same)

    def is_confirmed(self, episode: Episode, history: History) -> bool:
        return any(symptom.observations for symptom in episode.symptoms)

    def headline(self, episode: Episode) -> str:
        nodes = sorted({symptom.node or "" for symptom in episode.symptoms}, key=natural)
        seen = Counter(
            symptom.detail if "throttling" in symptom.check_name else _SEEN[symptom.check_name]
            for symptom in episode.symptoms
        )
        return (
            f"{len(nodes):,} nodes of {shortened(episode.first.subject)} showed {seen.most_common(1)[0][0]} "
            f"at the same time, {episode.period}: {listed([shortened(node) for node in nodes])}."
        )

    def action(self, episode: Episode) -> str:
        return "Look for what they share, such as power, cooling or a change of software. Do not drain them for it."


DETECTOR = FleetEvent()
