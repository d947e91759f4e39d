"""Cuts a run's timelines into steps, and splits each rank's step into compute, host time and transfers."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ...intervals import Busy, Integers

_LEAST_STEPS = 2  # One step cannot tell a pause from a habit.
_LEAST_PASS = 0.2  # of a rank's compute per send: less between two sends is a copy, not a pass through the model
_QUICK_SENDS = 0.1  # the share of sends taken to have found their partner ready

Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class Work:
    """Times are `[rank, step]`, in nanoseconds. A job without a pipeline is one stage."""

    ranks: Integers
    stage: Integers  # 0 for the first
    replica: Integers  # the rank's place in its stage
    microbatches: np.ndarray  # `[microbatch, replica, step]`: each one's share of the work
    update_ns: float  # the part of `compute` that all stages run at once, after the step's last call
    compute: np.ndarray
    idle: np.ndarray
    transfer: np.ndarray  # communication that nothing hides, even on the last rank to arrive
    hidden: np.ndarray  # the rest of the transfers
    unsplit: np.ndarray  # the part of `transfer` that may be a wait for a rank that was not captured

    @property
    def stages(self) -> list[np.ndarray]:
        return [self.stage == stage for stage in range(self.stage.max() + 1)]


def work_of(ranks: pa.Table, calls: pa.Table) -> Work | None:
    """Of the ranks that captured the usual number of whole steps. `calls` are in order of rank and start."""
    span, call = _columns(ranks), _columns(calls)
    counts = np.bincount(np.searchsorted(span["rank"], call["rank"]), minlength=len(ranks))
    step_count = int(np.bincount(span["step_count"]).argmax())
    if step_count < _LEAST_STEPS:
        return None
    is_whole = (span["step_count"] == step_count) & (counts > 0) & (counts % step_count == 0)
    groups, stage = np.unique(span["peer_group"], return_inverse=True)
    if 2 * is_whole.sum() <= len(ranks) or len(np.unique(stage[is_whole])) < len(groups) or _lacks_stage(span, stage):
        return None
    span = {name: values[is_whole] for name, values in (span | {"stage": stage}).items()}
    is_kept = np.repeat(is_whole, counts)
    steps = _Steps(span, {name: values[is_kept] for name, values in call.items()}, counts[is_whole], step_count)
    return steps.work() if len(groups) == 1 or steps.all_stages_send() else None


def _lacks_stage(span: Columns, stage: Integers) -> bool:
    """Where only some ranks were captured, the stages seen must be equal blocks that make up the job."""
    size, rest = divmod(span["world_size"][0], stage.max() + 1)
    return bool(stage.any() and len(stage) < span["world_size"][0] and (rest or (span["rank"] // size != stage).any()))


def _columns(rows: pa.Table) -> Columns:
    return {name: rows[name].to_numpy() for name in rows.column_names}


class _Steps:
    """Each step makes equally many calls, and is cut where its last one starts: there a rank has done its share."""

    def __init__(self, span: Columns, call: Columns, counts: Integers, step_count: int) -> None:
        self._span, self._call, self._shape = span, call, (len(counts), step_count)
        self._owner = np.repeat(np.arange(len(counts)), counts)
        self._stage = span["stage"][self._owner]
        self._replica = np.unique(span["rank"] - span["peer_group"], return_inverse=True)[1]
        per_step = np.repeat(counts // step_count, step_count)
        self._cell = np.repeat(np.arange(len(per_step)), per_step)
        self._cuts = (np.cumsum(per_step) - 1).reshape(self._shape)
        # The timelines are laid end to end, so that one union of intervals serves all ranks.
        self._last = np.cumsum(span["duration_ns"])
        self._first = self._last - span["duration_ns"]
        self._start = call["start_ns"] + (self._first - span["start_ns"])[self._owner]
        self._end = self._start + call["duration_ns"]
        self._is_send = call["is_send"] & bool(span["stage"].any())

    def all_stages_send(self) -> bool:
        return len(np.unique(self._stage[self._is_send])) > int(self._stage.max())

    def work(self) -> Work:
        span, call = self._span, self._call
        compute = _by_step(0 * self._first, call["compute_before_ns"][self._cuts], span["compute_busy_ns"])
        stalled = self._covered(call["stall_ns"])
        idle = np.maximum(_by_step(self._first, self._start[self._cuts], self._last) - compute - stalled, 0)
        idle[:, 0] = np.maximum(idle[:, 0], idle[:, 1:].min(axis=1))  # A capture begins with its first kernel.
        exposed = self._exposed()
        after_calls = span["compute_busy_ns"] - call["compute_before_ns"][self._cuts[:, -1]]
        return Work(
            ranks=span["rank"],
            stage=span["stage"],
            replica=self._replica,
            microbatches=self._microbatches(),
            update_ns=self._least_of_stages(after_calls) if self._is_send.any() else 0,
            compute=compute,
            idle=idle,
            transfer=self._covered(exposed),
            hidden=self._covered(np.maximum(call["transfer_ns"] - exposed, 0), before=exposed),
            unsplit=self._covered(np.where(call["is_complete"] | self._is_send, 0, exposed)),
        )

    def _exposed(self) -> Integers:
        """A collective's least stall on any rank has no wait in it. Nor have the busiest stage's quickest sends."""
        index, stall = self._call["call_index"], self._call["stall_ns"]
        least = np.full(index.max() + 2, stall.max())
        np.minimum.at(least, index, stall)
        exposed: Integers = np.where(index < 0, stall, least[index])
        if self._is_send.any():
            sends = (stall[self._is_send & (self._stage == stage)] for stage in np.unique(self._stage))
            quick = min(np.quantile(stalls, _QUICK_SENDS, method="lower") for stalls in sends)
            exposed[self._is_send] = np.minimum(stall[self._is_send], quick)
        return exposed

    def _covered(self, length: Integers, before: Integers | int = 0) -> np.ndarray:
        """The time in each step that the calls' last `length` covers."""
        end = self._end - before
        busy = Busy(end - length, end, where=length > 0)
        return _by_step(*map(busy.until, (self._first, self._start[self._cuts], self._last)))

    def _microbatches(self) -> np.ndarray:
        """The last stage runs each forward and backward with no send between, so its passes are the microbatches."""
        grid = (self._replica.max() + 1, self._shape[1])
        sends = self._is_send & (self._stage == self._stage.max())
        owner, cell = self._owner[sends], self._cell[sends]
        between = np.diff(self._call["compute_before_ns"][sends])
        per_send = self._span["compute_busy_ns"][owner] / np.bincount(owner)[owner]
        is_pass = (np.diff(cell) == 0) & (between > _LEAST_PASS * per_send[1:])
        if not is_pass.any():
            return np.ones((1, *grid))
        cells, counts = np.unique(cell[1:][is_pass], return_counts=True)
        count = int(np.bincount(counts).argmax())
        passes = between[is_pass][np.repeat(counts == count, counts)].reshape(-1, count).T
        owners, steps = np.divmod(cells[counts == count], grid[1])
        shares = np.full((count, *grid), 1 / count)
        shares[:, self._replica[owners], steps] = passes / passes.sum(axis=0)
        return shares

    def _least_of_stages(self, values: Integers) -> float:
        stage = self._span["stage"]
        return min(float(np.median(values[stage == each])) for each in np.unique(stage))


def _by_step(first: Integers, at_cuts: Integers, last: Integers) -> np.ndarray:
    """From running totals. What follows the last cut stands in for what the first step's capture lacks."""
    steps: np.ndarray = np.diff(at_cuts, axis=1, prepend=first[:, None]).astype(np.float64)
    steps[:, 0] += last - at_cuts[:, -1]
    return steps
