import statistics

import pyarrow as pa
import pytest

from fleetprof.schemas.kernels import KERNEL_STATS, KERNEL_TIMES
from fleetprof.tasks.derive.kernel_stats import kernel_stats

GEMM = {"run_id": "run", "report_id": "report", "rank": 0, "kernel": "gemm", "category": "gemm", "basis": "exact"}


def stats(*rows, is_replayed=False):
    times = KERNEL_TIMES.table.from_rows(GEMM | {"launches": 1, "total_ns": 10} | row for row in rows)
    return kernel_stats(times.append_column("is_replayed", pa.repeat(is_replayed, len(rows))))


def test_ranges_of_one_kernel_are_pooled():
    pair = {"launches": 2, "total_ns": 50, "min_ns": 20, "max_ns": 30, "stddev_ns": statistics.stdev([20, 30])}
    (row,) = stats({"nvtx_range": "a"}, {"nvtx_range": "b", **pair}, is_replayed=True).to_pylist()
    assert (row["launches"], row["total_ns"], row["mean_ns"], row["min_ns"], row["max_ns"]) == (3, 60, 20, 10, 30)
    assert (row["stddev_ns"], row["category"], row["is_replayed"]) == (pytest.approx(10), "gemm", True)


@pytest.mark.parametrize("key", [{"run_id": "x"}, {"report_id": "x"}, {"rank": None}, {"collective": "all_to_all"}])
def test_rows_that_differ_in_a_key_stay_apart(key):
    assert stats({}, key)["launches"].to_pylist() == [1, 1]


@pytest.mark.parametrize(
    ("bases", "weakest"), [(["exact", "estimated"], "estimated"), (["sampled", "estimated", "exact"], "sampled")]
)
def test_the_weakest_basis_wins(bases, weakest):
    assert stats(*({"basis": basis} for basis in bases))["basis"].to_pylist() == [weakest]


def test_a_part_is_never_given_as_the_whole():
    (row,) = stats({"pid": 7}, {"launches": 4, "total_ns": 90}).to_pylist()
    assert [row[name] for name in ("pid", "min_ns", "max_ns", "stddev_ns", "mean_ns")] == [None, None, None, None, 20]


def test_nothing_gives_an_empty_table():
    assert stats() == KERNEL_STATS.empty()
