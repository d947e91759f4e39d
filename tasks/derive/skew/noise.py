"""Whether a rank's excess over its peers could be chance."""

from math import comb, erfc, log1p, sqrt

import numpy as np

ACCEPTED_CHANCE = 5e-4  # that noise alone would name some rank of a peer group
_ACCEPTED_RECURRENCE = 0.01
_BEYOND_DOUBT = 20  # standard errors. With few ranks and steps, no gap could meet the accepted chance.
_STEPS_TO_KNOW_NOISE = 4


def chance_of(standard_errors: float, freedom: float) -> float:
    """The upper tail of Student's t, by Wallace's approximation."""
    if standard_errors <= 0 or freedom < 1:
        return 1
    normal = sqrt(freedom * log1p(standard_errors**2 / freedom)) * (8 * freedom + 1) / (8 * freedom + 3)
    return erfc(normal / sqrt(2)) / 2


def accepted_for_kernels(excess_share: float) -> float:
    """Uneven batches often make kernels a tenth slower, and seldom twice as slow. So the smaller gap must be surer."""
    return 0.01 if excess_share >= 0.75 else min(ACCEPTED_CHANCE * (excess_share / 0.25) ** 3, 0.001)


def most_of(steps: int) -> int:
    return steps if steps < _STEPS_TO_KNOW_NOISE else steps - steps // 3


class Measure:
    """One figure as `values[step, rank]`, with `gaps` to each rank's median peer in nanoseconds."""

    def __init__(self, values: np.ndarray, gaps: np.ndarray) -> None:
        self._values, self._gaps = values, gaps
        self._steps, self._ranks = values.shape
        self._means = values.mean(axis=0)
        self.lasting_ns = np.sort(gaps, axis=0)[-most_of(self._steps)]  # the gap that most steps reach
        self.mean_ns = gaps.mean(axis=0)
        within_rank = values - self._means
        self._within_rank = float((within_rank**2).sum())
        self._within_rank_and_step = float(((within_rank - within_rank.mean(axis=1, keepdims=True)) ** 2).sum())

    def _are_prompt(self, place: int) -> np.ndarray:
        """The ranks that do not share this one's delay."""
        are_prompt: np.ndarray = self.lasting_ns < self.lasting_ns[place] / 2
        return are_prompt

    def may_be_two_pauses(self, place: int) -> bool:
        """Pauses differ in length, so two steps must agree closely."""
        gaps = self._gaps[:, place]
        return bool(self._steps == 2 and gaps.max() > 1.1 * gaps.min())

    def recurs_on_others(self, place: int) -> bool:
        """Other ranks have such steps too, often enough for one rank to draw several. One of them is forgiven."""
        others, most = self._gaps[:, self._are_prompt(place)], most_of(self._steps)
        if not others.size:
            return True
        share = max(int((others >= self.lasting_ns[place]).sum()) - 1, 0) / others.size
        return bool(self._ranks * comb(self._steps, most) * share**most > _ACCEPTED_RECURRENCE)

    def is_beyond_noise(self, place: int, accepted_chance: float) -> bool:
        """A t-test. Ranks that are late together may share one batch, so they count as one draw."""
        steps, ranks, peers = self._steps, self._ranks, self._means[self._are_prompt(place)]
        draws = ranks / (self.lasting_ns >= self.lasting_ns[place] * 2 / 3).sum()
        tries = min(ranks, draws**2)  # Any rank could have been the late one, but few halves of the job could.
        excess = self._means[place] - np.median(peers)
        # With few steps, the spread among peers is evidence of noise too.
        among = steps * peers.var() * len(peers), len(peers) - 1, draws - 2
        among = among if steps < _STEPS_TO_KNOW_NOISE else (0, 0, 0)
        # Steps may differ for all ranks alike. Allowing for that costs one rank's worth of evidence.
        for squares, lost in ((self._within_rank, 0), (self._within_rank_and_step, 1)):
            count, freedom = (ranks - lost) * (steps - 1) + among[1], (draws - lost) * (steps - 1) + max(among[2], 0)
            if min(count, freedom) < 1:
                continue
            error = sqrt((squares + among[0]) / count * (1 + 1 / max(draws - 1, 1)) / steps)
            errors = excess / max(error, 1e-9)
            if freedom >= 2 and errors >= _BEYOND_DOUBT * (1.5 if freedom < 3 else 1):
                return True
            # One step cannot show that a gap lasts, and the slowest of many batches can be far out.
            if steps > 1 and (errors >= 10 * _BEYOND_DOUBT or tries * chance_of(errors, freedom) <= accepted_chance):
                return True
        return False
