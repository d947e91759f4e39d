"""A kind of finding, from the table that `fleetprof_timer_log` adds."""

from fleetprof.tasks.derive.findings.detector import Check, Detector
from fleetprof.tasks.derive.findings.evidence import Episode
from fleetprof.tasks.display import job_title

# A kernel of over a second holds up everything else on its GPU.
_LONG_KERNELS = "SELECT run_id, job AS subject, mean_ns > 1e9 AS is_bad, kernel AS detail FROM slowest_kernels"


class LongKernel(Detector):
    kind = "long_kernel"
    checks = (Check("long_kernel", "measured", ["slowest_kernels"], _LONG_KERNELS),)

    def headline(self, episode: Episode) -> str:
        return f"Job {job_title(episode.first.subject)} has a kernel of over a second, {episode.period}."

    def action(self, episode: Episode) -> str:
        return f"Split the work of {episode.last.detail} into smaller launches."


DETECTOR = LongKernel()
