"""A library version or a setting under which nccl-tests fail or are slow, whichever nodes run them."""

from statistics import median

from ....display import counted, percent, shortened
from ..detector import Check, Detector
from ..evidence import Episode

# A later run cannot show that a version has become fast unless the other runs beside it, so only failures are cleared.
_TESTS = """
SELECT run_id, software AS subject, true AS is_bad, problem AS tested, busbw_ratio AS ratio
FROM benchmark_causes WHERE cause = 'software'
UNION ALL BY NAME
SELECT run_id, unnest(split(libraries, ',') || split(regexp_replace(tuning, '#\\w+', '', 'g'), ',')) AS subject,
    false AS is_bad, 'failed' AS tested
FROM benchmark_results WHERE NOT is_failed
"""


class BadSoftware(Detector):
    kind = "bad_software"
    checks = (Check("software", "shared", ["benchmark_results", "benchmark_causes"], _TESTS),)

    def headline(self, episode: Episode) -> str:
        slow = [symptom for symptom in episode.symptoms if symptom.tested == "slow"]
        clauses = []
        if failed := len(episode.symptoms) - len(slow):
            clauses.append(f"{counted(failed, 'nccl-tests run')} failed, far more often than like runs")
        if slow:
            share = percent(median(symptom.ratio or 0 for symptom in slow))
            clauses.append(f"{counted(len(slow), 'nccl-tests run')} reached {share} of the bandwidth of like runs")
        name = shortened(episode.first.subject, 120)
        return f"With {name if ' ' in name else f'one value of {name}'}, {'; and '.join(clauses)}, {episode.period}."

    def action(self, episode: Episode) -> str:
        return "Compare those runs' versions and settings with the others', and use the better. No node is at fault."


DETECTOR = BadSoftware()
