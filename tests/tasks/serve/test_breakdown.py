from datetime import date

import pytest

from fleetprof.tasks.serve.breakdown import mean_steps, mean_steps_by_rank
from fleetprof.tasks.serve.query.database import open_database
from support.fleets import dataset_of

_ZEROS = ("exposed_comm", "exposed_memory", "idle", "other_work", "idle_loading", "idle_gc", "idle_sync", "idle_launch")


def means_of(folder, *ranks):
    """Each rank is a list of steps, and each step its time on the host, its compute and the gap before it."""
    shared = {"run_id": "r", "run_date": date(2026, 1, 1)} | {f"{part}_ns": 0 for part in _ZEROS}
    steps = [
        shared | {"rank": rank, "step": step, "duration_ns": host, "span_ns": busy, "compute_ns": busy, "gap_ns": gap}
        for rank, of_rank in enumerate(ranks)
        for step, (host, busy, gap) in enumerate(of_rank)
    ]
    with open_database(dataset_of(folder, steps=steps), needed=["steps"]) as database:
        return mean_steps(database, ["r"])["r"], mean_steps_by_rank(database, ["r"])["r"]


def test_the_gap_between_steps_is_idle_time_so_a_late_rank_has_as_long_a_bar(tmp_path):
    mean, ranks = means_of(tmp_path, [(100, 90, None), (100, 90, 10)], [(100, 20, None), (100, 20, 80)])
    assert (mean.step_ns, mean.parts["host_ns"], mean.warm_up_ns) == (100, 45, None)
    assert [(rank.step_ns, rank.parts["host_ns"]) for rank in ranks.values()] == [(100, 10), (100, 80)]


def test_a_long_first_step_is_left_out_but_a_later_stall_is_not(tmp_path):
    mean, _ = means_of(tmp_path, [(900, 900, None), *[(100, 100, 0)] * 3, (300, 100, 200)])
    assert (mean.step_ns, mean.step_count, mean.warm_up_ns) == (150, 4, 900)


@pytest.mark.parametrize(("host", "rest", "step"), [(100, 80, 100), (1, 0, 20)])
def test_a_lone_step_lasts_as_long_as_the_longer_of_its_host_and_its_gpu(tmp_path, host, rest, step):
    mean, _ = means_of(tmp_path, [(host, 20, None)])
    assert (mean.parts["rest_ns"], mean.step_ns) == (rest, step)
