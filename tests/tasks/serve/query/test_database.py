import hashlib
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pyarrow as pa
import pytest

from fleetprof.schemas.tables import TABLES
from fleetprof.tasks.errors import NotFound
from fleetprof.tasks.serve.query.database import open_database
from fleetprof.tasks.serve.query.files import DatasetFiles
from fleetprof.tasks.serve.query.views import VIEWS
from support.fleets import ask, dataset_of
from support.pipeline import store_of

RUNS = [{"run_id": str(day), "model": "mine", "run_date": f"2026-01-0{day}"} for day in (1, 2, 3)]


@pytest.fixture(params=["folder", "s3"])
def root(request, tmp_path):
    return tmp_path if request.param == "folder" else request.getfixturevalue("s3")


def test_every_table_and_view_is_empty_in_an_empty_dataset(tmp_path):
    with open_database(dataset_of(tmp_path)) as database:
        assert [name for name in (*TABLES, *VIEWS) if database.table(name).fetchall()] == []


def test_a_folder_that_is_no_dataset_is_refused(tmp_path):
    with pytest.raises(NotFound, match="not a fleetprof dataset"):
        open_database(store_of(tmp_path))


def test_a_path_is_never_a_pattern_or_a_column(root):
    dataset_of(f"{root}/ab/model=theirs/run_date=1999-01-01/it's", runs=RUNS[1:])
    store = dataset_of(f"{root}/[a]*/model=theirs/run_date=1999-01-01/it's", runs=RUNS[:1])
    assert ask(store, "SELECT model, run_date FROM runs") == [{"model": "mine", "run_date": date(2026, 1, 1)}]


def test_a_model_key_stays_text(tmp_path):
    store = dataset_of(tmp_path, model_bytes=[{"model": "m", "model_key": "007"}])
    assert ask(store, "SELECT model_key FROM model_bytes") == [{"model_key": "007"}]


def test_only_the_given_dates_are_listed(tmp_path, monkeypatch):
    store, listed = dataset_of(tmp_path, runs=RUNS), []
    monkeypatch.setattr(store, "files", lambda folder, files=store.files: listed.append(folder) or files(folder))
    assert ask(store, "SELECT run_id FROM runs", dates=["2026-01-02"], needed=["runs"]) == [{"run_id": "2"}]
    assert listed == ["runs/run_date=2026-01-02"]


def test_a_period_includes_both_ends(tmp_path):
    period = {"since": date(2026, 1, 2), "until": date(2026, 1, 3)}
    assert ask(dataset_of(tmp_path, runs=RUNS), "SELECT list(run_id ORDER BY run_id) AS ids FROM runs", **period) == [
        {"ids": ["2", "3"]}
    ]


def test_a_large_file_is_read_in_ranges(root):
    names = [hashlib.sha256(str(number).encode()).hexdigest() for number in range(100_000)]
    rows = pa.table({"kernel": names, "run_id": names[::-1], "run_date": ["2026-01-01"] * len(names)})
    found = ask(dataset_of(root, kernel_stats=rows), "SELECT max(kernel) AS a, min(run_id) AS b FROM kernel_stats")
    assert found == [{"a": max(names), "b": min(names)}]


def test_threads_that_share_a_file_keep_their_own_positions(tmp_path):
    store = store_of(tmp_path)
    store.write("runs/file", b"0123456789")
    file = DatasetFiles(store, store.files("runs")).open("dataset://runs/file")
    file.seek(2)
    with ThreadPoolExecutor(1) as other:
        assert other.submit(lambda: file.seek(7) or file.read(2)).result() == b"78"
    assert file.read(2) == b"23"
    file.close()


def test_a_condition_on_the_date_skips_other_files(tmp_path):
    store = dataset_of(tmp_path, runs=RUNS)
    store.write("runs/run_date=2026-01-03/part-00.parquet", b"would fail if it were read")
    assert ask(store, "SELECT run_id FROM runs WHERE run_date = '2026-01-02'") == [{"run_id": "2"}]
