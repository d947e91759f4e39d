"""Where a rank's delay lasts and stands clear of the noise: in its `kernels` or its `host`.

Uneven batches vary only the kernels, and pauses only the host. So each can show a fault despite the other's noise.
"""

import numpy as np

from .noise import Measure, accepted_for_kernels
from .pauses import chance_of_pauses, delays_of
from .progress import Total
from .stretch import Stretch

_LEAST_KERNEL_NOISE = 0.02  # of a step's compute
# The chance that pauses alone would name some rank of a peer group. A fault seldom spares a step, and pauses often do.
_ACCEPTED_IF_ALWAYS_LATE, _ACCEPTED_OTHERWISE = 1e-3, 2e-5


class LastingDelays:
    """`proven` marks the ranks whose kernels a longer stretch has shown to be slow."""

    def __init__(self, stretch: Stretch, proven: np.ndarray) -> None:
        self._stretch, self._least_ns = stretch, stretch.step_threshold_ns / 2
        compute, own = stretch.steps[Total.COMPUTE], stretch.steps[Total.OWN] + stretch.unseen_ns
        self._usual_compute_ns = max(np.median(np.quantile(compute, 0.25, axis=1, method="lower")), 1)
        host = own - compute
        # The first step may lack its beginning, so a longer capture is also tried without it.
        firsts = range(min(stretch.step_count - 1, 2))
        self._hosts = [Measure(host[first:], stretch.gaps(host[first:])) for first in firsts]
        logs = np.log(np.maximum(compute, 1))
        if stretch.begins_midway and stretch.step_count > 1:  # Its first step's length is no noise.
            logs[0] += logs[1:].mean() - logs[0].mean()
        self._kernels = [Measure(logs[first:], stretch.gaps(compute[first:])) for first in (firsts or (0,))]
        self._proven_ns = np.median(self._kernels[0].lasting_ns[proven]) if proven.any() else np.inf

    def of(self, place: int) -> dict[str, float]:
        """The rank's delay over the whole stretch, in each part in which it lasts."""
        parts = (("kernels", self._kernels, self._has_slow_kernels), ("host", self._hosts, self._has_late_host))
        return {
            part: self._stretch.step_count * each.mean_ns[place]
            for part, measures, holds in parts
            for each in measures
            if self._is_large(place, each) and holds(place, each)
        }

    def _is_large(self, place: int, measure: Measure) -> bool:
        return bool(measure.mean_ns[place] >= self._least_ns and measure.lasting_ns[place] >= self._least_ns / 2)

    def _has_slow_kernels(self, place: int, kernels: Measure) -> bool:
        accepted = accepted_for_kernels(kernels.lasting_ns[place] / self._usual_compute_ns, self._stretch.step_count)
        return not kernels.recurs_on_others(place) and (
            self._is_as_slow_as_proven(place, kernels) or kernels.is_beyond_noise(place, accepted, _LEAST_KERNEL_NOISE)
        )

    def _is_as_slow_as_proven(self, place: int, kernels: Measure) -> bool:
        """As with a short capture from a slow node."""
        return bool(kernels.steps > 1 and kernels.lasting_ns[place] >= 0.75 * self._proven_ns > 0)

    def _has_late_host(self, place: int, host: Measure) -> bool:
        whole_steps = delays_of(self._hosts[0], place)[int(self._stretch.begins_midway) :]
        accepted = _ACCEPTED_IF_ALWAYS_LATE if whole_steps.min() >= self._least_ns / 2 else _ACCEPTED_OTHERWISE
        return chance_of_pauses(host, place, self._least_ns) <= accepted
