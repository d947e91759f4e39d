"""A job whose GPUs wait for its host for much of each step."""

from statistics import median

from ....display import job_title, percent
from ..detector import Check, Detector
from ..evidence import Episode

_IDLE = 0.4  # of a step
_CAUSES = {
    "data_loading": (" while it loads data", "Give its data loader more workers, or prefetch."),
    "garbage_collection": (" while it collects garbage", "Collect by hand, on all ranks in the same step."),
    "synchronization": (" while it synchronises", "Remove calls such as `.item()` from the step."),
    "kernel_launches": (" while it launches small kernels", "Use CUDA graphs, `torch.compile` or larger batches."),
}
_UNKNOWN = ("", "Look at the host's threads in its trace.")

_IDLE_RUNS = f"""
SELECT run_id, job AS subject, bottleneck = 'host' AND idle_share >= {_IDLE} AS is_bad, idle_share AS lost_share,
    idle_cause AS detail
FROM runs
"""


class IdleGpus(Detector):
    kind = "idle_gpus"
    checks = (Check("idle", "measured", ["runs"], _IDLE_RUNS),)

    def headline(self, episode: Episode) -> str:
        share = percent(median(symptom.lost_share or 0 for symptom in episode.symptoms))
        job, cause = job_title(episode.first.subject), _CAUSES.get(episode.last.detail or "", _UNKNOWN)[0]
        return f"Job {job} leaves its GPUs idle for {share} of a step{cause}, {episode.period}."

    def action(self, episode: Episode) -> str:
        return _CAUSES.get(episode.last.detail or "", _UNKNOWN)[1]


DETECTOR = IdleGpus()
