"""A rank's figures beside those of its median peer."""

from dataclasses import dataclass

import numpy as np

from ...options import Thresholds


@dataclass(frozen=True)
class Comparison:
    """A rank beside its median peer, over the same work."""

    peer_count: int
    captured_ns: float
    own_wait_ns: float | None  # None where there are no collectives
    peer_wait_ns: float | None
    delay_ns: float  # how much longer the rank took by itself
    compute_ratio: float | None
    excess_compute_ns: float | None
    thresholds: Thresholds
    evenness: float | None = None  # as `with_evenness` defines it

    @property
    def late_share(self) -> float | None:
        if self.own_wait_ns is None or self.peer_wait_ns is None or self.captured_ns <= 0:
            return None
        return (self.peer_wait_ns - self.own_wait_ns) / self.captured_ns

    @property
    def threshold_ns(self) -> float:
        return self.thresholds.late_share * self.captured_ns

    @property
    def is_late(self) -> bool:
        return self.late_share is not None and self.late_share >= self.thresholds.late_share

    @property
    def is_slow(self) -> bool:
        return self.compute_ratio is not None and self.compute_ratio >= self.thresholds.compute_ratio

    @property
    def is_slow_in_some_launches_only(self) -> bool:
        """Its quickest launches show under half of its kernels' slowdown."""
        if self.evenness is None or self.compute_ratio is None:
            return False
        return self.compute_ratio * self.evenness**2 < 1

    @property
    def share_in_kernels(self) -> float | None:
        return None if self.excess_compute_ns is None else self.excess_compute_ns / max(self.delay_ns, 1)


def medians_of_others(values: np.ndarray) -> np.ndarray:
    """Along the last axis: for each value, the median of the rest."""
    order = np.argsort(values, axis=-1, kind="stable")
    ordered, places = np.take_along_axis(values, order, -1), np.argsort(order, axis=-1)
    others = values.shape[-1] - 1
    low, high = (np.take_along_axis(ordered, at + (places <= at), -1) for at in ((others - 1) // 2, others // 2))
    medians: np.ndarray = (low + high) / 2
    return medians


def costs(delays_ns: dict[int, float], waits_ns: dict[int, float]) -> dict[int, int]:
    """What each straggler cost the other ranks, given everyone's wait.

    A rank loses no more than it waited, nor more than the longest delay. Stragglers share that by their delays.
    """
    longest, total = max(delays_ns.values(), default=0), sum(sorted(delays_ns.values()))
    lost = sum(min(wait, longest) for rank, wait in sorted(waits_ns.items()) if rank not in delays_ns)
    return {rank: round(lost * delay / total) for rank, delay in delays_ns.items() if total > 0 and waits_ns}
