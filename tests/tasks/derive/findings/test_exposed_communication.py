import pytest

from support.collective_jobs import JOBS, collective_jobs
from support.pipeline import select
from support.simulator import job_us


def exposed(job):
    return select(collective_jobs(), f"SELECT max(run_exposed_share) FROM largest_collectives WHERE job = '{job}'")[0][
        0
    ]


def test_only_a_real_job_with_no_late_rank_gets_the_finding():
    assert min(exposed("benchmark"), exposed("slow_network_and_rank")) > 0.4
    query = "SELECT subject, severity, headline FROM findings WHERE kind = 'exposed_communication'"
    [(subject, severity, headline)] = select(collective_jobs(), query)
    assert (subject, severity) == ("slow_network", "watch")
    assert "all_reduce of 16.0 MiB among 4 ranks at 2." in headline


def test_the_share_is_that_of_the_transfers_that_nothing_overlaps():
    job = JOBS["slow_network"]
    transfer_us = 30 * (15 + (1 << 24) / 60_000)
    assert exposed("slow_network") == pytest.approx(job.steps * transfer_us / job_us(job), rel=0.05)
    assert exposed("hidden_transfers") < 0.1
