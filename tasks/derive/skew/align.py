"""Lines one rank's sequence of collectives up with another's, without trusting their clocks.

A collective ends at about the same moment on all of its ranks. So the right offset is the one at which the gaps between
ends agree, whatever the clocks say. Sizes, and the compute between calls, settle what the gaps leave open.
"""

from dataclasses import dataclass

import numpy as np

from ...intervals import Integers

UNMATCHED = np.iinfo(np.int64).min
_CLOCK_DRIFT = 1e-4  # Two hosts' clocks part by less than this share of the time.
_STRAY_SHARE = 0.05  # So many calls may disagree in a right pairing, since profilers drop records.
_MATCHED_SHARE = 0.8  # Matching call by call is believed if it places so many of them.
_UNLIKE_WORK = 5  # Ranks of one stage never differ by this factor in the compute between two calls.
_SLIGHT_WORK = 0.25  # of the mean compute between two calls. Less than this may differ by any factor.
_SEARCHED_OFFSETS = 6  # The search by pattern is rough, so its best few are costed in full.
# A pairing's cost is its misfit in the gaps between calls, plus these.
_WORK_WEIGHT = 0.25  # Compute differs between ranks by itself, so it only breaks ties.
_SIZE_WEIGHT = 10  # Sizes are exact, so a mismatch all but rules an offset out.
_SHIFT_PENALTY = 4  # Jobs repeat themselves, so several offsets fit. Captures mostly share their start or their end.
_CLOSE_COST = 1.5  # Costs within this factor of the least are a tie.


@dataclass(frozen=True)
class Series:
    """One rank's calls of one kind, in order."""

    start: Integers
    end: Integers
    size: Integers  # -1 where unknown, or where ranks may differ
    compute_before: Integers

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, part: slice) -> "Series":
        return Series(self.start[part], self.end[part], self.size[part], self.compute_before[part])


class Pairing:
    """The rank's call `i` beside the reference's call `i + offset`."""

    def __init__(self, reference: Series, series: Series, offset: int) -> None:
        self.reference, self.series, self.offset = reference, series, offset
        first, last = max(0, -offset), min(len(series), len(reference) - offset)
        self.count = last - first
        self._ours, self._theirs = series[first:last], reference[first + offset : last + offset]

    @property
    def size_mismatch(self) -> float:
        return float(np.mean(self._ours.size != self._theirs.size))

    @property
    def clock_offset(self) -> int:
        """How far the rank's clock is ahead, if this pairing is right."""
        return int(np.sort(self._ours.end - self._theirs.end)[self.count // 2])

    def differences(self) -> tuple[Integers, Integers]:
        """How much later than the reference's each of the rank's calls starts, and ends."""
        return self._ours.start - self._theirs.start, self._ours.end - self._theirs.end

    def works_alike(self) -> bool:
        """Neither rank computes at length between two calls where the other does next to nothing."""
        work, their_work = _shares(self._ours.compute_before), _shares(self._theirs.compute_before)
        more, less = np.maximum(work, their_work), np.minimum(work, their_work)
        return not ((more > _SLIGHT_WORK / self.count) & (more > _UNLIKE_WORK * less)).any()

    def runs_together(self, on_one_clock: bool = False) -> bool:
        """The ranks of a collective are all in it at some moment. Does one clock offset make that so, nearly always?"""
        strays = int(_STRAY_SHARE * self.count)
        least = np.sort(self._ours.start - self._theirs.end)[-1 - strays]
        most = np.sort(self._ours.end - self._theirs.start)[strays]
        if on_one_clock:
            return bool(least <= 0 <= most)
        return bool(least <= most + _CLOCK_DRIFT * (self.series.end[-1] - self.series.start[0]))

    @property
    def cost(self) -> float:
        """About zero for the right offset."""
        if self.count < 2:
            return 1 + _SIZE_WEIGHT * self.size_mismatch
        gaps, their_gaps = np.diff(self._ours.end), np.diff(self._theirs.end)
        pace = np.abs(gaps - their_gaps).sum() / max(np.abs(their_gaps).sum(), 1)
        work = np.abs(_shares(self._ours.compute_before) - _shares(self._theirs.compute_before)).sum()
        misfit = pace + _WORK_WEIGHT * work + _SIZE_WEIGHT * self.size_mismatch
        # A short overlap fits by chance more easily.
        return float(misfit) * min(len(self.series), len(self.reference)) / self.count


def best_pairing(reference: Series, series: Series) -> Pairing:
    least = (min(len(series), len(reference)) + 2) // 3  # A third of the shorter one must be paired.
    plain = Pairing(reference, series, 0)
    is_whole = len(series) == len(reference) and not plain.size_mismatch
    by_clock = Pairing(reference, series, _offset_by_clock(reference, series))
    if is_whole and not by_clock.offset and plain.runs_together():
        return plain
    if by_clock.count >= least and by_clock.size_mismatch < _STRAY_SHARE and by_clock.runs_together(on_one_clock=True):
        return plain if is_whole and plain.runs_together() and plain.cost < by_clock.cost else by_clock
    flush = {0, len(reference) - len(series)}
    offsets = {*flush, by_clock.offset, *_offsets_by_pattern(reference, series, least)}
    pairings = [Pairing(reference, series, offset) for offset in sorted(offsets)]
    costed = [
        (each.cost * (1 if each.offset in flush else _SHIFT_PENALTY), each) for each in pairings if each.count >= least
    ]
    bar = _CLOSE_COST * min(cost for cost, _ in costed) + 1e-6
    close = [pairing for cost, pairing in costed if cost <= bar]
    best = min(close, key=lambda each: (not each.runs_together(), -each.count, abs(each.clock_offset)))
    # Ranks of separate groups have no right offset. Captures of one length are then taken to be of the same steps.
    return plain if is_whole and not (2 * best.count > len(series) and best.runs_together()) else best


def slots_in_group(reference: Series, series: Series) -> Integers:
    """For ranks known to share a group: the position of each call in the reference's order, or `UNMATCHED`."""
    pairing = best_pairing(reference, series)
    slots = np.arange(len(series)) + pairing.offset
    if pairing.size_mismatch or not pairing.runs_together():  # the profiler dropped records in the middle
        clocks = {0, pairing.clock_offset, *(int(series.end[at] - reference.end[at]) for at in (0, -1))}
        by_time = max((_slots_by_time(reference, series, clock) for clock in sorted(clocks, key=abs)), key=_matched)
        if _matched(by_time) >= _MATCHED_SHARE * min(len(series), len(reference)):
            return by_time
        if pairing.size_mismatch or len(series) != len(reference):
            return np.full(len(series), UNMATCHED)
    return slots


def _matched(slots: Integers) -> int:
    return int((slots != UNMATCHED).sum())


def _shares(cumulative: Integers) -> np.ndarray:
    steps: np.ndarray = np.diff(cumulative) / max(cumulative[-1] - cumulative[0], 1)
    return steps


def _nearest(reference: Series, ends: Integers) -> Integers:
    after = np.minimum(np.searchsorted(reference.end, ends), len(reference) - 1)
    before = np.maximum(after - 1, 0)
    return np.where(abs(reference.end[before] - ends) < abs(reference.end[after] - ends), before, after)


def _offset_by_clock(reference: Series, series: Series) -> int:
    offsets, votes = np.unique(_nearest(reference, series.end) - np.arange(len(series)), return_counts=True)
    return int(offsets[np.lexsort((abs(offsets), -votes))[0]])


def _slots_by_time(reference: Series, series: Series, clock_offset: int) -> Integers:
    start, end = series.start - clock_offset, series.end - clock_offset
    slots = _nearest(reference, end)
    overlaps = (start <= reference.end[slots]) & (reference.start[slots] <= end)
    fits = overlaps & (series.size == reference.size[slots])
    is_sole = np.bincount(slots[fits], minlength=len(reference))[slots] == 1
    return np.where(fits & is_sole, slots, UNMATCHED)


def _offsets_by_pattern(reference: Series, series: Series, least: int) -> list[int]:
    """The offsets with the least mean squared difference between the gaps, all computed at once by FFT."""
    if min(len(reference), len(series)) < 3:
        return []
    scale = max(float(np.abs(np.diff(reference.end)).mean()), 1)
    # Sine and cosine scatter sizes round a circle, so that any two different ones are far apart.
    theirs, ours = (
        np.stack([np.sqrt(np.abs(np.diff(each.end)) / scale), np.sin(each.size[1:] * 1e3), np.cos(each.size[1:] * 1e3)])
        for each in (reference, series)
    )
    length = 1 << (len(reference) + len(series)).bit_length()

    def correlated(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        products = np.fft.rfft(left, length) * np.fft.rfft(right, length).conj()
        return np.fft.irfft(products.sum(axis=0), length)

    offsets = np.arange(least - len(series), len(reference) - least + 1)
    counts = np.minimum(len(series), len(reference) - offsets) - np.maximum(0, -offsets) - 1
    squares = correlated(theirs**2, np.ones_like(ours)) + correlated(np.ones_like(theirs), ours**2)
    errors = (squares - 2 * correlated(theirs, ours))[offsets] / np.maximum(counts, 1)
    best = np.lexsort((-counts, np.where(counts > 1, np.round(errors, 9), np.inf)))[:_SEARCHED_OFFSETS]
    return [int(offset) for offset in offsets[best]]
