"""Whether a rank's excess over its peers could be chance."""

from math import comb, erfc, log1p, sqrt

import numpy as np

_ACCEPTED_CHANCE = 5e-4  # that noise alone would name some rank of a peer group
_ACCEPTED_RECURRENCE = 0.01
_BEYOND_DOUBT = 20  # standard errors. With few ranks and steps, no gap could meet the accepted chance.
_STEPS_TO_KNOW_NOISE = 4
_WORTH_OF_LEAST_NOISE = 4  # degrees of freedom
_COUNT_BITS = 6


def chance_of(standard_errors: float, freedom: float) -> float:
    """The upper tail of Student's t, by Wallace's approximation."""
    if standard_errors <= 0 or freedom < 1:
        return 1
    normal = sqrt(freedom * log1p(standard_errors**2 / freedom)) * (8 * freedom + 1) / (8 * freedom + 3)
    return erfc(normal / sqrt(2)) / 2


def accepted_for_kernels(excess_share: float, steps: int) -> float:
    """Uneven batches often make kernels a tenth slower, and seldom twice as slow. So the smaller gap must be surer.

    So must that of a longer capture, in which a real fault has room to prove itself.
    """
    accepted = 0.01 if excess_share >= 0.75 else min(_ACCEPTED_CHANCE * (excess_share / 0.25) ** 3, 0.001)
    return accepted if steps < _STEPS_TO_KNOW_NOISE else accepted / 10


def most_of(steps: int) -> int:
    return steps if steps < _STEPS_TO_KNOW_NOISE else steps - steps // 3


class Measure:
    """One figure as `values[step, rank]`, with `gaps` to each rank's median peer in nanoseconds."""

    def __init__(self, values: np.ndarray, gaps: np.ndarray) -> None:
        self.values, self.gaps = values, gaps
        self.steps, self.ranks = values.shape
        self._means = values.mean(axis=0)
        self.lasting_ns = np.sort(gaps, axis=0)[-most_of(self.steps)]  # the gap that most steps reach
        self.mean_ns = gaps.mean(axis=0)
        within_rank = values - self._means
        self._within_rank = float((within_rank**2).sum())
        self._within_rank_and_step = float(((within_rank - within_rank.mean(axis=1, keepdims=True)) ** 2).sum())
        self._order = np.argsort(self.lasting_ns, kind="stable")
        self._ordered_ns = self.lasting_ns[self._order]
        self._prompt: dict[int, Prompt] = {}

    def prompt_beside(self, place: int) -> "Prompt":
        """The ranks that do not share this one's delay.

        Thousands may be late at once, so the count keeps only its leading bits, and many ranks share each answer.
        """
        count = int(np.searchsorted(self._ordered_ns, self.lasting_ns[place] / 2))
        count -= count % (1 << max(count.bit_length() - _COUNT_BITS, 0)) if self.ranks - count > 1 << _COUNT_BITS else 0
        if count not in self._prompt:
            self._prompt[count] = Prompt(self.values[:, self._order[:count]], self.gaps[:, self._order[:count]])
        return self._prompt[count]

    def recurs_on_others(self, place: int) -> bool:
        """Other ranks have such steps too, often enough for one rank to draw several. One of them is forgiven."""
        prompt, most = self.prompt_beside(place), most_of(self.steps)
        if not prompt.count:
            return True
        share = max(prompt.steps_reaching(self.lasting_ns[place]) - 1, 0) / (prompt.count * self.steps)
        return bool(self.ranks * comb(self.steps, most) * share**most > _ACCEPTED_RECURRENCE)

    def is_beyond_noise(self, place: int, accepted_chance: float, least_noise: float = 0) -> bool:
        """A t-test. Ranks that are late together may share one batch, so they count as one draw.

        Few steps can agree by luck. `least_noise` is added to what they show, and then counts as evidence too.
        """
        steps, ranks, peers = self.steps, self.ranks, self.prompt_beside(place)
        draws = ranks / (ranks - np.searchsorted(self._ordered_ns, self.lasting_ns[place] * 2 / 3))
        tries = min(ranks, draws**2)  # Any rank could have been the late one, but few halves of the job could.
        excess = self._means[place] - peers.median
        # With few steps, the spread among peers is evidence of noise too.
        among = steps * peers.variance * peers.count, peers.count - 1, draws - 2
        among = among if steps < _STEPS_TO_KNOW_NOISE else (0, 0, 0)
        # Steps may differ for all ranks alike. Allowing for that costs one rank's worth of evidence.
        for squares, lost in ((self._within_rank, 0), (self._within_rank_and_step, 1)):
            count, freedom = (ranks - lost) * (steps - 1) + among[1], (draws - lost) * (steps - 1) + max(among[2], 0)
            if min(count, freedom) < 1:
                continue
            variance = (squares + among[0]) / count
            if least_noise and steps > 1 and not lost:
                variance, freedom = variance + least_noise**2, freedom + _WORTH_OF_LEAST_NOISE
            errors = excess / max(sqrt(variance * (1 + 1 / max(draws - 1, 1)) / steps), 1e-9)
            if freedom >= 2 and errors >= _BEYOND_DOUBT * (1.5 if freedom < 3 else 1):
                return True
            # One step cannot show that a gap lasts, and the slowest of many batches can be far out.
            if steps > 1 and tries * chance_of(errors, freedom) <= accepted_chance:
                return True
        return False


class Prompt:
    """What a late rank is measured against. `median` and `variance` are of these ranks' means."""

    def __init__(self, values: np.ndarray, gaps: np.ndarray) -> None:
        self.count = values.shape[1]
        own_usual = np.maximum(np.quantile(gaps, 0.5, axis=0, method="lower"), 0) if self.count else 0
        self._gaps, self._pauses = np.sort(gaps, axis=None), np.sort(gaps - own_usual, axis=None)
        self.median = self.variance = self.usual = self.first_shortfall = 0.0
        if self.count:
            self.median, self.variance = float(np.median(values.mean(axis=0))), float(values.mean(axis=0).var())
            self.usual = float(np.quantile(values, 0.5, method="lower"))
            self.first_shortfall = max(self.usual - float(values[0].min()), 0)

    def steps_reaching(self, gap_ns: float) -> int:
        return len(self._gaps) - int(np.searchsorted(self._gaps, gap_ns))

    def pauses_reaching(self, gap_ns: float) -> int:
        """The steps that exceed their own rank's usual gap by so much."""
        return len(self._pauses) - int(np.searchsorted(self._pauses, gap_ns))
