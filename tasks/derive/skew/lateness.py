"""Judges the ranks of one peer group from their timelines."""

from collections import defaultdict
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ...options import Thresholds
from .progress import Progress, Total
from .verdicts import PAUSE_LEFT_OUT, POOR_MATCH, Comparison, Doubt, verdict

_MOST_PARTS = 16
_PARTS_WITHOUT_STEPS = 8
_PEERS_TO_TELL_CHANCE = 4


class Steps(NamedTuple):
    length_ns: float
    most: int  # in any one capture


def judge_peers(
    progress: Progress, steps: Steps | None, thresholds: Thresholds
) -> tuple[dict[int, dict[str, Any]], dict[int, float]]:
    """Each rank's columns of `rank_skew`, and each straggler's delay as a share of the time."""
    judged: dict[int, dict[str, Any]] = {rank: {"evidence": POOR_MATCH} for rank in progress.ranks}
    stretches = defaultdict(list)
    for index in range(len(progress.ranks) if len(progress.ranks) > 1 else 0):
        if bounds := progress.stretch(index):
            stretches[bounds].append(index)
    delays = {}
    for bounds, indices in stretches.items():
        members = np.flatnonzero(progress.covering(*bounds))
        parts, is_one_step = _parts(progress, members, *bounds, steps)
        stretch = _Stretch(parts, is_one_step, progress.has_sends, thresholds)
        for index, place in zip(indices, np.searchsorted(members, indices).tolist(), strict=True):
            rank, (found, columns) = progress.ranks[index], stretch.judge(place)
            if found.captured_ns > (steps.length_ns / 2 if steps else 0):
                judged[rank] = columns
                if columns["is_straggler"]:
                    delays[rank] = found.delay_ns / found.captured_ns
    return judged, delays


def _parts(
    progress: Progress, members: np.ndarray, first: int, last: int, steps: Steps | None
) -> tuple[np.ndarray, bool]:
    """`[total, part, rank]`, in parts of about a step; and whether the stretch is only one step."""
    elapsed = np.median(progress.totals[Total.ELAPSED, members, last] - progress.totals[Total.ELAPSED, members, first])
    count = min(round(elapsed / steps.length_ns), steps.most) if steps else None
    parts = min(count if count and count > 1 else _PARTS_WITHOUT_STEPS, _MOST_PARTS, last - first)
    edges = np.linspace(first, last, parts + 1).round().astype(np.int64)
    return np.diff(progress.totals[:, members[:, None], edges]).swapaxes(1, 2), count is not None and count < 2


def medians_of_others(values: np.ndarray) -> np.ndarray:
    """Along the last axis: for each value, the median of the rest."""
    order = np.argsort(values, axis=-1, kind="stable")
    ordered, places = np.take_along_axis(values, order, -1), np.argsort(order, axis=-1)
    others = values.shape[-1] - 1
    low, high = (np.take_along_axis(ordered, at + (places <= at), -1) for at in ((others - 1) // 2, others // 2))
    medians: np.ndarray = (low + high) / 2
    return medians


class _Stretch:
    """The ranks that captured one stretch of the job."""

    def __init__(self, parts: np.ndarray, is_one_step: bool, has_sends: bool, thresholds: Thresholds) -> None:
        self._parts, self._is_one_step, self._has_sends, self._thresholds = parts, is_one_step, has_sends, thresholds
        self._totals = parts.sum(axis=1)
        self._least_gap = thresholds.late_share * np.median(self._totals[Total.ELAPSED]) / 2
        self._is_slower_half = _slower_half(self._totals[Total.OWN], self._least_gap)
        self._peer = self._median_peer(self._totals)
        self._gaps = (parts[Total.OWN] - self._median_peer(parts[Total.OWN])).T
        self._first_wait_gaps = self._median_peer(parts[Total.WAIT, 0]) - parts[Total.WAIT, 0]
        self._own_without_pause = self._totals[Total.OWN] - self._gaps.max(axis=1)

    def judge(self, place: int) -> tuple[Comparison, dict[str, Any]]:
        found = self._comparison(place)
        columns = self._verdict(place, found)
        if not columns["is_straggler"] and self._without_pause and self._without_pause[0] != place:
            calm = self._without_pause[1]
            again = calm._comparison(place)
            if (second := calm._verdict(place, again))["is_straggler"]:
                return again, second | {"evidence": f"{second['evidence']} {PAUSE_LEFT_OUT}"}
        return found, columns

    @cached_property
    def _without_pause(self) -> "tuple[int, _Stretch] | None":
        """One rank's single long pause must not hide another's fault: that rank, and the stretch without its pause."""
        excess = self._gaps - np.median(self._gaps, axis=1, keepdims=True)
        place, part = np.unravel_index(excess.argmax(), excess.shape)
        others = np.delete(excess[place], part)
        if len(others) < 2 or excess[place, part] < max(self._least_gap, 3 * abs(others).max()):
            return None
        calm = np.delete(self._parts, part, axis=1)
        return int(place), _Stretch(calm, self._is_one_step, self._has_sends, self._thresholds)

    def _median_peer(self, values: np.ndarray) -> np.ndarray:
        quicker = np.median(values[..., ~self._is_slower_half], axis=-1, keepdims=True)
        return np.where(self._is_slower_half, quicker, medians_of_others(values))

    def _comparison(self, place: int) -> Comparison:
        own, peer = self._totals[:, place].tolist(), self._peer[:, place].tolist()
        has_compute = peer[Total.COMPUTE] > 0
        return Comparison(
            peer_count=int((~self._is_slower_half).sum()) if self._is_slower_half[place] else len(self._gaps) - 1,
            captured_ns=peer[Total.ELAPSED],
            own_wait_ns=own[Total.WAIT],
            peer_wait_ns=peer[Total.WAIT],
            delay_ns=own[Total.OWN] - peer[Total.OWN],
            compute_ratio=own[Total.COMPUTE] / peer[Total.COMPUTE] if has_compute else None,
            excess_compute_ns=own[Total.COMPUTE] - peer[Total.COMPUTE] if has_compute else None,
        )

    def _verdict(self, place: int, found: Comparison) -> dict[str, Any]:
        bar = self._thresholds.late_share * found.captured_ns
        if found.is_late(self._thresholds):
            return verdict(found, True, self._doubt(place, found, bar), self._thresholds)
        # Much slower by itself, with no wait to show for it: it must not pass for healthy.
        is_unexplained = found.delay_ns >= 2 * bar and not self._doubt(place, found, bar)
        return verdict(found, is_unexplained, "no_wait", self._thresholds)

    def _doubt(self, place: int, found: Comparison, bar: float) -> Doubt | None:
        own, peer, gaps = self._totals[:, place], self._peer[:, place], self._gaps[place]
        if own[Total.COLLECTIVES] < 0.99 * peer[Total.COLLECTIVES] - 2:
            return "missing_calls"
        # Wait can be counted twice, be hidden behind compute, or pass for transfer. A rank's own time cannot.
        ahead_of_latest = self._own_without_pause.max() - self._own_without_pause[place]
        if found.delay_ns < max(bar / 2, ahead_of_latest / 6):
            return "victim"
        if self._has_sends and own[Total.LEAD] < bar / 4 and not found.is_slow(self._thresholds):
            return "sends_only"
        # A delay before the first kernel shows only as the peers' wait, and so does a profiler that started late.
        # That wait may confirm the later parts, but no more.
        filled = np.array([max(gaps[0], min(self._first_wait_gaps[place], gaps.max())), *gaps[1:]])
        is_small = filled.sum() < 2 * bar
        if len(gaps) < 3:
            return None if len(gaps) == 2 and filled.min() >= max(bar / 2, filled.max() / 2) else "short"
        if self._is_one_step and is_small:
            return "short"
        if gaps.sum() - gaps.max() < bar / 4:
            return "short" if self._is_one_step else "one_pause"
        peer_parts = np.delete(self._parts[Total.OWN].T, place, axis=0)
        return None if _is_beyond_noise(filled, peer_parts, is_small) else "noise"


def _slower_half(own_ns: np.ndarray, least_gap_ns: float) -> np.ndarray:
    """Where a clear gap sets half of the ranks apart, or a few more, their median peer would be one of themselves."""
    ordered, count = np.sort(own_ns), len(own_ns)
    splits = range(max(3, int(np.ceil(0.35 * count))), count // 2 + 1)
    split = max(splits, key=lambda at: ordered[at] - ordered[at - 1], default=0)
    is_clear = split and ordered[split] - ordered[split - 1] >= least_gap_ns
    return own_ns >= ordered[split] if is_clear else np.zeros(count, bool)


def _is_beyond_noise(gaps: np.ndarray, peer_parts: np.ndarray, is_small: bool) -> bool:
    """The gap is far above what chance gives the other ranks, or, with too few of those to tell, it is steady."""
    peers, parts = peer_parts.shape
    # The median, because some peers may be slow too. A sample variance's median lies below its mean by this factor.
    variance = np.median((peer_parts - np.median(peer_parts, axis=0)).var(axis=1, ddof=1))
    chance = np.sqrt(parts * variance / (1 - 2 / (9 * (parts - 1))) ** 3)
    # The slowest of many healthy ranks is further out than the slowest of a few.
    stands_out = bool(gaps.sum() >= max(3, 1 + np.sqrt(2 * np.log(peers + 1))) * chance)
    if _steadiness(gaps) >= 3 or (parts > 4 and _steadiness(np.sort(gaps)[1:-1]) >= 5):
        return stands_out or peers < _PEERS_TO_TELL_CHANCE
    # A large gap is not undone by the one part in which a peer paused or warmed up.
    when_early = np.sqrt(2 * np.sum(np.minimum(np.sort(gaps)[0 if is_small else 1 :], 0) ** 2))
    return stands_out and gaps.sum() >= 3 * when_early and (_steadiness(gaps) >= 2 or not is_small)


def _steadiness(gaps: np.ndarray) -> float:
    """The mean in standard errors."""
    return float(gaps.sum() / max(np.sqrt(len(gaps) * gaps.var(ddof=1)), 1))
