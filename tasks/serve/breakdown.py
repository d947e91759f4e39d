"""A capture's mean step, in lines of text."""

from collections import Counter
from collections.abc import Iterator

import pyarrow as pa

from ..derive.steps.means import MEAN_STEPS
from ..display import counted, duration
from ..sql import sql

PARTS = {
    "compute_ns": "compute",
    "exposed_comm_ns": "exposed communication",
    "exposed_memory_ns": "exposed copies",
    "other_work_ns": "GPU work from outside the step",
    "host_ns": "idle",
}
IDLE_CAUSES = {
    "idle_loading_ns": "loading data",
    "idle_gc_ns": "collecting garbage",
    "idle_sync_ns": "synchronising",
    "idle_launch_ns": "launching small kernels",
    "idle_other_ns": "unexplained",
}
_BAR_CELLS = 30
_AS_STEPS = "SELECT *, 0 AS run_id, 0 AS report_id, process AS rank, 0 AS pid, 0 AS device FROM times"


def step_lines(step_times: pa.Table) -> Iterator[tuple[str, str]]:
    """Titles and texts, from `STEP_TIMES` as read."""
    means = sql(MEAN_STEPS, steps=sql(_AS_STEPS, times=step_times)).to_pylist()
    for mean in means:
        yield (
            "Steps",
            f"{duration(mean['duration_ns'])} on the host, as the mean of {counted(mean['step_count'], 'step')} "
            f"on {counted(mean['gpu_count'], 'GPU')}; bottleneck: {mean['bottleneck'] or 'cannot tell'}",
        )
        total = sum(mean[column] for column in PARTS) or 1
        for column, name in (PARTS | {column: f"  {name}" for column, name in IDLE_CAUSES.items()}).items():
            if (share := mean[column] / total) >= 0.0005:
                bar = "#" * round(share * _BAR_CELLS) * (column in PARTS)
                yield "", f"{share:6.1%}  {duration(mean[column]):>9}  {name:<25}  {bar}".rstrip()
    rows = step_times.select(["step", "reason"]).to_pylist()
    marked = Counter(row["reason"] for row in rows if row["reason"] and row["step"] is not None)
    yield from (("Steps", f"no times for {counted(count, 'step')}: {reason}") for reason, count in marked.items())
    if not means and not marked:
        yield from (("Steps", f"none: {reason}") for reason in dict.fromkeys(row["reason"] for row in rows))
