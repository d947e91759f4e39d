"""Each peer's running totals at the same points of the job, so that any stretch of it can be compared step by step."""

import math
from collections.abc import Mapping
from enum import IntEnum
from typing import Any

import numpy as np

from ...intervals import Busy, Integers
from .align import UNMATCHED, best_pairing
from .calls import Calls, Lane, longest
from .matching import Matches

_MOST_PARTS = 24  # A longer capture has several steps to a part.
_POINTS_IN_PART = 8

Span = Mapping[str, Any]


class Total(IntEnum):
    ELAPSED = 0
    WAIT = 1
    HEAD_START = 2  # wait for ranks whose profilers started later, which `WAIT` leaves out
    OWN = 3  # time not stalled in communication: compute, and whatever keeps the host from launching it
    COMPUTE = 4
    LEAD = 5  # how much longer the other ranks of its collectives were in them
    CALLS = 6


class Progress:
    """`totals[total, rank, point]`, NaN where the rank did not capture the point.

    The points are landmarks: calls of one collective that all peers run. Point 0 is the capture's start, for the ranks
    that captured the first of those calls.
    """

    def __init__(self, calls: Calls, matches: Matches, spans: Mapping[int, Span]) -> None:
        lane = _landmarks(calls, matches, spans)
        offsets = _offsets(calls, matches, lane)
        first = sorted(offsets.values())[(len(lane) - 1) // 2]
        last = max(offsets[rank] + len(rows) - 1 for rank, rows in lane.items())
        self.ranks = list(lane)
        self._per_step = max(len(lane[longest(lane)]) / _step_count(lane, spans), 1)
        self._per_part = self._per_step * np.ceil((last + 1 - first) / self._per_step / _MOST_PARTS)
        back = np.arange(0, last - first + 0.5, self._per_part / _POINTS_IN_PART)
        points = np.unique(last - back.round().astype(np.int64))
        self._positions = np.r_[first - 1, points]
        self.totals = np.full((len(Total), len(lane), len(points) + 1), np.nan)
        for index, (rank, rows) in enumerate(lane.items()):
            own = points - offsets[rank]
            is_captured = (own >= 0) & (own < len(rows))
            totals = _running_totals(calls, matches, rank, rows[own[is_captured]], spans[rank]["start_ns"])
            self.totals[:, index, 1:][:, is_captured] = totals
        has_first = [index for index, rank in enumerate(lane) if offsets[rank] == first]
        is_whole = _begin_whole(calls, {self.ranks[index]: lane[self.ranks[index]] for index in has_first})
        self.totals[:, np.array(has_first)[is_whole], 0] = 0
        is_known = ~np.isnan(self.totals[Total.ELAPSED])
        self._firsts = is_known.argmax(axis=1)
        self._lasts = np.where(is_known.any(axis=1), len(points) - is_known[:, ::-1].argmax(axis=1), -1)
        self._sorted_firsts, self._sorted_lasts = np.sort(self._firsts), np.sort(self._lasts)[::-1]

    def stretch(self, index: int) -> tuple[int, int] | None:
        """The most of a rank's capture that enough of its peers share: a short file costs the others nothing."""
        others = len(self.ranks) - 1
        for share in (1 / 2, 3 / 4, 1):
            peers = int(np.ceil(share * others))  # The rank is at its own bound or inside it, so it is counted too.
            first = int(max(self._firsts[index], self._sorted_firsts[peers]))
            last = int(min(self._lasts[index], self._sorted_lasts[peers]))
            is_long = last > first and self._positions[last] - self._positions[first] > self._per_step / 2
            if is_long and self.covering(first, last).sum() - 1 >= others / 3:
                return first, last
        return None

    def covering(self, first: int, last: int) -> np.ndarray:
        is_covering: np.ndarray = (self._firsts <= first) & (self._lasts >= last)
        return is_covering

    def begins_midway(self, first: int, last: int) -> bool:
        parts = (self._positions[last] - self._positions[first]) / self._per_part
        return bool(abs(parts - round(parts)) > 0.05)

    def steps(self, members: Integers, first: int, last: int) -> np.ndarray:
        """`[total, step, rank]`, counted back from the end. The first takes in, or lacks, up to half a step."""
        count = max(round((self._positions[last] - self._positions[first]) / self._per_part), 1)
        wanted = self._positions[last] - self._per_part * np.arange(count)[::-1]
        edges = np.unique(np.r_[first, abs(self._positions[:, None] - wanted).argmin(axis=0)])
        return np.diff(self.totals[:, members[:, None], edges]).swapaxes(1, 2)


def _landmarks(calls: Calls, matches: Matches, spans: Mapping[int, Span]) -> Lane:
    """The collective that covers most of the capture. One that synchronises marks the same work on all ranks."""

    def worth(lane: Lane) -> tuple[float, int]:
        covered = sum(int(calls.end[rows[-1]]) - spans[rank]["start_ns"] for rank, rows in lane.items())
        recurs = len(lane[longest(lane)]) >= _step_count(lane, spans) / 2
        is_sync = matches.is_sync[next(iter(lane.values()))[0]]
        return covered * (1 if is_sync else 0.4) * (1 if recurs else 0.3), sum(map(len, lane.values()))

    return max(calls.peer_lanes(np.concatenate([calls.by_rank[rank] for rank in spans])), key=worth)


def _step_count(lane: Lane, spans: Mapping[int, Span]) -> int:
    """Of the rank with most landmarks. A step may lack its mark, and a mark its kernels."""
    span, landmarks = spans[longest(lane)], len(lane[longest(lane)])
    if not span["step_ns"]:
        return int(span["cycle_count"] or 1)
    lengths, marked = span["duration_ns"] / span["step_ns"], span["step_count"]
    if round(lengths) == marked and not landmarks % marked:  # Uneven steps outlast so many median ones.
        return int(marked)
    most = min(marked + 1, max(math.ceil(lengths - 0.15), 1))
    return int(
        next(
            (count for count in (most, most - 1) if count > most / 2 and not landmarks % count),
            min(most, marked),
        )
    )


def _offsets(calls: Calls, matches: Matches, lane: Lane) -> dict[int, int]:
    """The position of each rank's first landmark. A call shared with a rank already placed settles it."""
    reference = calls.series(lane[longest(lane)])
    positions = np.full(matches.index.max() + 2, UNMATCHED)  # by call; the last stands for unmatched ones
    offsets = {}
    for rank in sorted(lane, key=lambda rank: -len(lane[rank])):
        index = matches.index[lane[rank]]
        placed = np.flatnonzero(positions[index] != UNMATCHED)
        if len(placed):
            offsets[rank] = int(np.sort(positions[index[placed]] - placed)[len(placed) // 2])
        elif len(index) == len(reference):  # They share no call, so their times say nothing against the plain reading.
            offsets[rank] = 0
        else:
            offsets[rank] = best_pairing(reference, calls.series(lane[rank])).offset
        positions[index[index >= 0]] = np.flatnonzero(index >= 0) + offsets[rank]
    return offsets


def _begin_whole(calls: Calls, lane: Lane) -> np.ndarray:
    """For each rank, whether it recorded as much as the others before their first landmark. Its pace may differ."""
    first, last = (np.array([rows[at] for rows in lane.values()]) for at in (0, -1))
    earlier_calls = first - np.array([calls.by_rank[rank][0] for rank in lane])
    counts = np.array([len(rows) for rows in lane.values()])
    work = calls.compute_before[first] * counts / np.maximum(calls.compute_before[last], 1)
    usual_calls, usual_work = (np.sort(each)[len(lane) // 2] for each in (earlier_calls, work))
    is_whole: np.ndarray = (earlier_calls >= usual_calls) & ((work >= 0.6 * usual_work) | (usual_work < 0.1))
    return is_whole if is_whole.sum() > 1 or (counts > 1).all() else np.ones(len(lane), bool)


def _running_totals(calls: Calls, matches: Matches, rank: int, landmarks: Integers, start_ns: int) -> np.ndarray:
    """A call starts when its rank has done the work before it, and ends when its wait is over."""
    rows = calls.by_rank[rank]
    start, end = calls.start[landmarks], calls.end[landmarks]
    stalled = Busy(calls.end[rows] - calls.stall[rows], calls.end[rows])
    wait_start = calls.start[rows] + matches.head_start[rows]
    totals = {
        Total.ELAPSED: end - start_ns,
        Total.WAIT: Busy(wait_start, calls.start[rows] + matches.blocked[rows]).until(end),
        Total.HEAD_START: Busy(calls.start[rows], wait_start).until(end),
        Total.OWN: start - start_ns - stalled.until(start),
        Total.COMPUTE: calls.compute_before[landmarks],
        Total.LEAD: np.cumsum(matches.lead[rows])[landmarks - rows[0]],
        Total.CALLS: landmarks - rows[0] + 1,
    }
    return np.array([totals[total] for total in Total], np.float64)
