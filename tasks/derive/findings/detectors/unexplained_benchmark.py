"""Failed or slow nccl-tests runs that no node, software or fabric explains. Their nodes get no finding."""

from ....display import counted, shortened
from ..detector import CLUSTER_AS_SUBJECT, Check, Detector
from ..evidence import Episode

_SLOW = "slow"
_TESTS = f"""
SELECT run_id, {CLUSTER_AS_SUBJECT} AS subject, problem IS NOT NULL AS is_bad, nullif(test_name, 'unknown') AS tested,
    CASE WHEN problem = 'slow' THEN '{_SLOW}' WHEN has_wrong_values THEN 'they gave wrong values'
        ELSE coalesce(failure_cause, 'they stopped with no error') END AS detail
FROM benchmark_results LEFT JOIN (SELECT run_id, problem FROM benchmark_causes WHERE cause = 'unknown') USING (run_id)
WHERE problem IS NOT NULL OR NOT (is_failed OR is_slow IS TRUE)
"""


class UnexplainedBenchmark(Detector):
    kind = "unexplained_benchmark"
    checks = (Check("any_benchmark", "shared", ["benchmark_results", "benchmark_causes"], _TESTS),)

    def headline(self, episode: Episode) -> str:
        causes = [symptom.detail or "" for symptom in episode.symptoms if symptom.detail != _SLOW]
        clauses = []
        if causes:
            commonest = max(sorted(set(causes)), key=causes.count)
            mostly = "mostly, " if len(set(causes)) > 1 else ""
            clauses.append(f"{counted(len(causes), 'nccl-tests run')} failed ({mostly}{commonest})")
        if slow := len(episode.symptoms) - len(causes):
            clauses.append(f"{counted(slow, 'nccl-tests run')} fell far behind like runs")
        where = shortened(episode.first.subject)
        return f"In {where}, {' and '.join(clauses)} {episode.period}. No one node or setting explains that."

    def action(self, episode: Episode) -> str:
        return "Run them again with NCCL_DEBUG=INFO, and each of their hosts with other partners."


DETECTOR = UnexplainedBenchmark()
