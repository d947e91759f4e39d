import pytest

from support.collective_jobs import JOBS, collective_jobs
from support.pipeline import ingest, select
from support.reports import LAUNCHES, put, summary
from support.simulator import simulate


def loss(job):
    (row,) = select(
        collective_jobs(), f"SELECT lost_ns, lost_share, cause, late_rank FROM allreduce_losses WHERE job = '{job}'"
    )
    return dict(zip(("ns", "share", "cause", "rank"), row, strict=True))


@pytest.mark.parametrize(
    ("job", "cause", "rank"),
    [("slow_rank", "late_rank", 2), ("noisy_network", "network", None), ("one_pause", "outlier", None)],
)
def test_the_cause_is_told(job, cause, rank):
    assert (loss(job)["cause"], loss(job)["rank"]) == (cause, rank)
    assert loss(job)["share"] > 0.05


def test_the_time_lost_to_a_slow_rank_is_the_time_waited_for_it():
    waited_us = sum(kernel.wait for rank in simulate(JOBS["slow_rank"]) for kernel in rank.kernels)
    assert loss("slow_rank")["ns"] == pytest.approx(1000 * waited_us, rel=0.05)


def test_a_mix_of_sizes_loses_next_to_nothing():
    assert select(collective_jobs(), "SELECT cv > 0.5 FROM allreduce_variance WHERE job = 'mixed_sizes'") == [(True,)]
    assert loss("mixed_sizes")["share"] < 0.02


def test_a_summary_loses_what_its_ranks_wait():
    assert (loss("even_summary")["ns"], loss("even_summary")["cause"]) == (0, None)
    assert loss("late_summary") == {"ns": 2 * 500 * LAUNCHES, "share": 1000 / 5100, "cause": "late_rank", "rank": 2}


def test_a_summary_of_unknown_ranks_and_sizes_has_no_figure(tmp_path):
    ingest(put(tmp_path / "in/x.csv", summary()), tmp_path / "out")
    assert select(tmp_path / "out", "SELECT lost_ns, cause FROM allreduce_losses") == [(None, None)]
