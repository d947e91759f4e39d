"""Workers that die or hang, drivers that are killed, and clusters that do not fit."""

import signal
from pathlib import Path

import psutil
import pytest

from support.command import fleetprof
from support.pipeline import all_rows, ingest, select
from support.reports import put, summary
from support.servers import BIN, free_port, listens, running, wait_until

POISON = {"DASK_DISTRIBUTED__WORKER__PRELOAD": repr([str(Path(__file__).parents[1] / "support/poisoned_worker.py")])}


def innocents(folder, count=12):
    for number in range(count):
        put(folder / f"2026-03-01/job{number:02d}.csv", summary(1000 + number))


def test_a_worker_killed_once_costs_nothing(tmp_path):
    innocents(tmp_path / "in")
    put(tmp_path / "in/2026-03-01/job05b.csv", f"crash once {tmp_path / 'crashed'}\n" + summary())
    fleetprof("ingest", tmp_path / "in", "--out", tmp_path / "out", "--workers", 2, env=POISON)
    ingest(tmp_path / "in", tmp_path / "clean")
    assert (tmp_path / "crashed").exists()
    assert all_rows(tmp_path / "out") == all_rows(tmp_path / "clean")


@pytest.mark.parametrize("poison", ["crash always", "hang always"])
def test_a_report_that_kills_or_hangs_its_worker_fails_alone(tmp_path, poison):
    innocents(tmp_path / "in")
    put(tmp_path / "in/2026-03-01/job05b.csv", f"{poison}\n" + summary())
    config = 'dataset = "out"\nsources = [{ path = "in", settle_seconds = 0 }]\nlimits = { read_seconds = 2 }'
    fleetprof("ingest", "--config", put(tmp_path / "fleet.toml", config), "--workers", 1, env=POISON)
    failed = select(
        tmp_path / "out", "SELECT uri[-10:], message LIKE '%killed its worker%' FROM reports WHERE status <> 'ok'"
    )
    assert failed == [("job05b.csv", True)]
    assert select(tmp_path / "out", "SELECT count(*) FROM runs") == [(12,)]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_stopped_driver_leaves_no_worker_and_the_next_run_resumes(tmp_path, how):
    innocents(tmp_path / "in", 900)
    out = tmp_path / "out"
    with running(
        [BIN / "fleetprof", "ingest", tmp_path / "in", "--out", out, "--workers", 2], tmp_path / "log"
    ) as driver:
        wait_until(
            lambda: any(out.glob("_meta/copies/index-*")) and "2026-03-01" in (out / "_meta/manifest.json").read_text()
        )
        workers = psutil.Process(driver.pid).children(recursive=True)
        driver.send_signal(how)
        assert driver.wait() != 0
        wait_until(lambda: not any(w.is_running() and w.status() != psutil.STATUS_ZOMBIE for w in workers), 60)
    assert "Traceback" not in (tmp_path / "log").read_text()
    assert ingest(tmp_path / "in", out).statuses.total() < 900
    ingest(tmp_path / "in", tmp_path / "clean")
    assert all_rows(out) == all_rows(tmp_path / "clean")


@pytest.mark.parametrize(
    ("sabotage", "complaint"),
    [
        ("import sys; sys.modules['fleetprof.flows.cluster'] = None", "needs fleetprof"),
        (
            "import os.path; os.path.exists = lambda p, real=os.path.exists: real(p) and str(p)[-3:] != '/in'",
            "cannot see",
        ),
    ],
)
def test_a_cluster_that_cannot_do_the_work_says_why(tmp_path, sabotage, complaint):
    innocents(tmp_path / "in", 1)
    port = free_port()
    address, on_loopback = f"tcp://127.0.0.1:{port}", ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
    worker = [
        BIN / "dask",
        "worker",
        address,
        *on_loopback,
        "--no-nanny",
        "--preload",
        put(tmp_path / "s.py", sabotage),
    ]
    with (
        running([BIN / "dask", "scheduler", "--port", port, *on_loopback], tmp_path / "log"),
        running(worker, tmp_path / "log"),
    ):
        wait_until(lambda: listens(port))
        done = fleetprof("ingest", tmp_path / "in", "--out", tmp_path / "out", "--scheduler", address, status=1)
    assert complaint in done.stderr.splitlines()[-1]
