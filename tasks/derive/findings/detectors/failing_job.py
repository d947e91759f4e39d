"""A job that keeps failing for one reason. One failure is a row of `job_outcomes`, and no finding."""

from collections.abc import Iterator
from dataclasses import replace

from .....schemas.outcomes import FAILURES
from ....display import counted, job_title
from ....groups import grouped
from ..detector import Check, Detector
from ..episodes import episodes_of
from ..evidence import Episode, History, Symptom

_RUNS_TO_WATCH = 2
_RUNS_TO_ACT = 3
# A hang has a finding of its own, and a node's fault is not the job's.
_OF_THE_JOB = tuple(name for name in FAILURES if name not in ("hang", "gpu_fault", "node_failure"))
_REASONS = {
    "network_error": ("failed with a network error", "Look for a link or a switch that its nodes share."),
    "gpu_out_of_memory": (
        "ran out of GPU memory",
        "Lower its batch size or sequence length, or recompute activations.",
    ),
    "host_out_of_memory": ("ran out of host memory", "Ask the scheduler for more memory, or use fewer loader workers."),
    "storage_error": ("failed with a storage error", "Check the quota and the health of the file system that it uses."),
    "numerics": ("failed on a NaN or an overflow", "Check its learning rate, its precision and its data."),
    "program_error": ("failed with an error in its program", "Fix that before it is submitted again."),
    "crash": ("crashed", "Run it with core dumps, or under `compute-sanitizer`."),
}

_ENDINGS = f"""
SELECT run_id, job AS subject, node, rank, outcome IN {_OF_THE_JOB} AS is_bad,
    concat_ws(' ', outcome, if(outcome = 'program_error', error_type, NULL)) AS detail
FROM job_outcomes WHERE is_bad OR outcome IN ('completed', 'time_limit')
"""


class FailingJob(Detector):
    kind = "failing_job"
    checks = (Check("job_failure", "stated", ["job_outcomes"], _ENDINGS, ends_run=True),)

    def evidence(self, history: History) -> Iterator[Symptom]:
        for same in grouped(history.symptoms("job_failure"), lambda s: (s.cluster, s.subject, s.detail)):
            for episode in episodes_of(replace(s, cleared_at=self.cleared_at(s, history)) for s in same):
                if episode.count("run_id") >= _RUNS_TO_WATCH:
                    yield from episode.symptoms

    def is_confirmed(self, episode: Episode, history: History) -> bool:
        return len(_commonest(episode).symptoms) >= _RUNS_TO_ACT

    def headline(self, episode: Episode) -> str:
        same = _commonest(episode)
        outcome, _, error_type = (same.last.detail or "").partition(" ")
        reason = _REASONS[outcome][0] + (f" ({error_type})" if error_type else "")
        others = len(episode.symptoms) - len(same.symptoms)
        more = f", and failed in {counted(others, 'more run')} for other reasons" if others else ""
        runs = counted(len(same.symptoms), "run")
        return f"Job {job_title(episode.first.subject)} {reason} in {runs}, {same.period}{more}."

    def action(self, episode: Episode) -> str:
        advice = _REASONS[(_commonest(episode).last.detail or "").partition(" ")[0]][1]
        return f"{advice} `job_outcomes` has the file and the line of each failure."


def _commonest(episode: Episode) -> Episode:
    return Episode(max(grouped(episode.symptoms, lambda symptom: symptom.detail), key=len))


DETECTOR = FailingJob()
