"""The flows, on a real Prefect server and real Dask processes."""

import json
import os
import subprocess
import sys

import pyarrow.dataset

from fleetprof.tasks.storage.backend import Access
from fleetprof.tasks.storage.s3 import filesystem_for
from support.command import fleetprof
from support.pipeline import all_rows, ingest, select
from support.prefect_api import prefect_api
from support.reports import by_process, put, upload, weights
from support.servers import S3_SECRET, wait_until


def test_backfill_from_s3_to_s3(tmp_path, s3, prefect_env):
    upload(f"{s3}/in/2026-03-01/train/node_1/p.csv", by_process([1000, 1000]))
    upload(f"{s3}/in/2026-03-01/train/node_2/p.csv", by_process([1000, 1600]))
    upload(f"{s3}/in/2026-03-01/tiny.safetensors", weights())
    upload(f"{s3}/in/2026-03-01/notes.txt", "no report")
    printed = fleetprof("backfill", f"{s3}/in", "--out", f"{s3}/out", "--workers", 2, env=prefect_env).stdout
    assert "4 files: 3 ok, 1 unrecognized" in printed
    assert "node_2" in printed.partition("Findings")[2]

    assert select(f"{s3}/out", "SELECT rank, node FROM rank_skew WHERE is_straggler") == [(3, "node_2")]
    layers = pyarrow.dataset.dataset(
        f"{s3[5:]}/out/layer_bytes", filesystem=filesystem_for(Access()), partitioning="hive"
    )
    assert layers.to_table()["total_bytes"].to_pylist() == [64, 64]
    ingest(f"{s3}/in", tmp_path / "inline")
    assert all_rows(f"{s3}/out") == all_rows(tmp_path / "inline")

    (run,) = [
        run for run in prefect_api(prefect_env, "flow_runs/filter") if run["parameters"].get("out") == f"{s3}/out"
    ]
    of_run = {"flow_runs": {"id": {"any_": [run["id"]]}}}
    tasks = wait_until(lambda: (found := prefect_api(prefect_env, "task_runs/filter", of_run))[4:] and found)
    assert run["state_type"] == "COMPLETED"
    assert sorted(task["name"] for task in tasks) == ["derive", "discover", "ingest", "recover", "report"]
    assert {task["empirical_policy"]["retries"] for task in tasks} == {2}
    assert "ok: 3" in next(task["state"]["message"] for task in tasks if task["name"] == "ingest")
    assert "3 ok" in prefect_api(prefect_env, "artifacts/filter", of_run)[0]["data"]
    opened = {"filter": {"event": {"name": ["fleetprof.finding.opened"]}}}
    assert wait_until(
        lambda: (
            "node_2" in [e["payload"]["subject"] for e in prefect_api(prefect_env, "events/filter", opened)["events"]]
        )
    )
    assert S3_SECRET not in json.dumps([run, prefect_api(prefect_env, "logs/filter")])


def test_a_missing_source_fails_the_flow_after_the_others_are_published(tmp_path, prefect_env):
    put(tmp_path / "in/p.csv", by_process())
    config = 'dataset = "out"\nsources = [{ path = "in", settle_seconds = 0 }, { path = "gone" }]\n'
    config += 'cluster = { workers = 1 }\nreport = { out = "www/fleet.html" }'
    done = fleetprof("nightly", "--config", put(tmp_path / "fleet.toml", config), env=prefect_env, status=1)
    assert done.stderr.splitlines()[-1].endswith("gone: no such file or folder")
    assert select(tmp_path / "out", "SELECT status FROM source_runs ORDER BY source") == [("failed",), ("ok",)]
    assert (tmp_path / "www/fleet.html").stat().st_size > 1000


def test_the_flows_can_be_called_from_a_users_script(tmp_path, prefect_env):
    put(tmp_path / "in/p.csv", by_process())
    script = 'from fleetprof.flows import backfill, nightly\nprint(backfill(["in"], "out", workers=1).statuses)\n'
    printed = subprocess.check_output(
        [sys.executable, put(tmp_path / "script.py", script)], cwd=tmp_path, env=os.environ | prefect_env, text=True
    )
    assert "'ok': 1" in printed
