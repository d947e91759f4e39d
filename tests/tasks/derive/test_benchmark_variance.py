import statistics

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetprof.schemas.benchmarks import BENCHMARK_VARIANCE, COLLECTIVE_BENCHMARKS
from fleetprof.tasks.derive.benchmarks.variance import benchmark_variance

TIMES = st.lists(st.integers(1, 10**11), min_size=2, max_size=20)


def runs(times, **facts):
    common = {"collective": "all_reduce", "size_bytes": 1024, "rank_count": 8, "in_place": False, "is_failed": False}
    return [
        common | {"run_id": f"run-{time}-{index}", "time_ns": time, "busbw_gbps": 1024 / time} | facts
        for index, time in enumerate(times)
    ]


def variance(rows):
    return benchmark_variance(COLLECTIVE_BENCHMARKS.table.from_rows(rows)).to_pylist()


def test_failed_runs_are_counted_and_not_measured():
    (row,) = variance(runs([90, 100, 110]) + runs([5], is_failed=True) + runs([900], has_wrong_values=True))
    assert (row["run_count"], row["failed_run_count"], row["measurements"]) == (5, 2, 3)
    assert (row["mean_ns"], row["stddev_ns"], row["cv"], row["min_ns"], row["max_ns"]) == (100, 10, 0.1, 90, 110)
    assert (row["min_busbw_gbps"], row["slowest_run_id"]) == (1024 / 110, "run-110-2")


def test_only_like_runs_are_compared():
    unlike = [{}, {"rank_count": 16}, {"in_place": True}, {"size_bytes": 8}, {"gpu_name": "B200"}, {"node_count": 2}]
    rows = variance([row for facts in unlike for row in runs([100], **facts)])
    assert [(row["measurements"], row["stddev_ns"]) for row in rows] == [(1, None)] * len(unlike)


def test_nothing_sound_gives_no_figures():
    (row,) = variance(runs([100], is_failed=True))
    assert (row["measurements"], row["mean_ns"], row["slowest_run_id"]) == (0, None, None)
    assert benchmark_variance(COLLECTIVE_BENCHMARKS.table.empty()) == BENCHMARK_VARIANCE.empty()


@given(TIMES, st.randoms())
def test_row_order_changes_no_bit(times, random):
    rows = runs(times)
    assert variance(random.sample(rows, len(rows))) == variance(rows)


@given(TIMES, TIMES)
def test_days_pool_to_the_variance_of_all_runs(monday, tuesday):
    days = [variance(runs(times))[0] for times in (monday, tuesday)]
    count = sum(day["measurements"] for day in days)
    mean = sum(day["measurements"] * day["mean_ns"] for day in days) / count
    squares = sum(
        (day["measurements"] - 1) * day["stddev_ns"] ** 2 + day["measurements"] * (day["mean_ns"] - mean) ** 2
        for day in days
    )
    assert squares / (count - 1) == pytest.approx(statistics.variance(monday + tuesday), rel=1e-4)
