import random
from datetime import UTC, date, datetime, timedelta

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetprof.schemas.history import RUN_METRICS
from fleetprof.tasks.derive.regressions import WINDOW_DAYS, regressions
from fleetprof.tasks.options import Thresholds

START = date(2026, 1, 1)
STEADY = [100, 101, 99, 100.5, 99.5]
DEFAULTS = Thresholds()


def nightly(values, series="a", metric="step_ns", days=None, **more):
    return [
        {"run_id": f"{series}{number:05}", "series": series, "metric": metric, "value": value, "day": day, **more}
        for number, (day, value) in enumerate(zip(days or range(len(values)), values, strict=True))
    ]


def flagged(rows, days=None, thresholds=DEFAULTS):
    dates = [START + timedelta(row["day"]) for row in rows]
    metrics = RUN_METRICS.from_rows({name: row[name] for name in row.keys() - {"day"}} for row in rows)
    judged = sorted(set(dates)) if days is None else [START + timedelta(day) for day in days]
    return regressions(metrics.append_column("run_date", pa.array(dates, pa.date32())), judged, thresholds).to_pylist()


def flagged_days(*arguments, **options):
    return [(row["run_date"] - START).days for row in flagged(*arguments, **options)]


def test_no_runs_give_no_rows():
    assert flagged([]) == flagged([], [0]) == []


def test_a_slower_run_is_flagged_with_its_baseline_and_stays_flagged():
    first, second = flagged(nightly([*STEADY, 125, 126]))
    assert (first["baseline"], first["change"], first["baseline_runs"], first["is_new"]) == (100, 0.25, 5, True)
    assert (second["is_new"], second["onset_date"]) == (False, first["run_date"])


@pytest.mark.parametrize(
    ("values", "days"),
    [
        ([*STEADY[:4], 200], []),  # four earlier runs
        ([*STEADY, 109], []),
        ([100] * 5 + [110], [5]),
        ([*STEADY, 50], []),  # an improvement
        ([100, 80, 120, 85, 115, 130], []),  # within the noise
        ([100, 130, 100, 100, 130, 100, 100, 130, 100, 100, 130], []),  # a job with two speeds
        ([*STEADY, 300, *STEADY, 125], [5, 11]),  # one bad night hides nothing
    ],
)
def test_what_is_flagged(values, days):
    assert flagged_days(nightly(values)) == days


def test_a_lasting_change_becomes_the_baseline():
    assert flagged_days(nightly(STEADY * 4 + [130] * 20)) == list(range(20, 30))


def test_bandwidth_regresses_downwards():
    (row,) = flagged(nightly([*STEADY, 130, 100, 70], metric="busbw_gbps"))
    assert (row["value"], row["change"]) == (70, pytest.approx(-0.3))


def test_series_and_subjects_are_kept_apart():
    assert not flagged(nightly(STEADY) + nightly([200], series="b", days=[5]))
    assert not flagged(nightly(STEADY, subject="gemm") + nightly([200], subject="norm", days=[5]))


def test_runs_before_the_window_do_not_count():
    assert flagged_days(nightly([*STEADY, 200], days=[*range(5), WINDOW_DAYS])) == [WINDOW_DAYS]
    assert not flagged(nightly([*STEADY, 200], days=[*range(5), WINDOW_DAYS + 1]))


def test_runs_of_one_day_are_earlier_only_by_their_stated_times():
    rows = nightly([*STEADY, 200], days=[0] * 6)
    assert not flagged(rows)
    timed = [row | {"captured_at": datetime(2026, 1, 1, hour, tzinfo=UTC)} for hour, row in enumerate(rows)]
    assert [row["value"] for row in flagged(timed)] == [200]


def test_thresholds_are_obeyed():
    assert flagged_days(
        nightly([100] * 3 + [106]), thresholds=Thresholds(regression_change=0.05, regression_min_runs=3)
    )
    assert flagged_days(nightly([100] * 24 + [150, 150]), thresholds=Thresholds(regression_min_runs=25)) == [25]


@pytest.mark.parametrize("noise", [0.01, 0.05, 0.2])
def test_steady_jobs_are_rarely_flagged(noise):
    chance = random.Random(1)
    rows = [
        row for job in range(200) for row in nightly([chance.lognormvariate(0, noise) for _ in range(60)], str(job))
    ]
    assert len(flagged(rows)) <= (0.002 * len(rows) if noise > 0.01 else 0)


@given(st.lists(st.tuples(st.integers(0, 120), st.sampled_from([*STEADY, 140])), min_size=1, max_size=60), st.randoms())
def test_a_verdict_needs_only_its_window_in_any_order(points, chance):
    rows = nightly([value for _, value in points], days=[day for day, _ in points])
    day = max(day for day, _ in points)
    window = [row for row in rows if row["day"] >= day - WINDOW_DAYS]
    chance.shuffle(window)
    assert flagged(window, [day]) == [row for row in flagged(rows) if row["run_date"] == START + timedelta(day)]
