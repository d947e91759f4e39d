"""What an episode costs, in GPU-hours."""

from collections.abc import Mapping, Sequence
from statistics import fmean, median
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from ...groups import grouped
from ...sql import sql
from .evidence import Row, Symptom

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


class Prices:
    """Knows the GPUs and the hours of the runs that are evidence."""

    def __init__(self, symptoms: Sequence[Symptom], tables: Mapping[str, pa.Table]) -> None:
        nodes = pa.table(
            {name: pa.array([getattr(s, name) for s in symptoms], pa.string()) for name in ("run_id", "node")}
        )
        runs, jobs = tables["runs"], tables["scheduler_jobs"]
        runs = runs.filter(pc.is_in(runs["run_id"], nodes["run_id"].combine_chunks()))
        allocations = sql(_ALLOCATIONS, nodes=nodes, runs=runs, jobs=jobs).to_pylist() if runs and jobs else []
        self._runs: dict[str | None, Row] = {row["run_id"]: row for row in runs.to_pylist()}
        self._allocations: dict[str | None, Row] = {row["run_id"]: row for row in allocations}

    def owner_of(self, symptom: Symptom) -> str | None:
        return self._allocations.get(symptom.run_id, {}).get("user_name")

    def cost_of(self, symptoms: Sequence[Symptom]) -> Cost:
        costliest_last = sorted(symptoms, key=lambda symptom: symptom.lost_share or 0)
        shares = {s.run_id: s.lost_share for s in costliest_last if s.run_id and s.lost_share}
        if not shares:
            return Cost()
        rate = median(share * self._gpus(run_id) for run_id, share in shares.items())
        # Several captures of one allocation count its hours once.
        timed = grouped(sorted(filter(self._nanoseconds, shares)), self._allocation_id)
        if not timed:
            return Cost(None, rate, "rate")
        lost = sum(
            fmean(shares[run_id] for run_id in runs) * self._gpus(runs[0]) * max(map(self._nanoseconds, runs))
            for runs in timed
        )
        is_scheduled = any(runs[0] in self._allocations for runs in timed)
        return Cost(lost / _NS_PER_HOUR, rate, "scheduler" if is_scheduled else "log")

    def _gpus(self, run_id: str) -> int:
        allocation, run = self._allocations.get(run_id, {}), self._runs.get(run_id, {})
        return int(allocation.get("gpu_count") or run.get("world_size") or run.get("rank_count") or 1)

    def _nanoseconds(self, run_id: str) -> int:
        allocation, run = self._allocations.get(run_id, {}), self._runs.get(run_id, {})
        return int(allocation.get("elapsed_ns") or run.get("logged_ns") or 0)

    def _allocation_id(self, run_id: str) -> str:
        return (self._allocations.get(run_id) or self._runs[run_id])["scheduler_id"] or run_id
