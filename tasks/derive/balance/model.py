"""How long a step takes, given each rank's work; and that work with one imbalance after another taken out."""

from dataclasses import replace

import numpy as np

from .work import Work

_FORWARD = 1 / 3  # of a microbatch's compute


def step_ns(work: Work) -> float:
    """The median step: until the last rank has done its work, and then the transfers."""
    return float(np.median(_replayed(work).max(axis=(0, 1)) + typical(work, work.transfer).max(axis=0)))


def _replayed(work: Work) -> np.ndarray:
    """`[stage, replica, step]`: when each rank ends, under the schedule "one forward, one backward".

    Stage `s` runs the forward of microbatch `i` at tick `s + 2i`, and its backward at `2 * stages - 1 - s + 2i`.
    """
    stages, microbatches = len(work.stages), len(work.microbatches)
    passes = _on_grid(work, np.maximum(work.compute - work.update_ns, 0))
    clock = _on_grid(work, work.idle)
    for tick in range(2 * (stages + microbatches - 1)):
        handovers = set()
        for stage in range(stages):
            is_forward = (tick - stage) % 2 == 0
            batch = (tick - (stage if is_forward else 2 * stages - 1 - stage)) // 2
            if 0 <= batch < microbatches:
                clock[stage] += passes[stage] * work.microbatches[batch] * (_FORWARD if is_forward else 1 - _FORWARD)
                handovers.add(stage if is_forward else stage - 1)
        for stage in handovers - {-1, stages - 1}:  # A send and its receive wait for each other.
            clock[stage : stage + 2] = clock[stage : stage + 2].max(axis=0)
    clock += work.update_ns
    return clock


def _on_grid(work: Work, times: np.ndarray) -> np.ndarray:
    """A rank that was not captured is taken to be its stage's mean."""
    grid = np.repeat(_by_stage(work, times)[:, None], work.replica.max() + 1, axis=1)
    grid[work.stage, work.replica] = times
    return grid


def _by_stage(work: Work, times: np.ndarray, among: np.ndarray | bool = True) -> np.ndarray:
    return np.array([times[stage & among].mean(axis=0) for stage in work.stages])


def typical(work: Work, times: np.ndarray, among: np.ndarray | bool = True) -> np.ndarray:
    """`[stage, step]`: the median rank's."""
    return np.array([np.median(times[stage & among], axis=0) for stage in work.stages])


def as_run(work: Work, is_late_host: np.ndarray) -> Work:
    """A pipeline's ranks may wait for each other on the host, so only a proven delay counts against a rank there."""
    if not work.stage.any():
        return work
    usual = typical(work, work.idle, ~is_late_host)
    delay = np.maximum(work.idle - usual[work.stage], 0) * is_late_host[:, None]
    return replace(work, idle=usual.min(axis=0) + delay)


def repaired(work: Work, is_straggler: np.ndarray) -> Work:
    """The stragglers work as the other ranks of their stage do."""
    compute, idle = (
        np.where(is_straggler[:, None], _by_stage(work, times, ~is_straggler)[work.stage], times)
        for times in (work.compute, work.idle)
    )
    return replace(work, compute=compute, idle=idle)


def without_pauses(work: Work) -> Work:
    """Every host is as quick as the median one."""
    return replace(work, idle=np.broadcast_to(np.median(work.idle, axis=0), work.idle.shape))


def with_even_batches(work: Work) -> Work:
    """A rank keeps only the excess over its stage that it has in every step: no batch explains that."""
    mean = _by_stage(work, work.compute)[work.stage]
    lasting = np.maximum((work.compute - mean).min(axis=1, keepdims=True), 0)
    return replace(with_even_ranks(work), compute=mean + lasting)


def with_even_ranks(work: Work) -> Work:
    equal = np.full_like(work.microbatches, 1 / len(work.microbatches))
    return replace(work, compute=_by_stage(work, work.compute)[work.stage], microbatches=equal)


def with_even_stages(work: Work) -> Work:
    return replace(work, compute=np.broadcast_to(_by_stage(work, work.compute).mean(axis=0), work.compute.shape))
