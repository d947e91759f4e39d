"""Finds the launches whose times cannot be right. They are missing data: left out, and reported."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..display import counted
from ..intervals import Integers
from .launches import whole

Mask = NDArray[np.bool_]

_SHORT_TICKS = 3  # a kernel that usually lasts no longer than this may be rounded to zero
_LEAST_GAP_NS = 10**9
# Clocks and early launches make neighbours on a stream overlap a little. An overrun is past all three of these.
_LEAST_OVERRUN_NS = 20_000
_LEAST_OVERRUN_SHARE = 0.2  # of the launch
_LEAST_SLOWDOWN = 1.5  # times the kernel's usual duration
_FEWEST_BY_DESIGN = 3
_FEW_GAPS, _MOST_GAP_SHARE = 2, 0.02
_CHUNK, _LOOKAHEAD = 1 << 17, 1 << 10


class Lost(NamedTuple):
    launches: Mask
    problems: list[str]
    leaves_timeline: bool = True  # else the gaps would pass for idle time, and put the ranks' calls out of step

    def removed_from(self, launches: pa.Table) -> pa.Table:
        return launches.filter(~self.launches) if self.problems else launches


def impossible_times(launches: pa.Table, tick_ns: float = 1) -> Lost:
    """Takes the columns of `launch_facts`, with starts as the report prints them.

    `tick_ns` is what the durations were rounded to.
    """
    duration = launches["duration_ns"].to_numpy()
    if not len(duration):
        return Lost(np.zeros(0, bool), [])
    names = whole(launches["kernel"])
    kernel = (names if pa.types.is_integer(names.type) else pc.dictionary_encode(names).indices).to_numpy()
    untimed, overlong = _zero_durations(duration, kernel, tick_ns), np.zeros(len(duration), bool)
    if _is_stated(launches, "start_ns"):
        start = launches["start_ns"].to_numpy()
        untimed |= zero_starts(start)
        if _is_stated(launches, "stream"):
            stated = whole(launches["process"])
            process = (stated.fill_null(-1) if stated.null_count else stated).to_numpy()
            overruns = _overruns(start, duration, (launches["stream"].to_numpy(), process, untimed))
            overlong = _unusually_long(overruns & ~untimed, duration, kernel, untimed)
    causes = {"a start or duration of zero": untimed, "a duration that runs past later kernels of its stream": overlong}
    problems = [
        f"skipped {counted(int(found.sum()), 'kernel')} with {cause}: the profiler lost the true time"
        for cause, found in causes.items()
        if found.any()
    ]
    lost = untimed | overlong
    if problems and _is_stated(launches, "start_ns") and _has_many_gaps(lost, launches["start_ns"].to_numpy()):
        return Lost(lost, [*problems, "so many lie amid the others that only totals were kept, and no timeline"], False)
    return Lost(lost, problems)


def possible_totals(times: pa.Table) -> tuple[pa.Table, list[str]]:
    """A summary in nanoseconds cannot say which launches lost their time, only that a kernel's shortest took none."""
    has_zero = pc.or_kleene(pc.equal(times["total_ns"], 0), pc.equal(times["min_ns"], 0)).fill_null(False)
    if not (count := pc.sum(has_zero).as_py()):
        return times, []
    basis = pc.if_else(has_zero, "estimated", times["basis"])
    times = times.set_column(times.schema.get_field_index("basis"), "basis", basis)
    problem = f"the profiler lost times: launches of zero duration make the means of {counted(count, 'kernel')} too low"
    return times.filter(pc.not_equal(times["total_ns"], 0).fill_null(True)), [problem]


def _is_stated(launches: pa.Table, column: str) -> bool:
    return column in launches.column_names and not launches[column].null_count


def _has_many_gaps(lost: Mask, start: Integers) -> bool:
    """Launches lost at either end only make the capture shorter. One with no start is placed by its row."""
    if lost.all():
        return False
    kept, rows = np.flatnonzero(~lost), np.flatnonzero(lost)
    by_time = (start[rows] > start[kept].min()) & (start[rows] < start[kept].max())
    is_amid = np.where(start[rows] == 0, (rows > kept[0]) & (rows < kept[-1]), by_time)
    return bool(is_amid.sum() > max(_FEW_GAPS, _MOST_GAP_SHARE * len(lost)))


def _zero_durations(duration: Integers, kernel: Integers, tick_ns: float) -> Mask:
    is_zero: Mask = duration == 0
    if tick_ns > 1 and is_zero.any() and not is_zero.all():
        is_zero &= (_usual(duration, kernel, ~is_zero) > _SHORT_TICKS * tick_ns)[kernel]
    return is_zero


def zero_starts(start: Integers) -> Mask:
    """Zero is a real start where the capture's clock begins with it, and none where the others come far later."""
    is_zero: Mask = start == 0
    if not is_zero.any() or is_zero.all():
        return np.zeros_like(is_zero)
    first = int(start[~is_zero].min())
    return is_zero & (first > _LEAST_GAP_NS + int(start.max()) - first)


def _overruns(start: Integers, duration: Integers, lane: tuple[np.ndarray, ...]) -> Mask:
    """The launches that end well after a later one of their lane has ended. One that only starts early is not."""
    order = np.lexsort((duration, start, *lane))
    found = np.zeros(len(start), bool)
    for first in range(0, len(order), _CHUNK):
        rows = order[first : first + _CHUNK + _LOOKAHEAD]
        changes = np.any([np.diff(key[rows]) != 0 for key in lane], axis=0)
        for in_lane in np.split(rows, np.flatnonzero(changes) + 1):
            end = start[in_lane] + duration[in_lane]
            overrun = end - np.minimum.accumulate(end[::-1])[::-1]
            found[in_lane] |= overrun > np.maximum(_LEAST_OVERRUN_NS, _LEAST_OVERRUN_SHARE * duration[in_lane])
    return found


def _unusually_long(overruns: Mask, duration: Integers, kernel: Integers, untimed: Mask) -> Mask:
    """The branches of a CUDA graph run side by side, may be recorded on one stream, and take their usual time."""
    if not overruns.any():
        return overruns
    rows = np.flatnonzero(overruns)
    suspects = kernel[rows]
    usual = _usual(duration, kernel, np.isin(kernel, suspects) & ~overruns & ~untimed)[suspects]
    is_rare = np.bincount(suspects)[suspects] < _FEWEST_BY_DESIGN
    overruns[rows] = np.where(usual > 0, duration[rows] > _LEAST_SLOWDOWN * usual, is_rare)
    return overruns


def _usual(duration: Integers, kernel: Integers, among: Mask) -> Integers:
    """Each kernel's median duration among these launches; zero if it has none."""
    usual = np.zeros(kernel.max() + 1, np.int64)
    duration, kernel = duration[among], kernel[among]
    counts = np.bincount(kernel)
    middles = (np.cumsum(counts) - counts + (counts - 1) // 2)[counts > 0]
    usual[np.flatnonzero(counts)] = duration[np.lexsort((duration, kernel))[middles]]
    return usual
