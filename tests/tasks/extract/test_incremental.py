"""What is read again, and what becomes of the rows that were there."""

import dataclasses
import gzip
import os
from datetime import date

import pytest

from fleetprof.tasks.extract import batch
from fleetprof.tasks.labels import Given
from fleetprof.tasks.options import KernelPattern, Limits, Rules, Thresholds
from fleetprof.tasks.readers.registry import READERS
from fleetprof.tasks.sources.sources import Source
from fleetprof.tasks.storage.local import LocalBackend
from fleetprof.tasks.storage.location import locate
from fleetprof.tasks.workers import WorkerDied
from support.pipeline import InlineWorkers, all_rows, ingest, select
from support.reports import GEMM, by_process, put, summary, trace


@pytest.fixture
def source(tmp_path):
    return tmp_path / "in"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def gemm_times(out):
    return select(out, f"SELECT run_date::TEXT, total_ns FROM kernel_stats WHERE kernel = '{GEMM}' ORDER BY ALL")


def test_bad_files_become_rows_with_their_cause_and_the_rest_is_published(source, out):
    files = {
        "a-empty": b"",
        "b-binary": bytes(range(256)) * 9,
        "c-notes.txt": "started the job\n",
        "d.nsys-rep": b"\0\1\2" * 50,
        "e-cut.gz": gzip.compress(os.urandom(9000))[:50],
        "f-good": summary(),
    }
    for name, content in files.items():
        put(source / name, content)
    done = ingest(source, out)
    rows = select(out, "SELECT status, message FROM reports ORDER BY uri")
    causes = ["empty", "binary", "no known profiler", "nsys export", "cut or damaged"]
    assert [cause in message for cause, (_, message) in zip(causes, rows, strict=False)] == [True] * 5
    assert rows[-1] == ("ok", None)
    assert done.failure is None
    assert "5 reports" in ingest(source, out, strict=True).failure


def test_a_night_with_nothing_new_opens_no_report_and_rewrites_no_table(source, out, monkeypatch):
    put(source / "x.csv", summary())
    ingest(source, out)
    written = {file: file.stat().st_mtime_ns for file in out.glob("kernel_stats/*/*")}
    monkeypatch.setattr(batch, "Fetched", None)
    assert not ingest(source, out).statuses
    assert {file: file.stat().st_mtime_ns for file in out.glob("kernel_stats/*/*")} == written
    assert select(out, "SELECT files_read FROM pipeline_runs ORDER BY started_at") == [(1,), (0,)]


def test_an_overwritten_file_is_a_new_report_and_the_old_rows_stay(source, out):
    for gemm, modified in ((1000, "2026-03-01T01:00"), (2000, "2026-03-01T02:00"), (3000, "2026-03-02T01:00")):
        put(source / "latest.csv", summary(gemm), modified)
        ingest(source, out)
    assert gemm_times(out) == [("2026-03-01", 100_000), ("2026-03-01", 200_000), ("2026-03-02", 300_000)]


@pytest.mark.parametrize("kept", [0, 0.7, 1])
def test_a_file_that_grew_or_was_only_touched_is_one_report(source, out, kept):
    whole = by_process([1000] * 4)
    put(source / "x.csv", whole[: int(len(whole) * kept)], "2026-03-01T23:59")
    ingest(source, out)
    put(source / "x.csv", whole, "2026-03-02T00:01")
    ingest(source, out)
    ingest(source, out.with_name("clean"))
    assert all_rows(out) == all_rows(out.with_name("clean"))


def test_a_file_that_changes_while_it_is_read_waits_for_the_next_run(source, out, monkeypatch):
    file, read = put(source / "x.csv", summary()[:-30]), LocalBackend.read_at_once

    def read_as_it_grows(self, files):
        put(file, summary())
        return read(self, files)

    with monkeypatch.context() as patch:
        patch.setattr(LocalBackend, "read_at_once", read_as_it_grows)
        assert ingest(source, out).sources[0].files_deferred == 1
    assert select(out, "SELECT count(*) FROM reports") == [(0,)]
    assert ingest(source, out).statuses == {"ok": 1}


def test_a_late_rank_joins_its_run_after_the_others_files_are_gone(source, out):
    early = [put(source / f"2026-03-01/rank{rank}.csv", summary(1000, 900)) for rank in range(3)]
    put(source / "2026-03-02/other.csv", summary())
    ingest(source, out)
    for file in early:
        file.unlink()
    put(source / "2026-03-01/rank3.csv", summary(1700, 200))
    untouched = (out / "kernel_stats/run_date=2026-03-02/part-00.parquet").stat().st_mtime_ns
    ingest(source, out)
    assert select(out, "SELECT rank, is_straggler FROM rank_skew ORDER BY 1") == [
        (0, False),
        (1, False),
        (2, False),
        (3, True),
    ]
    assert (out / "kernel_stats/run_date=2026-03-02/part-00.parquet").stat().st_mtime_ns == untouched


def test_labels_stay_until_a_call_gives_others(source, out):
    file = put(source / "x.csv", summary(), "2026-03-01")
    ingest(source, out, labels={"team": "a", "date": "2026-01-01"})
    put(file, summary() + "\n", "2026-03-02")
    ingest(source, out)
    assert select(out, "SELECT run_date::TEXT, value FROM run_labels") == [("2026-01-01", "a")]
    ingest(source, out, labels={"team": "b"})
    assert select(out, "SELECT run_date::TEXT, value FROM run_labels") == [("2026-03-02", "b")]


def test_a_new_reader_version_reads_its_own_format_and_what_was_unrecognised(source, out, monkeypatch):
    for name, content in {"a.csv": summary(), "b.json": trace(), "c.txt": "hello"}.items():
        put(source / name, content)
    ingest(source, out)
    monkeypatch.setitem(READERS, "kineto", dataclasses.replace(READERS["kineto"], version=99))
    assert [file[-6:] for _, _, file in ingest(source, out, dry_run=True).planned] == ["b.json", "/c.txt"]
    assert ingest(source, out, force=True).statuses.total() == 3


def test_another_time_zone_reads_a_sources_files_again_and_reaches_the_reader(source, out, monkeypatch):
    put(source / "x.csv", summary())
    ingest(source, out)
    zones, reader = [], READERS["nsys_stats"]
    watched = dataclasses.replace(
        reader, read=lambda content: zones.append(content.timezone.key) or reader.read(content)
    )
    monkeypatch.setitem(READERS, "nsys_stats", watched)
    for zone in ("UTC", "Asia/Tokyo", "Asia/Tokyo"):
        ingest(source, out, request={"sources": [Source(locate(str(source)), Given(), timezone=zone)]})
    assert (zones, select(out, "SELECT count(*) FROM reports")) == (["Asia/Tokyo"], [(1,)])


def test_since_and_until_are_run_dates_with_both_ends_included(source, out):
    for day in range(1, 5):
        put(source / f"2026-03-0{day}/x.csv", summary())
        put(source / f"t{day}.json", trace(at=f"2026-03-0{day}T23:30"))
    done = ingest(source, out, since=date(2026, 3, 2), until=date(2026, 3, 3))
    assert select(out, "SELECT day(run_date), count(*) FROM reports GROUP BY 1 ORDER BY 1") == [(2, 2), (3, 2)]
    assert done.outside_window == 4
    assert ingest(source, out).statuses == {"ok": 4}


def test_other_thresholds_rejudge_stored_runs_and_a_call_without_any_keeps_them(source, out):
    file = put(source / "x.csv", by_process([1000, 1000, 1500]))
    verdicts = []
    for rules in (Rules(), Rules(Thresholds(late_share=0.9, compute_ratio=3)), None):
        ingest(source, out, request={"rules": rules})
        file.unlink(missing_ok=True)
        verdicts += select(out, "SELECT straggler_count FROM runs")
    assert verdicts == [(1,), (0,), (0,)]


def test_kernel_patterns_and_raised_limits_apply_to_files_already_read(source, out):
    put(source / "x.csv", summary())
    ingest(source, out, request={"rules": Rules(limits=Limits(file_bytes=10))})
    assert "limits.file_bytes" in select(out, "SELECT message FROM reports")[0][0]
    ingest(source, out, request={"rules": Rules()})
    ingest(source, out, request={"rules": Rules(patterns=(KernelPattern("^sim_", "communication", "broadcast"),))})
    assert select(out, f"SELECT collective FROM kernel_stats WHERE kernel = '{GEMM}'") == [("broadcast",)]


def test_new_labels_patterns_and_thresholds_read_no_source_and_rewrite_only_their_tables(source, out, monkeypatch):
    put(source / "2026-03-01/node_1/x.csv", by_process([1000, 1000, 1500]))
    ingest(source, out)
    monkeypatch.setattr(batch, "Fetched", None)

    def rewritten(**call):
        before = {file: file.stat().st_mtime_ns for file in out.glob("*/run_date=2026-03-01/*")}
        assert ingest(source, out, **call).failure is None
        return {
            file.parts[-3]
            for file in out.glob("*/run_date=2026-03-01/*")
            if before.get(file) != file.stat().st_mtime_ns
        }

    assert rewritten(request={"rules": Rules(Thresholds(regression_min_runs=2))}) == set()
    assert rewritten(request={"rules": Rules(Thresholds(late_share=0.9, compute_ratio=3))}) == {
        "rank_skew",
        "runs",
        "node_health",
        "passed_checks",
        "allreduce_losses",
    }
    assert rewritten(labels={"site": "a"}) & {"reports", "run_labels", "kernel_stats"} == {"reports", "run_labels"}
    assert "kernel_stats" in rewritten(request={"rules": Rules(patterns=(KernelPattern("^sim_", "attention"),))})


class DyingWorkers(InlineWorkers):
    def map(self, task, items, **options):
        if task.func is batch.extract_batch:
            return [(item, WorkerDied()) for item in items]
        return super().map(task, items, **options)


def test_a_file_that_killed_its_worker_gets_one_more_night_and_never_replaces_its_own_good_rows(source, out):
    put(source / "x.csv", summary(), "2026-03-01")
    assert [ingest(source, out, DyingWorkers()).statuses["failed"] for _ in range(3)] == [1, 1, 0]
    ingest(source, out, force=True)
    ingest(source, out, DyingWorkers(), force=True)
    assert gemm_times(out) == [("2026-03-01", 100_000)]
