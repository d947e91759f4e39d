import pytest

from support.collective_jobs import JOBS, collective_jobs
from support.nights import findings_from, night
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


def test_a_job_whose_messages_all_differ_in_size_is_found_too():
    run = {"run_date": night(0), "run_id": "r", "job": "moe", "rank_count": 8, "straggler_count": 0}
    shares = {"position": 1, "exposed_share": 0.001, "run_exposed_share": 0.5, "run_has_model": True}
    largest = {"run_date": night(0), "run_id": "r", "collective": "all_to_all", "transfer_ns": 2_000_000, **shares}
    [found] = findings_from(runs=[run], largest_collectives=[largest])["findings"].to_pylist()
    assert found["headline"].endswith("The largest: all_to_all at 2 ms a call.")
    assert found["lost_gpus"] == 4
