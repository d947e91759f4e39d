import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetprof.tasks.derive.skew.chance import StepTimes
from fleetprof.tasks.derive.skew.steps import medians_of_others


def stands_out(values, accepted_chance):
    times = StepTimes(values, values - medians_of_others(values))
    return [
        index
        for index in np.flatnonzero(times.lasting_ns > 0)
        if (baseline := times.baseline(index))
        and not times.recurs_on_others(index, baseline)
        and times.exceeds_noise(index, baseline, accepted_chance)
    ]


@pytest.mark.parametrize(("steps", "ranks", "sharing"), [(2, 4, 1), (3, 2, 1), (6, 8, 1), (2, 64, 1), (3, 2, 8)])
def test_noise_alone_stands_out_about_as_seldom_as_accepted(steps, ranks, sharing):
    """`sharing` ranks have each batch, and each adds a little noise."""
    draw = np.random.default_rng(0)
    batches = np.repeat(draw.normal(size=(400, steps, ranks)), sharing, axis=2)
    assert sum(bool(stands_out(each, 0.01)) for each in batches + draw.normal(0, 0.05, batches.shape)) <= 12


@given(st.integers(2, 8), st.integers(3, 40), st.integers(0, 1000), st.floats(1e-3, 1e9))
def test_a_wide_gap_stands_out_at_any_scale_and_whatever_all_ranks_share(steps, ranks, seed, scale):
    draw = np.random.default_rng(seed)
    values = draw.uniform(size=(steps, ranks)) + 100 * draw.uniform(size=(steps, 1))
    values[:, 1] += 200
    assert 1 in stands_out(scale * values, 1e-4)


@given(st.lists(st.integers(-9, 9), min_size=2, max_size=9))
def test_medians_of_others(values):
    assert medians_of_others(np.array(values)).tolist() == [np.median(np.delete(values, n)) for n in range(len(values))]
