"""Lines one rank's sequence of collectives up with another's, without trusting their clocks.

A collective ends at about the same moment on all of its ranks. So the right offset is the one at which the gaps between
ends agree, whatever the clocks say. Sizes, and the compute between calls, settle what the gaps leave open.
"""

from dataclasses import dataclass

import numpy as np

from ...intervals import Integers

UNMATCHED = np.iinfo(np.int64).min
_CLOCK_DRIFT = 1e-4
_SEARCHED_OFFSETS = 6


@dataclass(frozen=True)
class Series:
    """One rank's calls of one kind, in order."""

    start: Integers
    end: Integers
    size: Integers  # -1 where unknown, or where ranks may differ
    compute_before: Integers

    def __len__(self) -> int:
        return len(self.start)


class Pairing:
    """The rank's call `i` beside the reference's call `i + offset`."""

    def __init__(self, reference: Series, own: Series, offset: int) -> None:
        self.reference, self.own, self.offset = reference, own, offset
        first, last = max(0, -offset), min(len(own), len(reference) - offset)
        self.count = last - first
        self._own, self._theirs = slice(first, last), slice(first + offset, last + offset)

    @property
    def size_mismatch(self) -> float:
        return float(np.mean(self.own.size[self._own] != self.reference.size[self._theirs]))

    @property
    def clock_offset(self) -> int:
        """How far the rank's clock is ahead, if this pairing is right."""
        return int(np.sort(self.own.end[self._own] - self.reference.end[self._theirs])[self.count // 2])

    def differences(self) -> tuple[Integers, Integers]:
        """How much later than the reference's each of the rank's calls starts, and ends."""
        own, theirs = self._own, self._theirs
        return self.own.start[own] - self.reference.start[theirs], self.own.end[own] - self.reference.end[theirs]

    def works_alike(self) -> bool:
        """Neither rank computes at length between two calls where the other does next to nothing."""
        own, theirs = _shares(self.own.compute_before[self._own]), _shares(self.reference.compute_before[self._theirs])
        more, less = np.maximum(own, theirs), np.minimum(own, theirs)
        return not ((more > 0.25 / self.count) & (more > 5 * less)).any()

    def runs_together(self, on_one_clock: bool = False) -> bool:
        """The ranks of a collective are all in it at some moment. Does one clock offset make that so, nearly always?"""
        strays = self.count // 20
        least = np.sort(self.own.start[self._own] - self.reference.end[self._theirs])[-1 - strays]
        most = np.sort(self.own.end[self._own] - self.reference.start[self._theirs])[strays]
        if on_one_clock:
            return bool(least <= 0 <= most)
        return bool(least <= most + _CLOCK_DRIFT * (self.own.end[-1] - self.own.start[0]))

    @property
    def cost(self) -> float:
        """About zero for the right offset."""
        if self.count < 2:
            return 1 + 10 * self.size_mismatch
        own, theirs = np.diff(self.own.end[self._own]), np.diff(self.reference.end[self._theirs])
        pace = np.abs(own - theirs).sum() / max(np.abs(theirs).sum(), 1)
        own_work = _shares(self.own.compute_before[self._own])
        work = np.abs(own_work - _shares(self.reference.compute_before[self._theirs])).sum()
        # A short overlap fits by chance more easily.
        return float(pace + work / 4 + 10 * self.size_mismatch) * min(len(self.own), len(self.reference)) / self.count


def best_pairing(reference: Series, own: Series) -> Pairing:
    least = (min(len(own), len(reference)) + 2) // 3
    plain = Pairing(reference, own, 0)
    is_whole = len(own) == len(reference) and not plain.size_mismatch
    by_clock = Pairing(reference, own, _offset_by_clock(reference, own))
    if is_whole and not by_clock.offset and plain.runs_together():
        return plain
    if by_clock.count >= least and by_clock.size_mismatch < 0.05 and by_clock.runs_together(on_one_clock=True):
        return plain if is_whole and plain.runs_together() and plain.cost < by_clock.cost else by_clock
    flush = {0, len(reference) - len(own)}
    offsets = {*flush, by_clock.offset, *_offsets_by_pattern(reference, own, least)}
    pairings = [Pairing(reference, own, offset) for offset in sorted(offsets)]
    # Jobs repeat themselves, so several offsets can fit. Captures mostly share their start or their end.
    costed = [(each.cost * (1 if each.offset in flush else 4), each) for each in pairings if each.count >= least]
    bar = 1.5 * min(cost for cost, _ in costed) + 1e-6
    close = [pairing for cost, pairing in costed if cost <= bar]
    best = min(close, key=lambda each: (not each.runs_together(), -each.count, abs(each.clock_offset)))
    # Ranks of separate groups have no right offset. Captures of one length are then taken to be of the same steps.
    return plain if is_whole and not (2 * best.count > len(own) and best.runs_together()) else best


def slots_in_group(reference: Series, own: Series) -> Integers:
    """For ranks known to share a group: the position of each call in the reference's order, or `UNMATCHED`."""
    pairing = best_pairing(reference, own)
    slots = np.arange(len(own)) + pairing.offset
    if pairing.size_mismatch or not pairing.runs_together():  # the profiler dropped records in the middle
        clocks = {0, pairing.clock_offset, int(own.end[0] - reference.end[0]), int(own.end[-1] - reference.end[-1])}
        by_time = max((_slots_by_time(reference, own, clock) for clock in sorted(clocks, key=abs)), key=_matched)
        if _matched(by_time) >= 0.8 * min(len(own), len(reference)):
            return by_time
        if pairing.size_mismatch or len(own) != len(reference):
            return np.full(len(own), UNMATCHED)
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


def _offset_by_clock(reference: Series, own: Series) -> int:
    offsets, votes = np.unique(_nearest(reference, own.end) - np.arange(len(own)), return_counts=True)
    return int(offsets[np.lexsort((abs(offsets), -votes))[0]])


def _slots_by_time(reference: Series, own: Series, clock_offset: int) -> Integers:
    slots = _nearest(reference, own.end - clock_offset)
    overlaps = (own.start - clock_offset <= reference.end[slots]) & (reference.start[slots] <= own.end - clock_offset)
    fits = overlaps & (own.size == reference.size[slots])
    is_sole = np.bincount(slots[fits], minlength=len(reference))[slots] == 1
    return np.where(fits & is_sole, slots, UNMATCHED)


def _offsets_by_pattern(reference: Series, own: Series, least: int) -> list[int]:
    """The offsets with the least mean squared difference between the gaps, all computed at once by FFT."""
    if min(len(reference), len(own)) < 3:
        return []
    scale = max(float(np.abs(np.diff(reference.end)).mean()), 1)
    theirs, ours = (
        np.stack([np.sqrt(np.abs(np.diff(each.end)) / scale), np.sin(each.size[1:] * 1e3), np.cos(each.size[1:] * 1e3)])
        for each in (reference, own)
    )
    length = 1 << (len(reference) + len(own)).bit_length()

    def correlated(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        products = np.fft.rfft(left, length) * np.fft.rfft(right, length).conj()
        return np.fft.irfft(products.sum(axis=0), length)

    offsets = np.arange(least - len(own), len(reference) - least + 1)
    counts = np.minimum(len(own), len(reference) - offsets) - np.maximum(0, -offsets) - 1
    squares = correlated(theirs**2, np.ones_like(ours)) + correlated(np.ones_like(theirs), ours**2)
    errors = (squares - 2 * correlated(theirs, ours))[offsets] / np.maximum(counts, 1)
    best = np.lexsort((-counts, np.where(counts > 1, np.round(errors, 9), np.inf)))[:_SEARCHED_OFFSETS]
    return [int(offset) for offset in offsets[best]]
