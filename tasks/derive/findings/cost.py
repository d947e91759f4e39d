"""What an episode costs, in GPU-hours."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import timedelta
from statistics import fmean, median
from typing import NamedTuple

from ...identity.captures import grouped
from .episodes import Row, Symptom

_SLACK = timedelta(1)  # sacct states no time zone
_NS_PER_HOUR = 3.6e12


class Cost(NamedTuple):
    lost_gpu_hours: float | None = None
    lost_gpus: float | None = None
    cost_basis: str | None = None


def allocations_of(runs: Mapping[str, Row], scheduler_jobs: Sequence[Row]) -> dict[str, Row]:
    """By run, the scheduler's record of its job. Ids come round again, so its time must fit."""
    by_id = defaultdict(list)
    for job in scheduler_jobs:
        for own in {job["scheduler_id"], job["raw_id"]}:
            by_id[own].append(job)

    def fits(job: Row, run: Row) -> bool:
        start, end = job["started_at"], job["ended_at"]
        is_in_time = (
            not start or start.date() - _SLACK <= run["run_date"] <= (end.date() if end else job["run_date"]) + _SLACK
        )
        return is_in_time and not (
            job["cluster"]
            and run["cluster"]
            and job["cluster"] != run["cluster"]
            and len(by_id[run["scheduler_id"]]) > 1
        )

    found = {
        run_id: [job for job in by_id[run["scheduler_id"]] if fits(job, run)]
        for run_id, run in runs.items()
        if run["scheduler_id"]
    }
    return {
        run_id: max(jobs, key=lambda job: job["elapsed_ns"] or 0)
        for run_id, jobs in found.items()
        if len({job["cluster"] for job in jobs}) == 1
    }


def cost_of(symptoms: Sequence[Symptom], runs: Mapping[str, Row], allocations: Mapping[str, Row]) -> Cost:
    """`allocations` are the scheduler's records, by run. Several captures of one allocation count its hours once."""
    shares = {s.run_id: s.lost_share for s in sorted(symptoms, key=lambda s: s.lost_share or 0) if s.lost_share}

    def gpus(run_id: str) -> int:
        run = runs.get(run_id, {})
        return int(allocations.get(run_id, {}).get("gpu_count") or run.get("world_size") or run.get("rank_count") or 1)

    def nanoseconds(run_id: str) -> int:
        return int(allocations.get(run_id, {}).get("elapsed_ns") or runs.get(run_id, {}).get("logged_ns") or 0)

    if not shares:
        return Cost()
    rate = median(share * gpus(run_id) for run_id, share in shares.items())
    timed = grouped(sorted(filter(nanoseconds, shares)), lambda run_id: runs[run_id].get("scheduler_id") or run_id)
    if not timed:
        return Cost(None, rate, "rate")
    lost = sum(fmean(shares[run] for run in own) * gpus(own[0]) * max(map(nanoseconds, own)) for own in timed)
    return Cost(lost / _NS_PER_HOUR, rate, "scheduler" if any(own[0] in allocations for own in timed) else "log")
