"""Which files make one run, seen through the published tables."""

import gzip
import json

import pytest

from support.pipeline import ingest, select
from support.reports import LAUNCHES, by_process, put, summary, trace, weights


@pytest.fixture
def load(tmp_path):
    def load(files, **options):
        for name, content in files.items():
            put(tmp_path / "in" / name, *(content if isinstance(content, tuple) else (content, "2026-03-01")))
        ingest(tmp_path / "in", tmp_path / "out", **options)
        return lambda sql: select(tmp_path / "out", sql)

    return load


def grouping(query):
    """The files of each run, by their names below the source."""
    sql = "SELECT list(split_part(uri, '/in/', 2)) FROM run_reports r JOIN reports USING (report_id) GROUP BY r.run_id"
    return sorted(sorted(names) for (names,) in query(sql))


JOINED = [
    ["job/rank0.csv", "job/rank1.csv"],
    ["job/node_1/nsys/a.csv", "job/node_2/a.txt"],
    ["job/node=x/rank0/k.csv", "job/node=y/rank1/k.csv"],
    ["p_rank0_20260301T100000_cuda_gpu_kern_sum.csv", "p_rank1_20260301T100002_gpukernsum.csv"],
    ["adapter_rank1/rank0.csv", "adapter_rank1/rank1.csv"],
    ["node_1/p_pid11.csv", "node_1/p_pid12.csv"],
]
APART = [
    ["baseline.csv", "tuned.csv"],
    ["a/rank0.csv", "b/rank1.csv"],
    ["seq2048_rank0.csv", "seq4096_rank1.csv"],
    ["model=a/rank0.csv", "model=b/rank1.csv"],
    ["node_1/rank0.csv", "node_2/rank0.csv"],
    ["node_1/p_20260301T010000.csv", "node_1/p_20260301T130000.csv"],
    ["bench.csv.1", "bench.csv.2"],
]


@pytest.mark.parametrize("names", JOINED + APART, ids=str)
def test_files_join_only_when_all_says_they_are_one_capture(load, names):
    query = load({name: summary(1000 + 300 * index) for index, name in enumerate(names)})
    assert grouping(query) == ([names] if names in JOINED else [[name] for name in names])


def test_a_files_own_folder_outranks_one_that_it_repeats(load):
    text = "Processing [/scratch/node_5/d0.sqlite] with [/opt/nsys/reports/cuda_gpu_kern_sum.py]...\n" + summary()
    query = load({"job/node_1/k.txt": text, "job/node_2/k.txt": text, "other/k.txt": text})
    assert query("SELECT node, status FROM reports ORDER BY 1") == [(f"node_{n}", "ok") for n in (1, 2, 5)]


def test_pytorch_default_names_join_and_name_their_nodes(load):
    names = [
        "a1_70.1772359200001.pt.trace.json",
        "a1_71.1772359200009.pt.trace.json",
        "b2_9.1772359200005.pt.trace.json",
    ]
    query = load({name: trace(rank) for rank, name in enumerate(names)})
    assert query("SELECT rank, node, count(run_id) OVER () FROM rank_skew ORDER BY 1") == [
        (0, "a1", 3),
        (1, "a1", 3),
        (2, "b2", 3),
    ]
    assert grouping(query) == [names]


def test_a_stated_rank_outranks_a_guess_but_not_a_label(load):
    query = load({"a/rank0.json": trace(5), "b/rank0.json": trace(6), "b/fleetprof.json": '{"rank": 9}'})
    assert query("SELECT rank FROM rank_skew ORDER BY 1") == [(5,), (9,)]


def test_captures_hours_apart_are_not_one_run(load):
    files = {"rank0.json": trace(0), "rank1.json": trace(1, "2026-03-01T13:00:00")}
    query = load({f"{folder}/{name}": content for folder in ("plain", "2026-03-01") for name, content in files.items()})
    assert [len(run) for run in grouping(query)] == [1, 1, 1, 1]


def test_repeated_captures_are_told_apart_even_when_a_clock_is_off_by_more_than_the_pause(load):
    def at(rank, turn):
        return 1772359200 + 10 * turn + 25 * rank

    query = load({f"rank{r}.{at(r, t)}.json": trace(r, gemm_us=100 + t) for r in range(3) for t in range(2)})
    assert query("SELECT count(*), min(total_ns), max(total_ns) FROM kernel_stats GROUP BY run_id ORDER BY 2") == [
        (3, 300_000, 300_000),
        (3, 303_000, 303_000),
    ]


def test_a_run_label_joins_what_names_would_not(load):
    query = load({"a/x.csv": by_process([1000], 7), "b/y.csv": by_process([1000], 8)}, labels={"run": "r", "team": "t"})
    assert query("SELECT run_name, rank_count FROM runs") == [("r", 2)]
    assert query("SELECT value, origin FROM run_labels WHERE label = 'team'") == [("t", "label")]


def test_inferred_ranks_follow_nodes_in_natural_order_then_pids(load):
    query = load({"node_10/p.csv": by_process(first_pid=5), "node_2/p.csv": by_process(first_pid=900)})
    assert query("SELECT rank, node, pid FROM rank_skew ORDER BY 1") == [
        (0, "node_2", 900),
        (1, "node_2", 901),
        (2, "node_10", 5),
        (3, "node_10", 6),
    ]


def test_duplicates_need_the_same_node_or_the_same_folder(load):
    same = summary()
    query = load(
        {
            "archive/node_1/x.csv.gz": gzip.compress(same.encode()),
            "live/node_1/x.csv": same,
            "live/node_2/x.csv": same,
            "one/a.csv": same,
            "one/b.csv": same,
            "two/a.csv": same,
        }
    )
    duplicates = query("SELECT split_part(uri, '/in/', 2) FROM reports WHERE status = 'duplicate' ORDER BY 1")
    assert duplicates == [("live/node_1/x.csv",), ("one/b.csv",)]
    assert query("SELECT sum(launches) FROM kernel_stats") == [(4 * 2 * LAUNCHES,)]


@pytest.mark.parametrize("exported", ["2026-03-01", "2026-03-04"])
def test_renderings_count_once_with_exact_totals_and_the_other_one_gives_the_ranks(load, exported):
    query = load(
        {
            "d0_nvtx_kern_sum.csv": by_process([1000, 1000, 1600]),
            "d0_cuda_gpu_kern_sum.csv": (summary(1200, 600, 3 * LAUNCHES), exported),
        }
    )
    assert query("SELECT sum(launches), sum(total_ns), max(basis) FROM kernel_stats") == [(600, 540_000, "exact")]
    assert query("SELECT rank FROM rank_skew WHERE is_straggler") == [(2,)]
    assert query("SELECT report_count, run_date::TEXT FROM runs") == [(2, "2026-03-01")]


def test_files_of_one_name_that_disagree_are_not_renderings(load):
    assert len(grouping(load({"x.csv": summary(1000), "x.txt": summary(5000)}))) == 2


def test_the_date_is_the_label_else_the_capture_else_the_modification(load):
    query = load({"2026-01-05/a.json": trace(), "b.json": (trace(), "2026-09-09"), "c.csv": (summary(), "2026-09-09")})
    rows = query("SELECT run_date::TEXT, label_origins FROM reports ORDER BY uri")
    assert [(day, json.loads(origins)["date"]) for day, origins in rows] == [
        ("2026-01-05", "path"),
        ("2026-03-01", "content"),
        ("2026-09-09", "mtime"),
    ]


def test_a_checkpoint_is_joined_across_midnight_and_says_when_a_file_is_missing(load):
    first = {"tiny/model-00001-of-00002.safetensors": (weights([0]), "2026-03-01T23:59")}
    sql = "SELECT model, layer_count, total_bytes FROM model_bytes"
    query = load(first)
    assert query(sql) == [("tiny", 1, 64)]
    assert query("SELECT is_complete FROM model_bytes") == [(False,)]
    assert load({"tiny/model-00002-of-00002.safetensors": (weights([1]), "2026-03-02T00:01")})(sql) == [
        ("tiny", 2, 128)
    ]


def test_variants_of_a_model_are_never_added(load):
    files = {
        "a/m.safetensors": weights(),
        "b/m.safetensors": (weights(), "2026-04-01"),
        "c/m.safetensors": weights(width=8),
    }
    assert load(files)("SELECT total_bytes FROM model_bytes ORDER BY 1") == [(128,), (512,)]
