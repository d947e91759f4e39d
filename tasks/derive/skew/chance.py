"""Whether a rank's delay lasts and could not be chance.

Uneven batches vary only a rank's kernels, and pauses only its host. So the two are tested apart, and each can show
a fault despite the other's noise.
"""

from math import comb, log, prod, sqrt

import numpy as np

from .steps import StepWindow, Total
from .verdict import NEGLIGIBLE, SIZEABLE

_FEW_STEPS = 3  # In so few, a delay must show in every step. In more, it may spare a third.
_COUNT_BITS = 6  # Thousands of ranks may be late at once. Counts are rounded to so many bits, to share baselines.

# The accepted chance that noise alone would name some rank of a peer group. Uneven batches often make kernels a tenth
# slower and seldom twice as slow, so it grows with the cube of the slowdown, up to a cap.
_CHANCE_AT_QUARTER_SLOWER, _CHANCE_CAP = 5e-4, 1e-3
_FAR_SLOWER, _CHANCE_IF_FAR_SLOWER = 0.75, 0.01
_LONG_CAPTURE_FACTOR = 0.1  # A real fault has room to prove itself in a long capture, so more can be asked.
_CHANCE_OF_RECURRENCE = 0.01  # that one rank would draw so many of the heavy steps that other ranks have too
_SHARED_DELAY = 2 / 3  # Ranks with this much of a delay may share one batch, so they count as one draw.
# A few steps can agree by luck. So every job is taken to have this noise too, which counts as so many observations.
_LEAST_NOISE, _LEAST_NOISE_FREEDOM = 0.02, 4
# Standard errors that one step must show, since the slowest of many batches can be far out.
_ONE_STEP_ERRORS, _ONE_STEP_ERRORS_WITH_FEW_PEERS = 20, 30

# The accepted chance that pauses alone would name some rank. A fault seldom spares a step, and pauses often do.
_CHANCE_IF_ALWAYS_LATE, _CHANCE_IF_MOSTLY_LATE = 1e-3, 2e-5
_QUIET_STEPS = 10  # Until others are seen to pause, a host is taken to do so in one step of this many.
_SLIVER = 1 / 8  # A pause under this share of a rank's delay is not of its kind.
_PAUSE_LOG_RANGE = 2  # The lengths of pauses are taken to spread evenly over this range of logarithms.
_CLOSEST_AGREEMENT = 0.005  # Delays that agree better than this are no better evidence.


def t_tail(standard_errors: float, freedom: float) -> float:
    """The upper tail of Student's t; 1 where there is nothing to test."""
    from scipy.special import stdtr  # It is slow to import, and only a suspect needs it.

    return float(stdtr(freedom, -standard_errors)) if standard_errors > 0 and freedom >= 1 else 1


def _most_of(steps: int) -> int:
    return steps if steps <= _FEW_STEPS else steps - steps // 3


class Baseline:
    """The ranks that a late rank is measured against. `median` and `variance` are of their means over the steps."""

    def __init__(self, values: np.ndarray, gaps: np.ndarray) -> None:
        self.count = values.shape[1]
        self.median, self.variance = float(np.median(values.mean(axis=0))), float(values.mean(axis=0).var())
        self.usual_step = float(np.quantile(values, 0.5, method="lower"))
        self.first_step_shortfall = max(self.usual_step - float(values[0].min()), 0)
        usual_gaps = np.maximum(np.quantile(gaps, 0.5, axis=0, method="lower"), 0)
        self.gaps, self.pauses = np.sort(gaps, axis=None), np.sort(gaps - usual_gaps, axis=None)


class StepTimes:
    """One part of the ranks' time as `values[step, rank]`, with `gaps` to each rank's median peer in nanoseconds."""

    def __init__(self, values: np.ndarray, gaps: np.ndarray) -> None:
        self.values, self.gaps = values, gaps
        self.steps, self.ranks = values.shape
        self.mean_ns = gaps.mean(axis=0)
        self.lasting_ns = np.sort(gaps, axis=0)[-_most_of(self.steps)]  # the gap that most steps reach
        self._order = np.argsort(self.lasting_ns, kind="stable")
        self._ordered_ns = self.lasting_ns[self._order]
        self._baselines: dict[int, Baseline] = {}
        residuals = values - values.mean(axis=0)
        self._squares = float((residuals**2).sum())
        self._squares_within_steps = float(((residuals - residuals.mean(axis=1, keepdims=True)) ** 2).sum())

    def baseline(self, index: int) -> Baseline | None:
        """The ranks with under half of this one's delay, if there are any."""
        count = int(np.searchsorted(self._ordered_ns, self.lasting_ns[index] / 2))
        if self.ranks - count > 1 << _COUNT_BITS:
            count -= count % (1 << max(count.bit_length() - _COUNT_BITS, 0))
        if count and count not in self._baselines:
            self._baselines[count] = Baseline(self.values[:, self._order[:count]], self.gaps[:, self._order[:count]])
        return self._baselines.get(count)

    def recurs_on_others(self, index: int, baseline: Baseline) -> bool:
        """Other ranks have such steps too, often enough for one rank to draw several. One of them is forgiven."""
        share = max(_count_from(baseline.gaps, self.lasting_ns[index]) - 1, 0) / len(baseline.gaps)
        most = _most_of(self.steps)
        return bool(self.ranks * comb(self.steps, most) * share**most > _CHANCE_OF_RECURRENCE)

    def exceeds_noise(self, index: int, baseline: Baseline, accepted_chance: float, least_noise: float = 0) -> bool:
        """A t-test. The noise is the spread among each rank's steps, and among the baseline's ranks."""
        steps, ranks = self.steps, self.ranks
        draws = ranks / (ranks - np.searchsorted(self._ordered_ns, _SHARED_DELAY * self.lasting_ns[index]))
        tries = min(ranks, draws**2)  # Any rank could have been the late one, but few halves of the job could.
        excess = self.values[:, index].mean() - baseline.median
        # Steps may differ for all ranks alike. Allowing for that costs one rank's worth of evidence.
        for squares, lost in ((self._squares, 0), (self._squares_within_steps, 1)):
            count = (ranks - lost) * (steps - 1) + baseline.count - 1
            freedom = (draws - lost) * (steps - 1) + max(draws - 2, 0)
            if min(count, freedom) < 1:
                continue
            variance = (squares + steps * baseline.variance * baseline.count) / count
            if least_noise and steps > 1 and not lost:
                variance, freedom = variance + least_noise**2, freedom + _LEAST_NOISE_FREEDOM
            errors = excess / max(sqrt(variance * (1 + 1 / max(draws - 1, 1)) / steps), 1e-9)
            if steps == 1:
                needed = _ONE_STEP_ERRORS if freedom >= 3 else _ONE_STEP_ERRORS_WITH_FEW_PEERS
                return bool(freedom >= 2 and errors >= needed)
            if tries * t_tail(errors, freedom) <= accepted_chance:
                return True
        return False

    def chance_of_pauses(self, index: int, baseline: Baseline, least_ns: float) -> float:
        """Pauses hit any rank and differ in length. A fault keeps to its rank, and costs the same in each step."""
        # A gap to the peers of each step would have their pauses in it.
        delays, sliver_ns = self.values[:, index] - baseline.usual_step, _SLIVER * self.lasting_ns[index]
        # The first step's delay is inferred. Pauses only add time, so the baseline's shortfall there is the error.
        error = baseline.first_step_shortfall
        delays[0] += np.clip(np.median(delays[1:]) - delays[0], -error, error)
        delays = np.sort(delays[delays >= max(least_ns / 2, sliver_ns)])
        if len(delays) < _most_of(self.steps):
            return 1
        pauses, seen = _count_from(baseline.pauses, max(least_ns, sliver_ns)) + 1, len(baseline.pauses) + _QUIET_STEPS
        recurrence = prod((pauses + step) / (seen + step) for step in range(len(delays)))
        return float(self.ranks * comb(self.steps, len(delays)) * recurrence * _chance_of_agreement(delays))


def _count_from(ordered: np.ndarray, least: float) -> int:
    return len(ordered) - int(np.searchsorted(ordered, least))


def _chance_of_agreement(delays: np.ndarray) -> float:
    """That some of so many pauses are as alike as the closest of these sorted delays. A late host can pause too."""

    def chance(alike: int) -> float:
        spread = max(log((delays[alike - 1 :] / delays[: len(delays) - alike + 1]).min()), _CLOSEST_AGREEMENT)
        return float(comb(len(delays), alike) * alike * (spread / _PAUSE_LOG_RANGE) ** (alike - 1))

    return min(1, *map(chance, range(max(_most_of(len(delays)) - 1, 2), len(delays) + 1)))


class LastingDelays:
    """Tests the ranks of one window."""

    def __init__(self, window: StepWindow) -> None:
        self._window = window
        compute = window.steps[Total.COMPUTE]
        host = window.steps[Total.UNBLOCKED] + window.unseen_ns - compute
        self._usual_compute_ns = max(np.median(np.quantile(compute, 0.25, axis=1, method="lower")), 1)
        logs = np.log(np.maximum(compute, 1))
        if window.begins_midway and window.step_count > 1:  # Its first step's length is no noise.
            logs[0] += logs[1:].mean() - logs[0].mean()
        # The first step may lack its beginning, so a longer capture is also tried without it.
        firsts = (0, 1) if window.step_count > 2 else (0,)
        self._kernels = [StepTimes(logs[first:], window.gaps(compute[first:])) for first in firsts]
        self._hosts = [StepTimes(host[first:], window.gaps(host[first:])) for first in firsts if window.step_count > 1]

    def by_cause(self, index: int) -> dict[str, float]:
        """The rank's delay over the whole window, for each cause that lasts."""
        step_threshold_ns = self._window.step_threshold_ns
        tests = (("slow_kernels", self._kernels, self._has_slow_kernels), ("late_host", self._hosts, self._is_late))
        return {
            cause: self._window.step_count * times.mean_ns[index]
            for cause, candidates, test in tests
            for times in candidates
            if times.mean_ns[index] >= SIZEABLE * step_threshold_ns
            and times.lasting_ns[index] >= NEGLIGIBLE * step_threshold_ns
            and (baseline := times.baseline(index))
            and test(times, index, baseline)
        }

    def _has_slow_kernels(self, kernels: StepTimes, index: int, baseline: Baseline) -> bool:
        slowdown = kernels.lasting_ns[index] / self._usual_compute_ns
        accepted = min(_CHANCE_AT_QUARTER_SLOWER * (4 * slowdown) ** 3, _CHANCE_CAP)
        if slowdown >= _FAR_SLOWER:
            accepted = _CHANCE_IF_FAR_SLOWER
        if self._window.step_count > _FEW_STEPS:
            accepted *= _LONG_CAPTURE_FACTOR
        if kernels.recurs_on_others(index, baseline):
            return False
        return kernels.exceeds_noise(index, baseline, accepted, _LEAST_NOISE)

    def _is_late(self, host: StepTimes, index: int, baseline: Baseline) -> bool:
        window, all_steps = self._window, self._hosts[0]
        usual_ns = (all_steps.baseline(index) or baseline).usual_step
        least_delay_ns = all_steps.values[int(window.begins_midway) :, index].min() - usual_ns
        is_always_late = least_delay_ns >= NEGLIGIBLE * window.step_threshold_ns
        accepted = _CHANCE_IF_ALWAYS_LATE if is_always_late else _CHANCE_IF_MOSTLY_LATE
        return host.chance_of_pauses(index, baseline, SIZEABLE * window.step_threshold_ns) <= accepted
