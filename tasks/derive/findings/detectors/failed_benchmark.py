"""A node that explains why nccl-tests fail: they fail where it takes part, and pass where it does not."""

from ....display import counted
from ..detector import Check, NodeDetector
from ..evidence import Episode, History

_WRONG_VALUES = "wrong values"
_DAYS_TO_CONFIRM = 2


def _failures(hosts: str) -> str:
    return f"""
    WITH tests AS (FROM benchmark_results WHERE node_count {hosts})
    SELECT run_id, node AS subject, node, true AS is_bad, nullif(test_name, 'unknown') AS tested,
        if(has_wrong_values, '{_WRONG_VALUES}', failure_cause) AS detail,
        -- A run of one node that merely stops may have been cancelled.
        (node_count > 1 OR has_wrong_values IS TRUE)::INTEGER AS observations
    FROM tests
    JOIN (SELECT run_id, node FROM benchmark_causes WHERE problem = 'failed' AND cause = 'node') USING (run_id)
    UNION ALL BY NAME
    SELECT run_id, unnest(split(hosts, ',')) AS subject, false AS is_bad, test_name AS tested
    FROM tests WHERE NOT is_failed
    """


class FailedBenchmark(NodeDetector):
    kind = "failed_benchmark"
    checks = (
        Check("benchmark", "measured", ["benchmark_results", "benchmark_causes"], _failures("= 1")),
        Check("network_benchmark", "shared", ["benchmark_results", "benchmark_causes"], _failures("> 1")),
    )

    def is_confirmed(self, episode: Episode, history: History) -> bool:
        return len({symptom.seen_on for symptom in episode.of("benchmark") if symptom.observations}) >= _DAYS_TO_CONFIRM

    def headline(self, episode: Episode) -> str:
        runs, why = counted(episode.count("run_id"), "nccl-tests run"), episode.last.detail
        return (
            f"was in {runs} that failed {episode.period}, while like runs without it passed{f': {why}' if why else ''}"
        )

    def action(self, episode: Episode) -> str:
        if episode.of("network_benchmark"):
            return "Check its network links, and run nccl-tests on it alone, before draining it."
        return "Run nccl-tests on it again before draining it."


DETECTOR = FailedBenchmark()
