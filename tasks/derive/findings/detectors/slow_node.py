"""A node whose ranks hold jobs back, or that is slower in nccl-tests than its like."""

from dataclasses import replace
from datetime import timedelta

from ....display import counted, job_title
from ....groups import grouped
from ..detector import Check, NodeDetector
from ..evidence import Episode, History

_RUNS_TO_CONFIRM = 3
_DAYS_TO_CONFIRM = 2
CAUSES = {"slow_kernels": ": its kernels run slowly", "late_host": ": its host launches work late"}
MORE_WORK = "more_work"

VERDICTS = f"""
SELECT run_id, job, node, rank, is_straggler AS is_bad, has_more_work,
    if(has_more_work, '{MORE_WORK}', cause) AS detail, work_ratio AS ratio,
    coalesce(recoverable_share, late_share) AS lost_share,
    -- Where each rank is shown only its own GPU, all of them are number 0.
    if(max(device) OVER (PARTITION BY run_id) > 0, device::VARCHAR, NULL) AS number,
    coalesce(pci_bus_id, gpu_uuid, number) AS gpu,
    if(is_straggler, NULL, concat_ws(',', pci_bus_id, gpu_uuid, number)) AS names,
    -- The waits in kernel summaries alone accuse a few healthy ranks in a thousand jobs.
    (method IS DISTINCT FROM 'summary' OR cause = 'slow_kernels')::INTEGER AS observations
FROM rank_skew
"""
# A rank that was late with more work neither accuses its node nor clears it.
_STRAGGLERS = f"""
SELECT * EXCLUDE (number, names, has_more_work), node AS subject, names AS tested
FROM ({VERDICTS}) WHERE has_more_work IS NOT TRUE
"""


def _bandwidth(hosts: str) -> str:
    """A slow test is a symptom of the node that explains it, and a good one a pass of all its nodes."""
    return f"""
    WITH tests AS (FROM benchmark_results WHERE node_count {hosts})
    SELECT run_id, node AS subject, node, true AS is_bad, test_name AS tested,
        -- Of two nodes that differ, either may be the odd one.
        (peer_count > 1)::INTEGER AS observations,
        format('{{:.0f}}% of the nccl-tests bandwidth of like runs', 100 * tests.busbw_ratio)
            || if(node_count > 1, format(', in a test of {{}} hosts', node_count), '') AS detail
    FROM tests JOIN (SELECT run_id, node FROM benchmark_causes WHERE problem = 'slow' AND cause = 'node') USING (run_id)
    UNION ALL BY NAME
    SELECT run_id, unnest(split(hosts, ',')) AS subject, false AS is_bad, test_name AS tested
    FROM tests WHERE NOT is_slow
    """


class SlowNode(NodeDetector):
    kind = "slow_node"
    checks = (
        Check("straggler", "measured", ["rank_skew"], _STRAGGLERS, is_of_program=True),
        Check("bandwidth", "measured", ["benchmark_results", "benchmark_causes"], _bandwidth("= 1")),
        Check("network_bandwidth", "shared", ["benchmark_results", "benchmark_causes"], _bandwidth("> 1")),
    )

    def is_confirmed(self, episode: Episode, history: History) -> bool:
        slow_days = {symptom.seen_on for symptom in episode.of("bandwidth") if symptom.observations}
        return len(slow_days) >= _DAYS_TO_CONFIRM or _is_late_by_itself(episode, history)

    def headline(self, episode: Episode) -> str:
        clauses = []
        if late := episode.of("straggler"):
            runs, last = Episode(late), late[-1]
            jobs = runs.count("job")
            held = f"held back {jobs} different jobs" if jobs > 1 else f"held back job {job_title(last.job)}"
            rank = "" if jobs > 1 else f" (rank {last.rank})"
            cause = CAUSES.get(last.detail or "", "")
            clauses.append(f"{held}{rank} in {counted(runs.count('run_id'), 'run')}, {runs.period}{cause}")
        if slow := episode.of("bandwidth", "network_bandwidth"):
            tests = Episode(slow)
            clauses.append(f"was slow in {counted(tests.count('run_id'), 'test')} {tests.period}, at {slow[-1].detail}")
        return ". It also ".join(clauses)

    def action(self, episode: Episode) -> str:
        if late := episode.of("straggler"):
            if not any(symptom.observations for symptom in late):
                return "Only waits in kernel summaries point at it: capture a timeline there before draining it."
            return "One program cannot tell a slow node from uneven work: run nccl-tests or another job there first."
        if episode.of("bandwidth"):
            return "Run nccl-tests on it again on another day before draining it."
        return "Check its network links, and run nccl-tests on it alone, before draining it."


def _is_late_by_itself(episode: Episode, history: History) -> bool:
    """In several runs of one program, which cannot be that program's uneven work."""
    runs = grouped((symptom for symptom in episode.of("straggler") if symptom.observations), lambda s: s.run_id)
    if len(runs) < _RUNS_TO_CONFIRM:
        return False
    first = runs[0][0]
    before = first.seen_on - timedelta(1)
    job_was_even = history.passes(replace(first, subject=first.job or ""), "late_rank", last=before)
    kept_up_before = job_was_even and history.passes(first, "straggler", last=before)
    ranks_late_in_all = set.intersection(*({symptom.rank for symptom in run} for run in runs))
    return bool(kept_up_before or not ranks_late_in_all)


DETECTOR = SlowNode()
