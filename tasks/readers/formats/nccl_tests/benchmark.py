"""One run of a benchmark, as its log or its JSON describes it, and why it failed."""

import re
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, NamedTuple

import msgspec

from .....schemas.benchmarks import ECC_ERROR, NVLINK_ERROR
from ...contract import Process
from ...placement import host_name

_FAILURE = re.compile(r"Test (?:(?:NCCL|CUDA|HIP) )?(?:failure|timeout)")
_HOST = re.compile(r"(?<![\w.-])(?!\d+:)(\w[\w.-]{0,100})(?: pid \d+)?: $")
_PEER_FAILED = "a peer died or the network failed"
_UNEXPLAINED = "it reported a failure"
# The first sign that a line holds gives its cause.
_CAUSES = {
    "uncorrectable ECC": ECC_ERROR,
    "uncorrectable NVLink": NVLINK_ERROR,
    "remote": _PEER_FAILED,
    "system error": "a system call failed, often in the network's driver",
    "out of memory": "the GPU ran out of memory",
    "invalid usage": "NCCL was called wrongly, as with two ranks on one GPU",
    "invalid argument": "NCCL was given a wrong argument",
    "internal error": "a check inside NCCL failed",
    "timeout": "it timed out",
    "cuda error": "a call to the GPU's driver failed",
    "CUDA failure": "a call to the GPU's driver failed",
    "HIP failure": "a call to the GPU's driver failed",
}

Count = Annotated[int, msgspec.Meta(ge=0, lt=2**62)]
Small = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class Failure(NamedTuple):
    host: str | None
    cause: str

    @property
    def priority(self) -> int:
        """Of a run's failures, the highest is the cause. The others may be its echoes, even if printed first."""
        return {ECC_ERROR: 3, NVLINK_ERROR: 3, _PEER_FAILED: 1, _UNEXPLAINED: 0}.get(self.cause, 2)


def failure_in(line: str) -> Failure | None:
    """The cause is put in our own words, since a line can quote anything."""
    if "Test " not in line or not (failure := _FAILURE.search(line)):
        return None
    host = _HOST.search(line, 0, failure.start())
    cause = next((cause for sign, cause in _CAUSES.items() if sign in line[failure.start() :]), _UNEXPLAINED)
    return Failure(host_name(host[1]) if host else None, cause)


class Measurement(NamedTuple):
    size_bytes: int
    element_count: int | None
    dtype: str
    reduce_op: str | None
    root_rank: int | None
    in_place: bool
    time_ns: int | None
    algbw_gbps: float | None
    busbw_gbps: float | None
    wrong_count: int | None = None
    max_error: float | None = None
    cpu_time_ns: int | None = None

    @property
    def is_checked(self) -> bool:
        return self.wrong_count is not None or self.max_error is not None

    def timed_on_host(self) -> "Measurement":
        """With `-C 1` the time is the host's, while the bandwidths are still the GPU's."""
        return self._replace(time_ns=None, cpu_time_ns=self.time_ns)


@dataclass
class Benchmark:
    line_number: int
    stated_test: str | None = None
    mentioned_test: str | None = None  # by a command line above the output
    ranks: dict[int, Process] = field(default_factory=dict)
    rank_count: int | None = None  # of one communicator
    node_count: int | None = None
    settings: dict[str, str] = field(default_factory=dict)
    attributes: dict[str, str] = field(default_factory=dict)
    measurements: list[Measurement] = field(default_factory=list)
    started_at: datetime | None = None
    ended_at: datetime | None = None
    is_finished: bool = False
    is_excerpt: bool = False  # a table without the lines around it, so its end says nothing of the run's
    failures: dict[Failure, None] = field(default_factory=dict)  # in the order of their first lines
    libraries: dict[str, str] = field(default_factory=dict)
    tuning: dict[str, str] = field(default_factory=dict)
    is_out_of_bounds: bool = False
    is_mixed: bool = False  # with others that printed at the same time, so nobody knows whose rows are whose

    @property
    def hosts(self) -> set[str]:
        """Those that it lists. A run that died before it listed any is known by those that printed an error."""
        listed = {process.node for process in self.ranks.values() if process.node}
        if listed or self.measurements or self.is_mixed:
            return listed
        return {failure.host for failure in self.failures if failure.host}

    @property
    def failure(self) -> Failure | None:
        return max(self.failures, key=lambda failure: failure.priority, default=None)

    @property
    def has_stopped(self) -> bool:
        return not self.is_finished and (not self.is_excerpt or bool(self.failures))

    @property
    def has_wrong_values(self) -> bool | None:
        if self.is_out_of_bounds or any(measurement.wrong_count for measurement in self.measurements):
            return True
        return False if any(measurement.is_checked for measurement in self.measurements) else None

    @property
    def is_failed(self) -> bool | None:
        """Unknown for a bare table, which is a copy of some run's rows and no run of its own."""
        if self.is_excerpt and not self.is_finished and not self.failures:
            return None
        return bool(self.failures or self.has_wrong_values or self.has_stopped)

    def count_ranks(self, groups: Counter[object], total: int) -> None:
        """With NCCL_TESTS_SPLIT, each group of ranks runs the collective by itself."""
        self.rank_count = max(groups.values()) if len(groups) > 1 else total or None
        if len(groups) > 1:
            self.settings["groups"] = str(len(groups))


def number(cell: str | float | None) -> float | None:
    """The benchmarks print in the C locale. Null for `N/A`, `inf`, `nan` and what no measurement can be."""
    try:
        value = float("nan" if cell is None else cell)
    except ValueError:
        return None
    return value if 0 <= value < 2**62 else None


def whole(cell: str | float | None, scale: int = 1) -> int | None:
    value = number(cell)
    return None if value is None or value * scale >= 2**62 else round(value * scale)


def reduce_op(printed: str | None) -> str | None:
    return None if printed in ("", "none") else printed
