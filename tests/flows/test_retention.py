"""Retention takes a night's worth, and leaves more than that to `forget`."""

from datetime import UTC, datetime, timedelta

import pytest

from support.pipeline import forget, ingest, select
from support.reports import put, summary

TODAY = datetime.now(UTC).date()


def deliver(folder, *ages):
    for age in ages:
        put(folder / f"in/{TODAY - timedelta(age)}/x.csv", summary(1000 + age))


def night(folder, days_kept, **options):
    text = f'dataset = "out"\nretention.days = {days_kept}\nsources = [{{ path = "in", settle_seconds = 0 }}]'
    return ingest(None, None, config=put(folder / "fleet.toml", text), **options)


def ages_held(folder):
    return [(TODAY - day).days for (day,) in select(folder / "out", "SELECT run_date FROM reports ORDER BY 1 DESC")]


@pytest.mark.parametrize("ages", [[1, 2, 3, 80], [1, 10, 11, 12]], ids=["long overdue", "most of the dataset"])
def test_it_refuses_much_more_than_a_nights_worth_and_names_the_command_that_would_do_it(tmp_path, ages):
    deliver(tmp_path, *ages)
    assert night(tmp_path, 90).failure is None
    deliver(tmp_path, 0)
    last = TODAY - timedelta(10)
    assert night(tmp_path, 9).failure.endswith(f"run: fleetprof forget {tmp_path}/out --until {last}")
    assert ages_held(tmp_path) == [0, *ages]
    forget(tmp_path / "out", until=last)
    assert night(tmp_path, 9).failure is None
    assert ages_held(tmp_path) == [0, *(age for age in ages if age <= 9)]


def test_a_dry_run_shows_what_would_go(tmp_path):
    deliver(tmp_path, 1, 10, 11)
    night(tmp_path, 90)
    expected = f"2 reports in 2 runs, from {TODAY - timedelta(11)} to {TODAY - timedelta(10)}, would be forgotten."
    assert expected in night(tmp_path, 9, dry_run=True).lines()
    assert ages_held(tmp_path) == [1, 10, 11]
    assert (night(tmp_path, 9).failure, ages_held(tmp_path)) == (None, [1])
