"""The rules that turn a rank's figures into a verdict, and the sentence that explains it."""

from dataclasses import dataclass
from typing import Any, Literal

from ...display import counted, duration
from ...options import Thresholds

Doubt = Literal["one_pause", "noise", "short", "victim", "maybe_victim", "sends_only", "no_wait", "missing_calls"]

# The verdict that each doubt leaves, and why.
_DOUBTS: dict[Doubt, tuple[bool | None, str]] = {
    "one_pause": (False, "the gap comes from one pause, not from a lasting fault"),
    "noise": (False, "the gap is within the noise of this capture"),
    "victim": (False, "it was itself held up in communication, or its peers' wait cost them nothing"),
    "maybe_victim": (None, "it waits for a later rank too, and a summary cannot tell how late it is by itself"),
    "short": (None, "the capture is too short to tell this from chance: capture three steps or more"),
    "sends_only": (None, "only pipeline sends show this, and they do not tell who is late"),
    "no_wait": (
        None,
        "it is much slower by itself, which its peers may sit out in broadcasts or in missing ranks' calls",
    ),
    "missing_calls": (None, "its trace lacks collectives that its peers recorded"),
}
NO_PEERS = "Cannot tell: no other captured rank runs the same kernels."
NO_TIMES = "Cannot tell: the reports give no kernel times for this rank."
NO_CALLS = "Cannot tell: its timeline has no collectives."
PAUSE_LEFT_OUT = "These figures leave out a step in which another rank paused."
WAIT_ALONE = "A summary overstates waits that overlap compute: confirm with a timeline before draining its node."
POOR_MATCH = "Cannot tell: too few of its collectives line up with those of its peers."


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
    is_delay_exact: bool = True  # in a summary, collectives that overlap compute count one delay several times

    @property
    def late_share(self) -> float | None:
        if self.own_wait_ns is None or self.peer_wait_ns is None or self.captured_ns <= 0:
            return None
        return (self.peer_wait_ns - self.own_wait_ns) / self.captured_ns

    def is_late(self, thresholds: Thresholds) -> bool:
        return self.late_share is not None and self.late_share >= thresholds.late_share

    def is_slow(self, thresholds: Thresholds) -> bool:
        return self.compute_ratio is not None and self.compute_ratio >= thresholds.compute_ratio


def verdict(found: Comparison, is_suspect: bool, doubt: Doubt | None, thresholds: Thresholds) -> dict[str, Any]:
    """Columns of `rank_skew`. A suspect is past a threshold, and is named unless there is a doubt."""
    figures = _figures(found)
    is_straggler: bool | None = is_suspect
    cause = None
    if not is_suspect:
        evidence = f"Not late: {figures}."
    elif doubt:
        is_straggler, reason = _DOUBTS[doubt]
        evidence = f"{'Cannot tell' if is_straggler is None else 'Not named'}: {figures}; but {reason}."
    else:
        cause, reason = _cause(found, thresholds)
        evidence = f"Straggler: {figures}. {reason}."
    return {
        "is_straggler": is_straggler,
        "cause": cause,
        "evidence": evidence,
        "late_share": found.late_share,
        "compute_ratio": found.compute_ratio,
        "peer_count": found.peer_count,
    }


def lone_stage_verdict(own_wait_share: float, others_wait_share: float, thresholds: Thresholds) -> dict[str, Any]:
    figures = f"it waits {own_wait_share:.0%} of its time and the median other rank {others_wait_share:.0%}"
    if others_wait_share - own_wait_share < thresholds.late_share:
        return {"is_straggler": False, "evidence": f"Not late: no other rank runs this pipeline stage, but {figures}."}
    return {"evidence": f"Cannot tell: {figures}, but no other rank runs this stage, which may simply have more work."}


def costs(delays_ns: dict[int, float], waits_ns: dict[int, float]) -> dict[int, int]:
    """What each straggler cost the other ranks of its peer group, given everyone's wait.

    A rank loses no more than it waited, nor more than the longest delay. Stragglers share that by their delays.
    """
    longest, total = max(delays_ns.values(), default=0), sum(sorted(delays_ns.values()))
    lost = sum(min(wait, longest) for rank, wait in sorted(waits_ns.items()) if rank not in delays_ns)
    return {rank: round(lost * delay / total) for rank, delay in delays_ns.items() if total > 0 and waits_ns}


def _figures(found: Comparison) -> str:
    peer = "its peer" if found.peer_count == 1 else f"the median of its {counted(found.peer_count, 'peer')}"
    parts = []
    if found.late_share is not None and found.own_wait_ns is not None and found.peer_wait_ns is not None:
        parts.append(
            f"it waited {duration(found.own_wait_ns)} in collectives and {peer} {duration(found.peer_wait_ns)}, "
            f"out of {duration(found.captured_ns)} (late share {found.late_share:.1%})"
        )
    if found.compute_ratio is not None:
        whose = "theirs" if parts else f"those of {peer}"
        parts.append(f"its other kernels take {found.compute_ratio:.2f} times as long as {whose}")
    return ", and ".join(parts)


def _cause(found: Comparison, thresholds: Thresholds) -> tuple[str, str]:
    if found.excess_compute_ns is None:
        return "unknown", "The capture has no compute kernels to tell why"
    explained = found.excess_compute_ns / max(found.delay_ns, 1)
    extra, delay = duration(max(found.excess_compute_ns, 0)), duration(found.delay_ns)
    if explained >= 0.5 or (explained >= 0.1 and found.is_slow(thresholds) and not found.is_delay_exact):
        return "slow_kernels", f"Its kernels ran {extra} longer: check its GPU's clocks, cooling and share of the work"
    return "late_host", f"Kernels explain only {extra} of its {delay} delay: check its CPU, data loading and I/O"
