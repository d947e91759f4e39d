"""Tells which benchmark ran. Logs before 2025 do not say, but each collective leaves its own marks in the table."""

import re
from collections.abc import Callable
from typing import NamedTuple

from .benchmark import Benchmark, Measurement


class _Signature(NamedTuple):
    collective: str
    bus_factor: Callable[[int], float]  # bus over algorithm bandwidth, by rank count
    reduces: bool | None = False
    has_root: bool = False
    counts_per_rank: bool = False
    checks_in_place: bool = True


def _others(ranks: int) -> float:
    return (ranks - 1) / ranks


_TESTS = {
    "all_reduce": _Signature("all_reduce", lambda ranks: 2 * _others(ranks), reduces=True),
    "reduce_scatter": _Signature("reduce_scatter", _others, reduces=True, counts_per_rank=True),
    "all_gather": _Signature("all_gather", _others, counts_per_rank=True),
    "alltoall": _Signature("all_to_all", _others, counts_per_rank=True, checks_in_place=False),
    "broadcast": _Signature("broadcast", lambda _: 1, has_root=True),
    "reduce": _Signature("reduce", lambda _: 1, reduces=True, has_root=True),
    "sendrecv": _Signature("send_recv", lambda _: 1, reduces=None, checks_in_place=False),
    "gather": _Signature("unknown", _others, has_root=True, counts_per_rank=True),
    "scatter": _Signature("unknown", _others, has_root=True, counts_per_rank=True),
}
_SPELLINGS = {name.replace("_", ""): name for name in _TESTS}
_VARIANTS = {"alltoallv": "all_to_all", "hypercube": "all_gather", "all_reduce_bias": "all_reduce"}
_ELEMENT_BYTES = {"char": 1, "half": 2, "int": 4, "float": 4, "double": 8}
_BITS = re.compile(r"[a-z]+(8|16|32|64)")
_PRINTED_ERROR = 0.006  # bandwidths have two decimals


def identify(benchmark: Benchmark) -> tuple[str | None, str]:
    """The test's name, and its collective."""
    name = _spelled(benchmark.stated_test)
    if name is None and not benchmark.measurements:
        name = _spelled(benchmark.mentioned_test)
    elif name is None:
        fitting = _fitting(benchmark)
        mentioned = _spelled(benchmark.mentioned_test)
        name = mentioned if mentioned in fitting else fitting[0] if len(fitting) == 1 else None
    return name, _TESTS[name].collective if name in _TESTS else _VARIANTS.get(name or "", "unknown")


def _spelled(name: str | None) -> str | None:
    if not name:
        return None
    name = name.lower().rpartition("/")[2].partition("_perf")[0]
    return _SPELLINGS.get(name.replace("_", ""), name)


def _fitting(benchmark: Benchmark) -> list[str]:
    largest = max(benchmark.measurements, key=lambda row: row.size_bytes)
    in_place = [row.is_checked for row in benchmark.measurements if row.in_place]
    checks_in_place = any(in_place) if in_place and largest.is_checked else None
    return [
        test for test, signature in _TESTS.items() if _fits(signature, largest, benchmark.rank_count, checks_in_place)
    ]


def _fits(signature: _Signature, largest: Measurement, ranks: int | None, checks_in_place: bool | None) -> bool:
    if checks_in_place not in (None, signature.checks_in_place):
        return False
    if signature.reduces not in (None, largest.reduce_op is not None) or signature.has_root != (
        largest.root_rank is not None
    ):
        return False
    if ranks != 1 and _is_per_rank(largest) not in (None, signature.counts_per_rank):
        return False
    if largest.algbw_gbps is None or largest.busbw_gbps is None:
        return True
    # Without a rank list, the factor is only known to lie between those of two ranks and of very many.
    least, most = (signature.bus_factor(count) * largest.algbw_gbps for count in (ranks or 2, ranks or 10**9))
    slack = 3 * _PRINTED_ERROR + most / 1000
    return least - slack <= largest.busbw_gbps <= most + slack


def _is_per_rank(row: Measurement) -> bool | None:
    bits = _BITS.match(row.dtype)
    element_bytes = int(bits[1]) // 8 if bits else _ELEMENT_BYTES.get(row.dtype)
    return row.size_bytes > row.element_count * element_bytes if element_bytes and row.element_count else None
