"""What verdicts from timelines and from summaries share: a rank beside its median peer, its evidence, and its cost."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from ...display import counted, duration
from ...options import Thresholds

# Shares of the threshold. The threshold is set on the wait, and a fault's other signs are smaller and noisier.
SIZEABLE = 0.5  # From here on, a sign supports the wait.
NEGLIGIBLE = 0.25  # Under this, it counts as absent.
MOSTLY = 0.5  # Kernels are the cause if they explain this share of a delay.

NO_PEERS = "Cannot tell: no other captured rank runs the same kernels."

Row = dict[str, Any]


class Veto(NamedTuple):
    """Why the threshold does not decide. The verdict is then "cannot tell", unless the reason `clears` the rank."""

    reason: str
    clears: bool = False


ONE_PAUSE = Veto("the gap comes from one pause, not from a lasting fault", clears=True)
SENDS_ONLY = Veto("only pipeline sends show this, and they do not tell who is late")
HEAVY_BATCHES = Veto("only some launches are slow, as with heavy batches: capture a longer timeline")


@dataclass(frozen=True)
class Comparison:
    """A rank beside its median peer, over the same work."""

    peer_count: int
    captured_ns: float
    wait_gap_ns: float | None  # how much longer the peer waited; None where there are no collectives
    delay_ns: float  # how much longer the rank took by itself
    compute_ratio: float | None
    excess_compute_ns: float | None
    evenness: float | None  # as `kernels.with_evenness` defines it
    thresholds: Thresholds

    @property
    def late_share(self) -> float | None:
        return None if self.wait_gap_ns is None or self.captured_ns <= 0 else self.wait_gap_ns / self.captured_ns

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
        """Its quickest launches show under half of its kernels' slowdown. A slow GPU would slow every launch."""
        if self.evenness is None or self.compute_ratio is None:
            return False
        return self.compute_ratio * self.evenness**2 < 1

    @property
    def share_in_kernels(self) -> float | None:
        return None if self.excess_compute_ns is None else self.excess_compute_ns / max(self.delay_ns, 1)


def verdict(comparison: Comparison, wait_ns: int | None, cause: str | None, veto: Veto | None, note: str = "") -> Row:
    """Columns of `rank_skew`. A suspect has a `cause`, and is named unless there is a `veto`."""
    figures = _figures(comparison, wait_ns)
    if veto:
        is_straggler = False if veto.clears else None
        evidence = f"{'Not named' if veto.clears else 'Cannot tell'}: {figures}; but {veto.reason}."
    else:
        is_straggler = cause is not None
        evidence = f"Straggler: {figures}. {_advice(comparison, cause)}." if cause else f"Not late: {figures}."
    return {
        "is_straggler": is_straggler,
        "cause": cause if is_straggler else None,
        "evidence": f"{evidence} {note}".rstrip(),
        "wait_ns": wait_ns,
        "late_share": comparison.late_share,
        "compute_ratio": comparison.compute_ratio,
        "peer_count": comparison.peer_count,
    }


def _figures(comparison: Comparison, wait_ns: int | None) -> str:
    """`wait_ns` is of the rank's whole capture. The gap is over the work that it shares with its peers."""
    count, gap_ns = comparison.peer_count, comparison.wait_gap_ns
    peer = "its peer" if count == 1 else f"the median of its {counted(count, 'peer')}"
    parts = []
    if wait_ns is not None and gap_ns is not None and comparison.late_share is not None:
        parts.append(
            f"it waited {duration(wait_ns)} in collectives. In {duration(comparison.captured_ns)} of the same work, "
            f"{peer} waited {duration(abs(gap_ns))} {'less' if gap_ns < 0 else 'longer'} than it did "
            f"(late share {comparison.late_share:.1%})"
        )
    if comparison.compute_ratio is not None:
        whose = "theirs" if parts else f"those of {peer}"
        parts.append(f"its other kernels take {comparison.compute_ratio:.2f} times as long as {whose}")
    return ", and ".join(parts)


def _advice(comparison: Comparison, cause: str | None) -> str:
    if comparison.excess_compute_ns is None:
        return "The capture has no compute kernels to tell why"
    extra, delay = duration(max(comparison.excess_compute_ns, 0)), duration(comparison.delay_ns)
    if cause == "slow_kernels":
        return f"Its kernels ran {extra} longer: check its GPU's clocks, cooling and share of the work"
    return f"Kernels explain only {extra} of its {delay} delay: check its CPU, data loading and I/O"


def costs(delays_ns: dict[int, float], waits_ns: dict[int, float]) -> dict[int, int]:
    """What each straggler cost the other ranks, given everyone's wait.

    A rank loses no more than it waited, nor more than the longest delay. Stragglers share that by their delays.
    """
    longest, total = max(delays_ns.values(), default=0), sum(sorted(delays_ns.values()))
    lost = sum(min(wait, longest) for rank, wait in sorted(waits_ns.items()) if rank not in delays_ns)
    return {rank: round(lost * delay / total) for rank, delay in delays_ns.items() if total > 0 and waits_ns}
