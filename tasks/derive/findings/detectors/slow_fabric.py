"""Tests between many different hosts are slow, and no few nodes explain it."""

from statistics import median

from ....display import counted, percent, shortened
from ..detector import CLUSTER_AS_SUBJECT, Check, Detector
from ..evidence import Episode

_TESTS = f"""
SELECT run_id, {CLUSTER_AS_SUBJECT} AS subject, slow.run_id IS NOT NULL AS is_bad, test_name AS tested,
    busbw_ratio AS ratio, format_bytes(size_bytes) || ' on ' || left(hosts, 200) AS detail
FROM benchmark_results LEFT JOIN (SELECT run_id FROM benchmark_causes WHERE cause = 'fabric') AS slow USING (run_id)
WHERE node_count > 1 AND (slow.run_id IS NOT NULL OR NOT is_slow)
"""


class SlowFabric(Detector):
    kind = "slow_fabric"
    checks = (Check("fabric", "shared", ["benchmark_results", "benchmark_causes"], _TESTS),)

    def headline(self, episode: Episode) -> str:
        usual = percent(median(symptom.ratio or 0 for symptom in episode.symptoms))
        worst = min(episode.symptoms, key=lambda symptom: symptom.ratio or 0)
        return (
            f"The network of {shortened(episode.first.subject)} was slow {episode.period}: "
            f"{counted(len(episode.symptoms), 'nccl-tests run')} on {episode.count('detail'):,} sets of hosts reached "
            f"about {usual} of the usual bandwidth, and no few nodes explain it. "
            f"The worst had {percent(worst.ratio or 0)}, at {shortened(worst.detail, 80)}."
        )

    def action(self, episode: Episode) -> str:
        return "Check the switches, routing and congestion between those hosts. Draining a node will not help."


DETECTOR = SlowFabric()
