import os
import shutil
import subprocess
import tomllib

import pyarrow.parquet as pq
import pytest

from support.command import fleetprof, install_plugin
from support.pipeline import forget, ingest, problems, select
from support.reports import by_process, put
from support.shared import ROOT

PLUGIN = ROOT / "examples/plugin"


@pytest.mark.slow
def test_an_installed_plugin_reads_what_was_unrecognised_and_its_rows_outlive_it(tmp_path):
    source, out = shutil.copytree(PLUGIN / "samples", tmp_path / "in/a"), tmp_path / "out"
    shutil.copytree(PLUGIN / "samples", tmp_path / "in/b")
    assert ingest(source.parent, out).statuses == {"unrecognized": 4}
    copy = shutil.copytree(PLUGIN, tmp_path / "plugin")
    subprocess.run(["uv", "pip", "install", "-q", "--no-deps", "--target", tmp_path / "site", copy], check=True)
    env = {"PYTHONPATH": str(tmp_path / "site")}
    assert "4 ok" in fleetprof("ingest", source.parent, "--out", out, "--workers", 1, env=env).stdout
    assert fleetprof("query", out, "SELECT kernel FROM slowest_kernels", env=env).stdout.count("my_gemm") == 2
    assert "slowest_kernels" in fleetprof("ddl", out, env=env).stdout

    assert ingest(source.parent, out).failure is None
    forget(out, job="b/timers")
    assert (select(out, "SELECT rank_count FROM runs"), problems(out)) == ([(2,)], [])
    assert fleetprof("query", out, "SELECT kernel FROM slowest_kernels", env=env).stdout.count("my_gemm") == 1


@pytest.mark.slow
def test_its_detector_opens_a_finding(tmp_path):
    groups = tomllib.loads((PLUGIN / "pyproject.toml").read_text())["project"]["entry-points"]
    entry_points = "".join(f"[{group}]\n{name} = {at}\n" for group in groups for name, at in groups[group].items())
    install_plugin(tmp_path, entry_points)
    put(tmp_path / "in/sort/timers.log", "timer: my_sort calls=2 ns=5000000000\n")
    env = {"PYTHONPATH": f"{tmp_path}{os.pathsep}{PLUGIN}", "PYTHONDONTWRITEBYTECODE": "1"}
    printed = fleetprof("ingest", tmp_path / "in", "--out", tmp_path / "out", "--workers", 1, env=env).stdout
    assert "Job timers has a kernel of over a second" in printed


def test_a_plugin_that_cannot_be_loaded_is_named(tmp_path):
    env = install_plugin(tmp_path, "[fleetprof.readers]\nbroken = absent_module:READER\n")
    done = fleetprof("inspect", os.devnull, env=env, status=1)
    assert "the plug-in absent_module:READER cannot be loaded" in done.stderr


COUNTS = """
import pyarrow as pa
from fleetprof.schemas.declare import PERIOD, Column, Table
from fleetprof.tasks.derive.derivation import Derivation

def counting(scope, count, partition={}, **more):
    table = Table(f"runs_of_{scope}", "", (Column("run_count", "int64", ""),), **partition)
    return Derivation(table.name, scope, ["runs"], [table], count, **more)

def count(runs, dates=None):
    return pa.table({"run_count": [len(runs)]})

def count_on_each(runs, dates):
    counts = [sum(0 <= (day - each).days <= 1 for each in runs["run_date"].to_pylist()) for day in dates]
    return pa.table({"run_date": dates, "run_count": counts})

DATE = counting("date", count)
WINDOW = counting("window", count_on_each, window_days=1)
HISTORY = counting("history", count, {"partition": PERIOD})
"""


@pytest.mark.slow
def test_a_plugin_that_comes_back_catches_up_with_what_arrived_without_it(tmp_path):
    scopes, source, out = ("date", "window", "history"), tmp_path / "in", tmp_path / "out"
    entry_points = "".join(f"{scope} = counts:{scope.upper()}\n" for scope in scopes)
    put(tmp_path / "site/counts.py", COUNTS)
    env = install_plugin(tmp_path / "site", f"[fleetprof.derivations]\n{entry_points}")

    def ingest_with_plugin():
        fleetprof("ingest", source, "--out", out, "--workers", 1, env=env)

    def counts():
        files = (sorted(out.glob(f"runs_of_{scope}/*/all.parquet")) for scope in scopes)
        return [[pq.read_table(file)["run_count"][0].as_py() for file in of_scope] for of_scope in files]

    put(source / "2026-03-01/run=a/job.csv", by_process([1000, 1000]))
    put(source / "2026-03-02/run=b/job.csv", by_process([2000, 2000]))
    ingest_with_plugin()
    assert counts() == [[1, 1], [1, 2], [2]]

    put(source / "2026-03-01/run=c/job.csv", by_process([3000, 3000]))
    ingest(source, out)
    assert (counts(), problems(out)) == ([[1, 1], [1, 2], [2]], [])

    ingest_with_plugin()
    assert (counts(), problems(out)) == ([[2, 1], [2, 3], [3]], [])
