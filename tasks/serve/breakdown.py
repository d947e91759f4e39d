"""A run's mean step, in parts that add up to it: for all of its GPUs together, and for each rank."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from duckdb import DuckDBPyConnection as Database

from ..derive.steps.means import MEANS_OF_STEADY_STEPS, STEADY_STEPS
from ..sql import sql
from .query.database import Row

PARTS = {
    "compute_ns": "compute",
    "exposed_comm_ns": "exposed communication",
    "exposed_memory_ns": "exposed copies",
    "other_work_ns": "GPU work from outside the step",
    "host_ns": "idle",
}
# The host's step can outlast these parts, as in a capture of one step, which shows no gap between steps.
ALL_PARTS = PARTS | {"rest_ns": "before and after its GPU work"}
IDLE_CAUSES = {
    "idle_loading_ns": "loading data",
    "idle_gc_ns": "collecting garbage",
    "idle_sync_ns": "synchronising",
    "idle_launch_ns": "launching small kernels",
    "idle_other_ns": "unexplained",
}

_STEPS = f"FROM ({STEADY_STEPS}) WHERE run_id IN (SELECT unnest($run_ids::VARCHAR[]))"
_RANKS_AS_RUNS = "SELECT * REPLACE ({'run': run_id, 'rank': rank} AS run_id) FROM steps WHERE rank IS NOT NULL"


@dataclass(frozen=True)
class MeanStep:
    parts: Mapping[str, float]  # in ns, by the keys of `ALL_PARTS`
    idle_causes: Mapping[str, float]  # the split of `host_ns`, by the keys of `IDLE_CAUSES`
    step_count: int  # of all its GPUs together
    gpu_count: int
    warm_up_ns: float | None  # the longest of the first steps that were left out

    @property
    def step_ns(self) -> float:
        return sum(self.parts.values())

    @classmethod
    def of(cls, mean: Row) -> "MeanStep":
        parts = {column: mean[column] for column in PARTS}
        parts["rest_ns"] = max(0, (mean["duration_ns"] or 0) - sum(parts.values()))
        causes = {column: mean[column] or 0 for column in IDLE_CAUSES}
        return cls(parts, causes, mean["step_count"], mean["gpu_count"], mean["warm_up_ns"])


def mean_steps(database: Database, run_ids: Collection[str]) -> dict[str, MeanStep]:
    """By run, for those whose steps have times."""
    steps = database.sql(_STEPS, params={"run_ids": list(run_ids)}).to_arrow_table()
    return {mean["run_id"]: MeanStep.of(mean) for mean in sql(MEANS_OF_STEADY_STEPS, steady_steps=steps).to_pylist()}


def mean_steps_by_rank(database: Database, run_ids: Collection[str]) -> dict[str, dict[int, MeanStep]]:
    """By run and then by rank, in order."""
    steps = database.sql(_STEPS, params={"run_ids": list(run_ids)}).to_arrow_table()
    by_rank = sql(_RANKS_AS_RUNS, steps=steps)
    runs: dict[str, dict[int, MeanStep]] = {}
    for mean in sql(f"{MEANS_OF_STEADY_STEPS} ORDER BY run_id", steady_steps=by_rank).to_pylist():
        runs.setdefault(mean["run_id"]["run"], {})[mean["run_id"]["rank"]] = MeanStep.of(mean)
    return runs
