import pytest

from support import clusters
from support.nights import findings_from, night


def health(**rows):
    tables = findings_from(**{name: [row | {"run_date": night(0)} for row in given] for name, given in rows.items()})
    return {row["node"]: row for row in tables["node_health"].to_pylist()}


def rank(run_id, number, node, is_straggler, **more):
    return {"run_id": run_id, "rank": number, "node": node, "is_straggler": is_straggler, **more}


def benchmark(hosts, busbw_gbps, size_bytes=1 << 30, **more):
    return clusters.benchmark(hosts, busbw_gbps, run_id=hosts, size_bytes=size_bytes, **more)


def figures(row, *names):
    return tuple(row[name] for name in names)


def test_no_rows_give_no_nodes():
    assert health() == {}


def test_runs_and_jobs_are_counted_once_however_many_ranks_a_node_has():
    nodes = health(
        runs=[{"run_id": "r1", "job": "a"}, {"run_id": "r2", "job": "b"}, {"run_id": "r3", "job": "c", "node": "lone"}],
        rank_skew=[
            rank("r1", 0, "slow", True, late_share=0.2, cost_ns=10),
            rank("r1", 1, "slow", True, late_share=0.4, cost_ns=20, device=1, cause="late_host"),
            rank("r1", 2, "fine", False, late_share=0.01),
            rank("r2", 0, "slow", True, late_share=0.3, cost_ns=5),
            rank("r2", 1, "fine", None, late_share=0.9),
            rank("r2", 2, None, False),
        ],
    )
    counts = ("run_count", "judged_runs", "straggler_runs", "straggler_jobs", "cost_ns", "worst_late_share")
    assert {node: figures(row, *counts) for node, row in nodes.items()} == {
        "slow": (2, 2, 2, 2, 35, 0.4),
        "fine": (2, 1, 0, 0, 0, 0.01),
        "lone": (1, 0, 0, 0, None, None),
    }
    assert figures(nodes["slow"], "worst_run_id", "worst_rank", "worst_device", "cause") == ("r1", 1, 1, "late_host")


def test_bandwidth_is_compared_with_the_other_nodes_of_the_same_kind():
    rows = [benchmark("a", 400), benchmark("b", 200), benchmark("old", 100, gpu_name="A100")]
    nodes = health(collective_benchmarks=rows)
    assert {node: figures(row, "busbw_ratio", "peer_node_count") for node, row in nodes.items()} == {
        "a": (2, 1),
        "b": (0.5, 1),
        "old": (None, 0),
    }


def test_the_largest_size_that_others_ran_is_compared():
    rows = [benchmark("a", 1, 8), benchmark("b", 3, 8), benchmark("a", 90, 4096), benchmark("b", 100, 4096)]
    assert health(collective_benchmarks=[*rows, benchmark("a", 400)])["a"]["busbw_ratio"] == pytest.approx(0.9)


def test_one_good_pairing_clears_the_slow_nodes_partner():
    rows = [benchmark("a,slow", 50), benchmark("b,slow", 50), benchmark("a,b", 100), benchmark("c,d", 100)]
    ratios = {node: row["busbw_ratio"] for node, row in health(collective_benchmarks=rows).items()}
    assert ratios == {"a": 1, "b": 1, "c": 1, "d": 1, "slow": 0.5}


def test_hosts_that_only_ran_together_are_not_compared():
    assert health(collective_benchmarks=[benchmark("a,b", 50)])["a"]["busbw_ratio"] is None


def test_a_failed_benchmark_is_counted_and_gives_no_bandwidth():
    row = health(collective_benchmarks=[benchmark("a", 5, is_failed=True), benchmark("b", 100)])["a"]
    assert figures(row, "benchmark_runs", "failed_benchmark_runs", "busbw_gbps") == (1, 1, None)
