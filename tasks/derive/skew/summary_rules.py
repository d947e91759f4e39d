"""The tests that decide a verdict from kernel totals. A rank is suspect by its wait, or by its kernels' time."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .comparison import Comparison
from .noise import chance_of
from .rules import Rule, first_that_holds

_LEAST_COMPUTE_SHARE = 0.01
_ACCEPTED_CHANCE = 0.005
_MOST_STEPS = 16  # The rarest kernel may run many times a step.


class Totals(NamedTuple):
    found: Comparison
    own: Mapping[str, Any]  # the rank's figures, and with `peer_` before each name its median peer's
    group: Mapping[str, np.ndarray]  # `compute`, `wait` and `step_cv` of all of its peer group

    def excess(self, figure: str) -> float:
        return float(self.own[figure] - self.own[f"peer_{figure}"])


def has_slow_kernels(rank: Totals) -> bool:
    """Slow kernels hold nobody back if they are a sliver of the time, or if the rank still waits for its peers."""
    found = rank.found
    matters = (found.excess_compute_ns or 0) >= _LEAST_COMPUTE_SHARE * found.captured_ns
    return found.is_slow and matters and (found.late_share or 0) > -found.thresholds.late_share / 2


def is_suspect(rank: Totals) -> bool:
    return rank.found.is_late or has_slow_kernels(rank)


def is_victim(rank: Totals) -> bool:
    """It sat out its peers' wait in a broadcast."""
    return -rank.excess("wait") - max(rank.excess("rooted_wait"), 0) < rank.found.threshold_ns / 2


def shows_in_sends_only(rank: Totals) -> bool:
    return -rank.excess("sync_wait") < rank.found.threshold_ns / 4


def paused_once(rank: Totals) -> bool:
    return bool(rank.own["steps"] > 2) and rests_on_one_launch(rank)


def rests_on_one_launch(rank: Totals) -> bool:
    """Little remains of the gap without each kernel's longest launch."""
    if rank.found.is_late and -rank.excess("usual_wait") >= rank.found.threshold_ns / 2:
        return False
    least_ns = (rank.found.thresholds.compute_ratio - 1) * (rank.own["peer_compute"] or 0) / 2
    return not has_slow_kernels(rank) or rank.excess("usual_compute") < least_ns


def is_part_of_a_step(rank: Totals) -> bool:
    """Its kernels are then not a fair sample of a step's."""
    return bool(rank.own["steps"] <= 1 and (rank.own["shortness"] or 0) > 1.1)


def waits_for_later_rank(rank: Totals) -> bool:
    return rank.own["wait"] is not None and bool(
        rank.own["wait"] - rank.own["least_wait"] >= max(rank.found.threshold_ns / 4, -rank.excess("wait") / 10)
    )


def may_be_counted_often(rank: Totals) -> bool:
    """Its kernels are a little slower, and each bucket of an overlapped collective may wait out that same delay."""
    found = rank.found
    return not found.is_slow and (found.compute_ratio or 1) > 1.01 and 0.05 <= (found.share_in_kernels or 0) < 0.5


def may_have_drawn_heavy_batches(rank: Totals) -> bool:
    return rank.found.is_slow and rank.found.is_slow_in_some_launches_only


def may_be_chance(rank: Totals) -> bool:
    if has_slow_kernels(rank) or (rank.found.share_in_kernels or 0) >= 0.5:
        excess_ns = rank.found.excess_compute_ns or 0
        return not (
            _exceeds_peers_spread(rank.group["compute"], rank.own["peer_compute"], excess_ns)
            or _exceeds_steps_spread(rank)
        )
    gap = -rank.excess("wait")
    # A pause is waited out in a few launches, and a lasting fault in some of every step.
    is_spread = -rank.excess("usual_wait") >= (0.8 if rank.own["steps"] > 2 else 0.95) * gap
    # Where ranks' kernel times differ that much by themselves, so do the waits for them.
    uneven_ns = np.nanstd(rank.group["compute"]) if rank.own["peer_compute"] else 0
    return bool(not is_spread or gap < 3 * max(rank.own["wait_noise"], uneven_ns))


def _exceeds_peers_spread(values: np.ndarray, typical: float, excess: float) -> bool:
    """Ranks that are slow together may share one batch, so they count as one draw."""
    peers = values[values < typical + excess / 2]
    draws = len(values) / max(len(values) - len(peers), 1)
    if draws < 3:
        return False
    error = max(peers.std(ddof=1), 1) * np.sqrt(draws / (draws - 1))
    return len(values) * chance_of(excess / error, draws - 2) <= _ACCEPTED_CHANCE


def _exceeds_steps_spread(rank: Totals) -> bool:
    cvs, steps = rank.group["step_cv"], min(rank.own["steps"], _MOST_STEPS)
    if np.isnan(cvs).all():  # The report gives no spread, so only a gap that uneven steps seldom make will do.
        return (
            steps > 1
            and rank.excess("compute") >= 2 * (rank.found.thresholds.compute_ratio - 1) * rank.own["peer_compute"]
        )
    ratio = 1 + (rank.found.excess_compute_ns or 0) / rank.own["peer_compute"]
    draws = len(cvs) / max((rank.group["compute"] >= rank.own["compute"] - rank.excess("compute") / 2).sum(), 1)
    error = max(np.sqrt(np.nanmean(cvs**2) * 2 / max(steps - 1, 1)), 1e-9)
    return len(cvs) * chance_of(np.log(ratio) / error, draws * (steps - 1)) <= _ACCEPTED_CHANCE


DOUBTS = (
    Rule(paused_once, False),
    Rule(rests_on_one_launch, None),
    Rule(is_part_of_a_step, None),
    Rule(may_be_chance, None),
    Rule(may_have_drawn_heavy_batches, None),
    Rule(waits_for_later_rank, None),
)
DOUBTS_OF_WAIT = (
    Rule(is_victim, False),
    Rule(shows_in_sends_only, None),
    *DOUBTS,
    Rule(may_be_counted_often, None),
)


def deciding_rule(rank: Totals) -> Rule[Totals] | None:
    """None where the thresholds decide."""
    if has_slow_kernels(rank):
        return first_that_holds(DOUBTS, rank)
    return first_that_holds(DOUBTS_OF_WAIT, rank) if rank.found.is_late else None


def cause_of(rank: Totals) -> str:
    """Overlapped collectives count a delay several times, so slow kernels need explain only a little of it."""
    share = rank.found.share_in_kernels
    if share is None:
        return "unknown"
    return "slow_kernels" if share >= (0.1 if rank.found.is_slow else 0.5) else "late_host"
