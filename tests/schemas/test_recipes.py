"""The recipes of docs/bi.md give the dataset's rows. Those for pandas and Dask run where pandas is installed."""

import shutil

import pytest

from fleetprof.tasks.dataset.commit import Dataset
from fleetprof.tasks.serve.delta import update_delta
from fleetprof.tasks.storage.location import locate
from support.fleets import example_dataset
from support.pipeline import select, store_of
from support.recipes import recipe

RECENT = "SELECT count(*) FROM rank_skew WHERE run_date >= '2026-10-03'"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a recipe beside the demo's dataset, and returns its variables."""
    shutil.copytree(example_dataset(), tmp_path / "demo-output/dataset")
    monkeypatch.chdir(tmp_path)

    def run_recipe(words):
        exec(recipe(words), names := {})
        return names

    return run_recipe


def test_pyarrow_and_polars(run):
    names = run("polars.scan")
    assert [(names["table"].num_rows,)] == [(len(names["frame"]),)] == select(example_dataset(), RECENT)


def test_pandas(run):
    pytest.importorskip("pandas")
    assert [(len(run("import pandas")["recent"]),)] == select(example_dataset(), RECENT)


def test_dask(run):
    pytest.importorskip("pandas")
    query = (
        "SELECT category, sum(total_ns) FROM kernel_stats WHERE run_date >= '2026-10-03' AND NOT is_replayed GROUP BY 1"
    )
    assert run("import dask")["by_category"].to_dict() == dict(select(example_dataset(), query))


def test_delta_tables_of_one_commit(run):
    update_delta(Dataset(store_of("demo-output/dataset")), locate("lake"), is_configured=True)
    assert [(run("import DeltaTable")["findings"].num_rows,)] == select(
        example_dataset(), "SELECT count(*) FROM findings"
    )
