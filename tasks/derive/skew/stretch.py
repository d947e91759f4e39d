"""The peers that captured the same steps, each beside its median peer."""

from functools import cached_property

import numpy as np

from ...intervals import Integers
from ...options import Thresholds
from .calls import split
from .comparison import medians_of_others
from .progress import Total


class Stretch:
    """`steps` is `[total, step, rank]`. In every other array too, the last axis is the rank."""

    def __init__(
        self,
        ranks: Integers,
        steps: np.ndarray,
        is_from_start: bool,
        thresholds: Thresholds,
        begins_midway: bool = False,
    ) -> None:
        self.begins_midway = begins_midway  # its first step is longer or shorter than a whole one
        self.ranks, self.steps, self.thresholds, self.step_count = ranks, steps, thresholds, steps.shape[1]
        elapsed, own = steps[Total.ELAPSED], steps[Total.OWN]
        self.paces = _paces(elapsed[int(is_from_start) :], thresholds.late_share * np.median(elapsed) / 4)
        # A delay before a rank's first kernel shows only in how late that kernel comes. So does a late profiler.
        self.unseen_ns = np.zeros_like(own)
        if is_from_start:
            for alike in self.paces:
                self.unseen_ns[0, alike] = np.quantile(elapsed[0, alike], 0.75, method="higher") - elapsed[0, alike]
            longest_later = elapsed[1:].max(axis=0) if self.step_count > 1 else np.inf
            elapsed[0] = np.minimum(elapsed[0] - steps[Total.HEAD_START, 0], longest_later)
        self.step_threshold_ns = float(thresholds.late_share * np.median(elapsed))
        self.is_slower_half = _slower_half(np.median(own[self.step_count > 1 :], axis=0), self.step_threshold_ns / 2)
        self.totals = steps.sum(axis=1)
        self.peer_steps, self.peer_totals = self._median_peer(steps), self._median_peer(self.totals)

    def gaps(self, values: np.ndarray) -> np.ndarray:
        gaps: np.ndarray = values - self._median_peer(values)
        return gaps

    @cached_property
    def credit_ns(self) -> np.ndarray:
        """The unseen delay, as far as it only confirms the later steps."""
        own = self.steps[Total.OWN]
        seen = self.gaps(own)
        later = np.median(seen[1:], axis=0) if self.step_count > 1 else seen[0]
        credit: np.ndarray = np.maximum(np.minimum(self.gaps(own + self.unseen_ns)[0], later) - seen[0], 0)
        return credit

    @cached_property
    def delays_ns(self) -> np.ndarray:
        delays = self.gaps(self.steps[Total.OWN])
        delays[0] += self.credit_ns
        return delays

    @cached_property
    def late_shares(self) -> np.ndarray:
        shares: np.ndarray = -self.gaps(self.steps[Total.WAIT]) / np.maximum(self.peer_steps[Total.ELAPSED], 1)
        return shares

    @cached_property
    def noise_ns(self) -> float:
        """About the standard error of a rank's excess compute."""
        compute = self.steps[Total.COMPUTE]
        spread = compute - np.median(compute, axis=1, keepdims=True)
        if self.step_count == 1:
            return float(2 * np.median(abs(spread))) if len(self.ranks) > 2 else 0
        # Two ranks are each half of their gap away from their median.
        return float(
            np.sqrt(self.step_count * spread.var(axis=0, ddof=1).mean()) * (2 if len(self.ranks) == 2 else 1.2)
        )

    @cached_property
    def companions(self) -> dict[int, tuple[Integers, np.ndarray]]:
        """For each rank whose pace is slower than most peers', the ranks of that pace and its median peer among them.

        The other peers do not wait for it.
        """
        quicker = np.cumsum([0, *map(len, self.paces)])
        slower = [alike for alike, count in zip(self.paces, quicker, strict=False) if 2 * count >= len(self.ranks)]
        return {
            int(place): (ranks, peer)
            for alike, ranks in ((alike, self.ranks[alike]) for alike in slower if len(alike) > 1)
            for place, peer in zip(alike, medians_of_others(self.totals[:, alike]).T, strict=True)
            if self.delays_ns[:, place].mean() >= self.step_threshold_ns / 4
        }

    def _median_peer(self, values: np.ndarray) -> np.ndarray:
        quicker = np.median(values[..., ~self.is_slower_half], axis=-1, keepdims=True)
        return np.where(self.is_slower_half, quicker, medians_of_others(values))


def _paces(elapsed_ns: np.ndarray, least_gap_ns: float) -> list[Integers]:
    """The ranks by their pace, the quickest first. Ranks that synchronise take equally long over a step."""
    step_ns = np.median(elapsed_ns, axis=0) if len(elapsed_ns) else np.zeros(elapsed_ns.shape[1])
    order = np.argsort(step_ns, kind="stable")
    return split(order, np.r_[0, np.cumsum(np.diff(step_ns[order]) > least_gap_ns)])


def _slower_half(own_ns: np.ndarray, least_gap_ns: float) -> np.ndarray:
    """Where a clear gap sets half of the ranks apart, or a few more, their median peer would be one of themselves."""
    ordered, count = np.sort(own_ns), len(own_ns)
    splits = range(max(3, int(np.ceil(0.35 * count))), count // 2 + 1)
    at = max(splits, key=lambda at: ordered[at] - ordered[at - 1], default=0)
    is_clear = at and ordered[at] - ordered[at - 1] >= least_gap_ns
    return own_ns >= ordered[at] if is_clear else np.zeros(count, bool)
