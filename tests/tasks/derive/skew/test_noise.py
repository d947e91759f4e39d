import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetprof.tasks.derive.skew import rules, summary_rules, wording
from fleetprof.tasks.derive.skew.comparison import medians_of_others
from fleetprof.tasks.derive.skew.noise import Measure, chance_of


def stands_out(values, accepted_chance):
    measure = Measure(values, values - medians_of_others(values))
    return [
        place
        for place in np.flatnonzero(measure.lasting_ns > 0)
        if not measure.recurs_on_others(place) and measure.is_beyond_noise(place, accepted_chance)
    ]


@pytest.mark.parametrize(("t", "freedom", "tail"), [(2.015, 5, 0.05), (4.144, 10, 0.001), (22.327, 2, 0.001)])
def test_the_tail_is_near_students(t, freedom, tail):
    assert tail * 0.9 < chance_of(t, freedom) < tail * 1.7


@pytest.mark.parametrize(("steps", "ranks", "sharing"), [(2, 4, 1), (3, 2, 1), (6, 8, 1), (2, 64, 1), (3, 2, 8)])
def test_noise_alone_stands_out_about_as_seldom_as_accepted(steps, ranks, sharing):
    """`sharing` ranks have each batch, and a little noise of their own."""
    draw = np.random.default_rng(0)
    batches = np.repeat(draw.normal(size=(400, steps, ranks)), sharing, axis=2)
    assert sum(bool(stands_out(each, 0.01)) for each in batches + draw.normal(0, 0.05, batches.shape)) <= 12


@given(st.integers(2, 8), st.integers(3, 40), st.integers(0, 1000), st.floats(1e-3, 1e9))
def test_a_wide_gap_stands_out_at_any_scale_and_whatever_all_ranks_share(steps, ranks, seed, scale):
    draw = np.random.default_rng(seed)
    values = draw.uniform(size=(steps, ranks)) + 100 * draw.uniform(size=(steps, 1))
    values[:, 1] += 200
    assert 1 in stands_out(scale * values, 1e-4)


def test_every_rule_has_its_wording():
    declared = (*rules.DOUBTS, rules.SENDS_ONLY, *rules.RESERVATIONS, *summary_rules.DOUBTS_OF_WAIT)
    assert {rule.name for rule in declared} == wording.REASONS.keys()
