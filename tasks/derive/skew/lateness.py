"""Measures how late each rank of one peer group is, step by step."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...intervals import Integers
from ...options import Thresholds
from .comparison import Comparison
from .lasting import LastingDelays
from .progress import Progress, Total
from .stretch import Stretch


@dataclass(frozen=True)
class Lateness:
    """All that the rules know of one rank's timeline."""

    found: Comparison
    gaps_ns: np.ndarray  # its delay in each step
    late_shares: np.ndarray  # and its late share
    lasting_in: dict[str, float]  # where its delay stands clear of the noise: `kernels` or `host`
    is_typical_step: bool  # other ranks' pauses hid it in the totals, so `found` scales up its median step
    companions: Integers | None  # the ranks of its pace, itself included, where its other peers run apart from them
    missing_calls: float
    peer_calls: float
    lead_ns: float  # how much longer the other ranks of its synchronising collectives were in them
    head_start_ns: float  # how much more than itself its peers waited for profilers to start
    behind_latest_ns: float  # how much greater the greatest delay is, each without its worst step
    others_worst_ns: float  # the largest delay of any other rank in one step
    noise_ns: float  # the standard error of its excess compute

    @property
    def lasting_ns(self) -> float:
        return max(self.lasting_in.values(), default=0)


def lateness_by_rank(progress: Progress, thresholds: Thresholds) -> dict[int, Lateness]:
    stretches = defaultdict(list)
    for index in range(len(progress.ranks) if len(progress.ranks) > 1 else 0):
        if bounds := progress.stretch(index):
            stretches[bounds].append(index)
    found: dict[int, Lateness] = {}
    # The longest first: what they prove also speaks for the ranks that captured less.
    for first, last in sorted(stretches, key=lambda bounds: bounds[0] - bounds[1]):
        members = np.flatnonzero(progress.covering(first, last))
        ranks, steps = np.array(progress.ranks)[members], progress.steps(members, first, last)
        stretch = Stretch(ranks, steps, first == 0, thresholds, progress.begins_midway(first, last))
        places = np.searchsorted(members, stretches[first, last]).tolist()
        # A rank of a replica whose other captures are shorter keeps them waiting only in those.
        places += [place for place in stretch.companions if _runs_alone(found.get(int(ranks[place])))]
        proven = np.array([rank in found and _is_proven_slow(found[rank]) for rank in ranks.tolist()])
        found |= _lateness(stretch, places, proven)
    return found


def _runs_alone(rank: Lateness | None) -> bool:
    return rank is not None and bool(rank.lasting_in) and rank.companions is None and not rank.found.is_late


def _is_proven_slow(rank: Lateness) -> bool:
    return "kernels" in rank.lasting_in and rank.found.is_late


def _lateness(stretch: Stretch, places: list[int], proven: np.ndarray) -> Iterator[tuple[int, Lateness]]:
    lasting, worst = LastingDelays(stretch, proven), stretch.delays_ns.max(axis=0)
    without_worst = stretch.totals[Total.OWN] - worst
    behind_latest = without_worst.max() - without_worst
    others_worst = np.where(worst == worst.max(), np.sort(worst)[-2], worst.max())
    longest_head_start = stretch.totals[Total.HEAD_START].max()
    peer_counts = np.where(stretch.is_slower_half, (~stretch.is_slower_half).sum(), len(stretch.ranks) - 1)
    for place in places:
        companions, peer = stretch.companions.get(place, (None, stretch.peer_totals[:, place]))
        own, lasting_in = stretch.totals[:, place], lasting.of(place)
        peer_count = int(peer_counts[place]) if companions is None else len(companions) - 1
        found = _comparison(own, peer, peer_count, stretch.credit_ns[place], stretch.thresholds)
        typical = (
            _in_typical_step(stretch, place, found, others_worst[place]) if lasting_in and companions is None else None
        )
        # Where its median peer is in another group, only the ranks of its own collectives waited for it to start.
        head_start_ns = max(peer[Total.HEAD_START], min(own[Total.LEAD], longest_head_start))
        lateness = Lateness(
            found=typical or found,
            gaps_ns=stretch.delays_ns[:, place],
            late_shares=stretch.late_shares[:, place],
            lasting_in=lasting_in,
            is_typical_step=typical is not None,
            companions=companions,
            missing_calls=peer[Total.CALLS] - own[Total.CALLS],
            peer_calls=peer[Total.CALLS],
            lead_ns=_typical_totals(stretch.steps, place)[Total.LEAD] if typical else own[Total.LEAD],
            head_start_ns=head_start_ns - own[Total.HEAD_START],
            behind_latest_ns=behind_latest[place],
            others_worst_ns=others_worst[place],
            noise_ns=stretch.noise_ns,
        )
        yield int(stretch.ranks[place]), lateness


def _comparison(own: np.ndarray, peer: np.ndarray, peer_count: int, credit_ns: float, limits: Thresholds) -> Comparison:
    has_compute = peer[Total.COMPUTE] > 0
    return Comparison(
        peer_count=peer_count,
        captured_ns=float(peer[Total.ELAPSED]),
        own_wait_ns=float(own[Total.WAIT]),
        peer_wait_ns=float(peer[Total.WAIT]),
        delay_ns=float(own[Total.OWN] - peer[Total.OWN] + credit_ns),
        compute_ratio=float(own[Total.COMPUTE] / peer[Total.COMPUTE]) if has_compute else None,
        excess_compute_ns=float(own[Total.COMPUTE] - peer[Total.COMPUTE]) if has_compute else None,
        thresholds=limits,
    )


def _in_typical_step(stretch: Stretch, place: int, found: Comparison, others_worst_ns: float) -> Comparison | None:
    """Its figures from its median step, where these show the lateness that another rank's pause hides in `found`."""
    delays = stretch.delays_ns[:, place]
    was_held_up = delays.min() <= -stretch.step_threshold_ns / 2 or others_worst_ns > 2 * delays.max()
    if len(delays) < 3 or not was_held_up or (found.is_late and found.delay_ns >= found.threshold_ns / 2):
        return None
    own, peer = (_typical_totals(steps, place) for steps in (stretch.steps, stretch.peer_steps))
    typical = _comparison(own, peer, found.peer_count, 0, found.thresholds)
    return typical if typical.is_late else None


def _typical_totals(steps: np.ndarray, place: int) -> np.ndarray:
    totals: np.ndarray = steps.shape[1] * np.median(steps[..., place], axis=1)
    return totals
