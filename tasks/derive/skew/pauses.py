"""Whether the steps in which a rank's host was late could be pauses that chance dealt to it."""

from math import comb, log, prod

import numpy as np

from .noise import Measure, most_of

_QUIET_STEPS = 10  # Until others are seen to pause, a host is taken to do so in one step of this many.
_LENGTH_RANGE = 2  # of the logarithms of pauses
_CLOSEST = 0.005  # Delays that agree better than this are no better evidence.


def chance_of_pauses(host: Measure, place: int, least_ns: float) -> float:
    """Pauses hit any rank and differ in length. A fault keeps to its rank, and costs about the same in each step."""
    prompt = host.prompt_beside(place)
    if not prompt.count:
        return 1
    delays, sliver_ns = delays_of(host, place), host.lasting_ns[place] / 8
    # The first step's delay is inferred. Pauses only add time, so a prompt rank's shortfall there is the error.
    delays[0] += np.clip(np.median(delays[1:]) - delays[0], -prompt.first_shortfall, prompt.first_shortfall)
    delays = delays[delays >= max(least_ns / 2, sliver_ns)]
    if len(delays) < most_of(host.steps):
        return 1
    pauses, seen = prompt.pauses_reaching(max(least_ns, sliver_ns)) + 1, prompt.count * host.steps + _QUIET_STEPS
    recurrence = prod((pauses + step) / (seen + step) for step in range(len(delays)))
    return float(host.ranks * comb(host.steps, len(delays)) * recurrence * _chance_of_agreement(np.sort(delays)))


def delays_of(host: Measure, place: int) -> np.ndarray:
    """Over the prompt ranks' usual step: a gap to the peers of each step would have their pauses in it."""
    delays: np.ndarray = host.values[:, place] - host.prompt_beside(place).usual
    return delays


def _chance_of_agreement(delays: np.ndarray) -> float:
    """That some of so many pauses are as alike as the closest of these. A late host can pause too."""

    def chance(alike: int) -> float:
        spread = max(log((delays[alike - 1 :] / delays[: len(delays) - alike + 1]).min()), _CLOSEST)
        return float(comb(len(delays), alike) * alike * (spread / _LENGTH_RANGE) ** (alike - 1))

    return min(1, *map(chance, range(max(most_of(len(delays)) - 1, 2), len(delays) + 1)))
