"""Each peer's running totals at the same points of the job, so that any stretch of it can be compared."""

from collections.abc import Mapping
from enum import IntEnum

import numpy as np

from ...intervals import Busy, Integers
from .align import UNMATCHED, best_pairing
from .calls import Calls, Lane, longest
from .matching import Matches

_MOST_POINTS = 512


class Total(IntEnum):
    ELAPSED = 0
    WAIT = 1
    OWN = 2  # time not stalled in communication: compute, and whatever keeps the host from launching it
    COMPUTE = 3
    LEAD = 4  # how much longer the other ranks of its collectives were in them
    COLLECTIVES = 5


class Progress:
    """`totals[total, rank, point]`, NaN where the rank did not capture the point.

    The points are calls of one collective that all peers run. Point 0 is the capture's start, for the ranks that
    captured the first of those calls.
    """

    def __init__(self, calls: Calls, matches: Matches, ranks: list[int], starts_ns: Mapping[int, int]) -> None:
        lane = _landmarks(calls, matches, ranks)
        offsets = _offsets(calls, matches, lane)
        first, last = min(offsets.values()), max(offsets[rank] + len(rows) - 1 for rank, rows in lane.items())
        points = np.unique(np.linspace(first, last, _MOST_POINTS).round().astype(np.int64))
        self.ranks = list(lane)
        self.has_sends = any(matches.is_send[calls.by_rank[rank]].any() for rank in ranks)
        self.totals = np.full((len(Total), len(lane), len(points) + 1), np.nan)
        for index, (rank, rows) in enumerate(lane.items()):
            totals = _running_totals(calls, matches, rank, rows, starts_ns[rank])
            own = points - offsets[rank]
            is_captured = (own >= 0) & (own < len(rows))
            self.totals[:, index, 1:][:, is_captured] = totals[:, own[is_captured]]
            if offsets[rank] == first and len(rows) > 1:
                self.totals[:, index, 0] = _before_first(totals)
        self.is_captured = ~np.isnan(self.totals[Total.ELAPSED])
        self.firsts = self.is_captured.argmax(axis=1)
        self.lasts = np.where(self.is_captured.any(axis=1), len(points) - self.is_captured[:, ::-1].argmax(axis=1), -1)

    def stretch(self, index: int) -> tuple[int, int] | None:
        """The most of a rank's capture that enough of its peers share: a short file costs the others nothing."""
        firsts, lasts = np.sort(np.delete(self.firsts, index)), np.sort(np.delete(self.lasts, index))[::-1]
        for share in (1 / 2, 3 / 4, 1):
            peers = int(np.ceil(share * len(firsts)))
            first, last = max(self.firsts[index], firsts[peers - 1]), min(self.lasts[index], lasts[peers - 1])
            if last > max(first, 1) and self.covering(first, last).sum() - 1 >= len(firsts) / 3:
                return int(first), int(last)
        return None

    def covering(self, first: int, last: int) -> np.ndarray:
        is_covering: np.ndarray = (self.firsts <= first) & (self.lasts >= last)
        return is_covering


def _landmarks(calls: Calls, matches: Matches, ranks: list[int]) -> Lane:
    """The collective that best spans the capture. One that synchronises marks the same work on all ranks."""

    def worth(lane: Lane) -> tuple[float, int]:
        span = sum(int(calls.end[rows[-1]] - calls.end[rows[0]]) for rows in lane.values())
        is_sync = matches.is_sync[next(iter(lane.values()))[0]]
        return span * (1 if is_sync else 0.4), sum(map(len, lane.values()))

    return max(calls.peer_lanes(np.concatenate([calls.by_rank[rank] for rank in ranks])), key=worth)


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
        else:
            offsets[rank] = best_pairing(reference, calls.series(lane[rank])).offset
        positions[index[index >= 0]] = np.flatnonzero(index >= 0) + offsets[rank]
    return offsets


def _running_totals(calls: Calls, matches: Matches, rank: int, landmarks: Integers, start_ns: int) -> np.ndarray:
    """A call starts when its rank has done the work before it, and ends when its wait is over."""
    rows = calls.by_rank[rank]
    start, end = calls.start[landmarks], calls.end[landmarks]
    stalled = Busy(calls.end[rows] - calls.stall[rows], calls.end[rows])
    waiting = Busy(calls.start[rows], calls.start[rows] + matches.blocked[rows])
    totals = {
        Total.ELAPSED: end - start_ns,
        Total.WAIT: waiting.until(end),
        Total.OWN: start - start_ns - stalled.until(start),
        Total.COMPUTE: calls.compute_before[landmarks],
        Total.LEAD: np.cumsum(matches.lead[rows])[landmarks - rows[0]],
        Total.COLLECTIVES: np.cumsum(~matches.is_send[rows])[landmarks - rows[0]],
    }
    return np.array([totals[total] for total in Total], np.float64)


def _before_first(totals: np.ndarray) -> np.ndarray:
    """Profilers start at different moments, so the first wait counts for no more than the longest later one."""
    first, longest_later = totals[:, 0], np.diff(totals).max(axis=1)
    wait = min(first[Total.WAIT], longest_later[Total.WAIT])
    elapsed = min(first[Total.ELAPSED] - first[Total.WAIT] + wait, longest_later[Total.ELAPSED])
    before: np.ndarray = first.copy()
    before[[Total.ELAPSED, Total.WAIT]] -= max(elapsed, wait), wait
    return before
