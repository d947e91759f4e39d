"""A dataset of format version 1, kept as it was written. Every later version must open it whole and extend it.

It holds the readers' fixtures, dated 2026-03-01, and ranks 0 to 2 of the run `train`, dated 2026-03-02.
"""

import io
import tarfile

import pyarrow.parquet as pq
import pytest

from fleetprof.schemas.tables import TABLES
from fleetprof.tasks.publish import plan
from fleetprof.tasks.publish.verify import verify
from fleetprof.tasks.serve.query.output import run_query
from support.pipeline import all_rows, ingest, select, store_of
from support.reports import put, summary
from support.shared import FIXTURES


@pytest.fixture
def kept(tmp_path):
    with tarfile.open(FIXTURES / "dataset_v1.tar.gz") as archive:
        archive.extractall(tmp_path / "kept", filter="data")
    return tmp_path / "kept"


def counts(out):
    return {table: len(rows) for table, rows in all_rows(out).items()}


def test_it_opens_and_no_column_is_gone_or_retyped(kept):
    assert verify(store_of(kept)).problems == []
    for file in kept.glob("*/*=*/*.parquet"):
        assert set(pq.read_schema(file)) <= set(TABLES[file.parts[-3]].schema), file
    printed = io.StringIO()
    run_query(store_of(kept), "SELECT count(DISTINCT format) FROM reports", "csv", printed)
    assert printed.getvalue().split()[-1] == "11"


def test_a_late_rank_joins_one_of_its_runs(tmp_path, kept):
    ingest(put(tmp_path / "2026-03-02/run=train/rank3.csv", summary(1700, 200)), kept)
    verdicts = "SELECT rank, is_straggler FROM rank_skew WHERE run_date = '2026-03-02' ORDER BY 1"
    assert select(kept, verdicts) == [(0, False), (1, False), (2, False), (3, True)]
    assert verify(store_of(kept)).problems == []


def test_newer_rollups_rebuild_it_from_its_stored_facts(tmp_path, kept, monkeypatch):
    before, written = counts(kept), next(kept.glob("kernel_stats/run_date=2026-03-01/*")).stat().st_mtime
    (tmp_path / "nothing").mkdir()
    monkeypatch.setattr(plan, "ROLLUP_VERSION", -1)
    ingest(tmp_path / "nothing", kept)
    assert next(kept.glob("kernel_stats/run_date=2026-03-01/*")).stat().st_mtime > written
    assert counts(kept) == before
    assert verify(store_of(kept)).problems == []
