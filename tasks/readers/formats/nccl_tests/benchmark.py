"""One run of a benchmark, as its log or its JSON describes it."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, NamedTuple

import msgspec

from ...contract import Process
from .failures import Failure

Count = Annotated[int, msgspec.Meta(ge=0, lt=2**62)]
Small = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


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
        return max(self.failures, key=lambda failure: failure.weight, default=None)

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
