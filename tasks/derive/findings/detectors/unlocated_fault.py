"""A hardware fault in a file that does not say which node it is of."""

from ....display import listed, shortened
from ..detector import CLUSTER_AS_SUBJECT, Check, Detector
from ..evidence import Episode, History

_FAULTS = f"""
WITH faults AS (
    SELECT run_id, node, meaning AS detail, occurred_at AS seen_at FROM gpu_faults
    WHERE is_hardware AND ended_by IS NULL
    UNION ALL SELECT run_id, node, meaning, NULL FROM job_gpu_errors
    UNION ALL SELECT DISTINCT run_id, node,
        CASE WHEN is_lost THEN 'a lost GPU' WHEN needs_reset THEN 'a demand for a reset' ELSE 'memory errors' END, NULL
    FROM gpu_samples WHERE is_lost OR needs_reset OR has_memory_fault
)
SELECT run_id, {CLUSTER_AS_SUBJECT} AS subject, true AS is_bad, seen_at,
    detail || ' in ' || right(run_name, 60) AS detail
FROM faults JOIN runs USING (run_id) WHERE faults.node IS NULL
"""


class UnlocatedFault(Detector):
    """Nothing clears it: it goes when the file gets its node."""

    kind = "unlocated_fault"
    checks = (Check("no_node", "stated", ["runs", "gpu_faults", "job_gpu_errors", "gpu_samples"], _FAULTS),)

    def is_confirmed(self, episode: Episode, history: History) -> bool:
        return True

    def headline(self, episode: Episode) -> str:
        faults = listed([shortened(fault, 120) for fault in sorted({s.detail or "" for s in episode.symptoms})], 3)
        return f"GPU faults were reported {episode.period} in files that name no node: {faults}."

    def action(self, episode: Episode) -> str:
        return "Find out which node it was: put a node's files in a folder `node=NAME`, or map a job's under [hosts]."


DETECTOR = UnlocatedFault()
