"""Where a rank's delay lasts and stands clear of the noise: in its `kernels`, its `host`, or their `sum`.

Uneven batches vary only the kernels, and pauses only the host. So each can show a fault despite the other's noise.
"""

import numpy as np

from .noise import ACCEPTED_CHANCE, Measure, accepted_for_kernels
from .progress import Total
from .stretch import Stretch


class LastingDelays:
    def __init__(self, stretch: Stretch) -> None:
        self._stretch, self._least_ns = stretch, stretch.step_threshold_ns / 2
        compute, own = stretch.steps[Total.COMPUTE], stretch.steps[Total.OWN] + stretch.unseen_ns
        self._usual_compute_ns = max(np.median(np.quantile(compute, 0.25, axis=1, method="lower")), 1)
        self._measures = [("kernels", Measure(np.log(np.maximum(compute, 1)), stretch.gaps(compute)))]
        for first in (0, 1):  # The first step may lack its beginning.
            host = (own - compute)[first:]
            views = [("sum", own[first:]), ("host", host), ("host", self._without_pause(host))]
            self._measures += [(part, Measure(each, stretch.gaps(each))) for part, each in views if len(each) > 1]

    def of(self, place: int) -> dict[str, float]:
        """The rank's delay over the whole stretch, in each part in which it lasts."""
        steps = self._stretch.step_count
        return {part: steps * each.mean_ns[place] for part, each in self._measures if self._lasts(place, part, each)}

    def _lasts(self, place: int, part: str, measure: Measure) -> bool:
        if measure.mean_ns[place] < self._least_ns or measure.lasting_ns[place] < self._least_ns / 2:
            return False
        if measure.recurs_on_others(place) or (part != "kernels" and measure.may_be_two_pauses(place)):
            return False
        if part == "host":
            return self._sets_the_pace(place) or measure.is_beyond_noise(place, ACCEPTED_CHANCE)
        accepted = accepted_for_kernels(measure.lasting_ns[place] / self._usual_compute_ns)
        return measure.is_beyond_noise(place, accepted if part == "kernels" else min(accepted, ACCEPTED_CHANCE))

    def _sets_the_pace(self, place: int) -> bool:
        """Last in each of three steps or more, by a wide and even margin.

        Where hosts limit a job, the quicker ranks' idle time varies with what overlaps their waits, like noise.
        """
        stretch = self._stretch
        shares, waits = stretch.late_shares[:, place], stretch.steps[Total.WAIT]
        is_wide = shares.min() >= max(2 * stretch.thresholds.late_share, shares.max() / 2)
        return bool(len(shares) >= 3 and is_wide and (waits.argmin(axis=1) == place).all())

    def _without_pause(self, values: np.ndarray) -> np.ndarray:
        """Without the step of one lone pause, which would pass for the noise of all steps. Empty if there is none."""
        if len(values) < 3:
            return values[:0]
        excess = (values - np.median(values, axis=0)).max(axis=1)
        is_lone = excess.max() >= max(self._least_ns, 3 * np.sort(excess)[-2])
        return np.delete(values, excess.argmax(), axis=0) if is_lone else values[:0]
