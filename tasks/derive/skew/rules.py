"""The tests that decide a timeline's verdict. The first rule that holds gives it; `wording` explains it."""

from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from .lateness import Lateness

Facts = TypeVar("Facts")


class Rule(NamedTuple, Generic[Facts]):
    holds: Callable[[Facts], bool]
    is_straggler: bool | None

    @property
    def name(self) -> str:
        return self.holds.__name__


def first_that_holds(rules: Sequence[Rule[Facts]], facts: Facts) -> Rule[Facts] | None:
    return next((rule for rule in rules if rule.holds(facts)), None)


def is_suspect(rank: Lateness) -> bool:
    """A rank's own waits behind its compute lower its late share, so half will do beside a full and lasting delay."""
    found = rank.found
    is_delayed = min(rank.lasting_ns, found.delay_ns) >= found.threshold_ns
    return found.is_late or (is_delayed and (found.late_share or 0) >= found.thresholds.late_share / 2)


def lacks_calls(rank: Lateness) -> bool:
    """A wait that the trace lacks looks like a late host."""
    return rank.missing_calls > 0.01 * rank.peer_calls + 2 or rank.missing_calls >= max(len(rank.gaps_ns), 2)


def is_victim(rank: Lateness) -> bool:
    """Wait can be counted twice, be hidden behind compute, or pass for transfer. A rank's own time cannot."""
    return rank.found.delay_ns < max(rank.found.threshold_ns / 2, rank.behind_latest_ns / 6)


def is_victim_or_late_before_capture(rank: Lateness) -> bool:
    return len(rank.gaps_ns) == 1 and is_victim(rank)


def paused_once(rank: Lateness) -> bool:
    if len(rank.gaps_ns) < 3:
        return False
    if not rank.lasting_in:
        others_ns = rank.gaps_ns.sum() - rank.gaps_ns.max()
        return bool(others_ns < rank.found.threshold_ns / 4 and 2 * rank.noise_ns < rank.found.threshold_ns)
    # A small lasting delay, which the pause lifted over the threshold.
    usual_ns = len(rank.gaps_ns) * np.median(rank.gaps_ns)
    is_small = (
        max(rank.lasting_ns, usual_ns, np.median(rank.late_shares) * rank.found.captured_ns) < rank.found.threshold_ns
    )
    return bool(is_small and rank.gaps_ns.max() > 3 * np.median(rank.gaps_ns))


def takes_turns(rank: Lateness) -> bool:
    """Loss that moves from rank to rank is uneven work."""
    steps = len(rank.gaps_ns)
    late_steps = (rank.gaps_ns >= rank.found.threshold_ns / steps / 4).sum()
    return (
        steps > 3 and not rank.lasting_in and 2 * late_steps <= steps and 2 * rank.others_worst_ns >= rank.gaps_ns.max()
    )


def is_too_short(rank: Lateness) -> bool:
    if len(rank.gaps_ns) == 1:
        return not rank.lasting_in or rank.found.delay_ns < 2 * rank.found.threshold_ns
    return len(rank.gaps_ns) == 2 and not rank.lasting_in


def is_within_noise(rank: Lateness) -> bool:
    return not rank.lasting_in


def may_have_drawn_heavy_batches(rank: Lateness) -> bool:
    """Real batches have long tails, so a rank can draw a few heavy steps running. A slow GPU slows every launch."""
    is_by_kernels = "host" not in rank.lasting_in and cause_of(rank) == "slow_kernels"
    return len(rank.gaps_ns) <= 5 and is_by_kernels and rank.found.is_slow_in_some_launches_only


def shows_in_sends_only(rank: Lateness) -> bool:
    return rank.lead_ns < rank.found.threshold_ns / 4 and not rank.found.is_slow


def keeps_nobody_waiting(rank: Lateness) -> bool:
    """Much slower by itself, with no wait to show for it: it must not pass for healthy."""
    steady_ns = len(rank.gaps_ns) * max(rank.gaps_ns.min(), 0)
    return bool(max(rank.lasting_ns, steady_ns / 2) >= 1.25 * rank.found.threshold_ns)


def started_late(rank: Lateness) -> bool:
    """In a single step, a late host looks just like a late profiler."""
    return len(rank.gaps_ns) == 1 and rank.head_start_ns >= rank.found.threshold_ns


def is_late_after_first_step(rank: Lateness) -> bool:
    """The first step is often unlike the others, and can dilute a short capture."""
    steps, threshold = len(rank.gaps_ns), rank.found.thresholds.late_share
    return (
        steps > 1
        and rank.late_shares[1:].mean() >= threshold
        and steps * rank.gaps_ns[1:].min() >= rank.found.threshold_ns / 2
    )


def noise_could_hide_fault(rank: Lateness) -> bool:
    threshold_ns, reach_ns = rank.found.threshold_ns, 2 * rank.noise_ns
    return reach_ns >= threshold_ns and (rank.found.excess_compute_ns or 0) + reach_ns >= 2 * threshold_ns


# What keeps a rank past the threshold from being named.
DOUBTS = (
    Rule(lacks_calls, None),
    Rule(is_victim_or_late_before_capture, None),
    Rule(is_victim, False),
    Rule(paused_once, False),
    Rule(takes_turns, False),
    Rule(is_too_short, None),
    Rule(is_within_noise, None),
    Rule(may_have_drawn_heavy_batches, None),
)
SENDS_ONLY = Rule(shows_in_sends_only, None)
# What keeps a rank under the threshold from being cleared.
RESERVATIONS = (
    Rule(keeps_nobody_waiting, None),
    Rule(started_late, None),
    Rule(is_late_after_first_step, None),
    Rule(noise_could_hide_fault, None),
)


def deciding_rule(rank: Lateness, has_sends: bool) -> Rule[Lateness] | None:
    """None where the threshold decides."""
    if not is_suspect(rank):
        return first_that_holds(RESERVATIONS, rank)
    return first_that_holds((*DOUBTS, SENDS_ONLY) if has_sends else DOUBTS, rank)


def cause_of(rank: Lateness) -> str:
    if rank.found.share_in_kernels is None:
        return "unknown"
    if ("kernels" in rank.lasting_in) != ("host" in rank.lasting_in):
        return "slow_kernels" if "kernels" in rank.lasting_in else "late_host"
    return "slow_kernels" if rank.found.share_in_kernels >= 0.5 else "late_host"
