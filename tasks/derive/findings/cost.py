"""What an episode costs, in GPU-hours."""

from collections.abc import Mapping, Sequence
from statistics import fmean, median
from typing import NamedTuple

import pyarrow as pa

from ...identity.captures import grouped
from ...sql import sql
from .episodes import Row, Symptom

_NS_PER_HOUR = 3.6e12
# Ids come round again, so the dates must fit too, give or take a day: sacct states no time zone.
_ALLOCATIONS = """
WITH evidence AS (
    SELECT DISTINCT run_id, run_date, nodes.node, scheduler_id, unnest(split(job, '/')) AS folder
    FROM nodes JOIN runs USING (run_id)
), keyed AS (
    SELECT *, unnest([scheduler_id, raw_id]) AS any_id FROM jobs WHERE started_at IS NOT NULL
), matches AS (
    SELECT evidence.run_id, evidence.run_date AS day, keyed.* EXCLUDE (run_id, any_id)
    FROM evidence JOIN keyed ON evidence.scheduler_id = any_id
    UNION ALL
    SELECT evidence.run_id, evidence.run_date, jobs.* EXCLUDE run_id
    FROM evidence JOIN jobs ON folder = job_name
    WHERE evidence.scheduler_id IS NULL AND list_contains(split(hosts, ','), node)
        AND evidence.run_date BETWEEN started_at::DATE AND coalesce(ended_at::DATE, jobs.run_date)
)
SELECT run_id, min(scheduler_id) AS scheduler_id, min(user_name) AS user_name, max(gpu_count) AS gpu_count,
    max(elapsed_ns) AS elapsed_ns
FROM matches WHERE day BETWEEN started_at::DATE - 1 AND coalesce(ended_at::DATE, run_date) + 1
GROUP BY run_id HAVING count(DISTINCT (scheduler_id, cluster)) = 1
"""


class Cost(NamedTuple):
    lost_gpu_hours: float | None = None
    lost_gpus: float | None = None
    cost_basis: str | None = None


def allocations_of(symptoms: Sequence[Symptom], runs: pa.Table, scheduler_jobs: pa.Table) -> dict[str, Row]:
    """By run, the scheduler's record of its job."""
    if not (symptoms and scheduler_jobs):
        return {}
    nodes = pa.table(
        {name: pa.array([getattr(own, name) for own in symptoms], pa.string()) for name in ("run_id", "node")}
    )
    return {row["run_id"]: row for row in sql(_ALLOCATIONS, nodes=nodes, runs=runs, jobs=scheduler_jobs).to_pylist()}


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
    timed = grouped(
        sorted(filter(nanoseconds, shares)),
        lambda run_id: (allocations.get(run_id) or runs[run_id])["scheduler_id"] or run_id,
    )
    if not timed:
        return Cost(None, rate, "rate")
    lost = sum(fmean(shares[run] for run in own) * gpus(own[0]) * max(map(nanoseconds, own)) for own in timed)
    return Cost(lost / _NS_PER_HOUR, rate, "scheduler" if any(own[0] in allocations for own in timed) else "log")
