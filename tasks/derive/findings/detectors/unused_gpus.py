"""A job that holds GPUs which every snapshot shows unused."""

from ....display import counted, job_title
from ..detector import Check, Detector
from ..evidence import Episode, History

_COSTLY_GPU_HOURS = 100

# An allocation's first snapshot dates the finding, and its last carries the price, as it grows from dump to dump.
_UNUSED = """
SELECT run_id, job_name AS subject, job_name AS job, account AS team, user_name AS owner, unused_gpus > 0 AS is_bad,
    format('{} of the {} GPUs of allocation {}', unused_gpus, gpu_count, scheduler_id) AS detail,
    unnest([first_at, last_at]) AS seen_at,
    unnest([NULL, unused_gpus * greatest(epoch(last_at - first_at), 0) / 3600]) AS lost_gpu_hours
FROM allocation_usage
"""


class UnusedGpus(Detector):
    kind = "unused_gpus"
    checks = (Check("usage", "measured", ["allocation_usage"], _UNUSED),)

    def is_confirmed(self, episode: Episode, history: History) -> bool:
        return sum(symptom.lost_gpu_hours or 0 for symptom in episode.symptoms) >= _COSTLY_GPU_HOURS

    def headline(self, episode: Episode) -> str:
        earlier = episode.count("detail") - 1
        more = f", and those of {counted(earlier, 'other allocation')}" if earlier else ""
        job = job_title(episode.first.subject)
        return f"Job {job} held GPUs that every snapshot shows unused, {episode.period}: {episode.last.detail}{more}."

    def action(self, episode: Episode) -> str:
        return "Ask its owner to request fewer GPUs, or to end the allocation when the work is done."


DETECTOR = UnusedGpus()
