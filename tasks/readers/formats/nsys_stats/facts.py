"""Builds a capture's facts from its tables, counting each launch once."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from .....schemas.kernels import KERNEL_TIMES, PROCESS_KERNEL_TIMES
from .....schemas.nvtx import RANGE_KERNEL_STATS
from ...contract import About, Capture, Process
from ...delimited import as_mask
from ...impossible import impossible_times, possible_totals
from ...launches import distinct_rows, launch_facts
from .captures import Job, Profile
from .figures import ELLIPSIS, TIMES
from .kernel_tables import KernelTable
from .nesting import outermost_rows

_DEVICE = re.compile(r"(?P<name>.*) \((?P<index>\d{1,6})\)|(?P<bare>\d{1,6})")
_BASES = pa.array(["exact", "estimated"])
_OWNER_FIELDS = ("rank", "node", "pid", "device")
_COARSEST_EXACT = 0.01  # a total that may be off by a larger share is an estimate
_COARSEST_START_NS = 1000
_UNFILTERED = 0.99  # a table with a smaller share of the capture's launches went through `grep` or `head`


@dataclass
class _Builder:
    job: Job
    problems: list[str]
    processes: dict[Process, int] = field(default_factory=dict)
    parts: dict[str, list[pa.Table]] = field(default_factory=lambda: defaultdict(list))

    def add(self, profile: Profile) -> None:
        owners = {table: _owners(table) for table in profile.tables}
        best, finest = _best_and_finest({table: len(stated) for table, (stated, _) in owners.items()})
        ranges = next(filter(_is_nested, profile.tables), None)
        stated, owner_of_row = owners[finest]
        places = self._places(profile, stated)
        for table in dict.fromkeys(filter(None, (best, finest, ranges))):
            if table is finest and stated:
                process = pa.array(places, pa.int32()).take(owner_of_row)
            else:
                process = pa.repeat(pa.scalar(places[0] if len(places) == 1 else None, pa.int32()), len(table))
            facts = self._facts(table, process, has_timeline=table is finest or len(stated) <= 1)
            if table is not best:
                times = facts.pop(KERNEL_TIMES.name, None)
                facts |= {PROCESS_KERNEL_TIMES.name: times} if times and table is finest else {}
            for name, rows in facts.items():
                self.parts[name].append(rows)

    def _facts(self, table: KernelTable, process: pa.Array, has_timeline: bool) -> dict[str, pa.Table]:
        if table.header.is_trace:
            launches = _launches(table, process, has_timeline)
            lost = impossible_times(launches, _tick_ns(table))
            self.problems += lost.problems
            return launch_facts(lost.removed_from(launches), has_timeline=lost.leaves_timeline)
        times = _kernel_times(table, process)
        if not _is_nested(table):
            return {KERNEL_TIMES.name: self._possible(table, times)}
        is_outermost = pa.array(outermost_rows(table))
        ranges = _range_kernel_stats(table, times, is_outermost)
        return {KERNEL_TIMES.name: self._possible(table, times.filter(is_outermost)), RANGE_KERNEL_STATS.name: ranges}

    def _possible(self, table: KernelTable, times: pa.Table) -> pa.Table:
        if _tick_ns(table) <= 1:  # in a coarser unit, a zero may be a rounding
            times, problems = possible_totals(times)
            self.problems += problems
        return times

    def _places(self, profile: Profile, stated: list[Process]) -> list[int]:
        """Where a profile's processes are in the capture's list."""
        is_one_of_many = len(self.job.profiles) > 1
        if not stated and (is_one_of_many or profile.rank is not None):
            stated = [Process()]
        # A rank is one GPU's worth of work, so a profile of several processes is not one rank's.
        rank = profile.rank if len(stated) == 1 else None
        node = profile.node if is_one_of_many else None
        placed = (replace(own, rank=rank if own.rank is None else own.rank, node=own.node or node) for own in stated)
        return [self.processes.setdefault(process, len(self.processes)) for process in placed]


def capture_of(job: Job, problems: list[str]) -> Capture:
    builder = _Builder(job, problems)
    for profile in job.profiles:
        builder.add(profile)
    nodes = {profile.node for profile in job.profiles}
    about = About(job.name, nodes.pop() if len(nodes) == 1 else None, processes=list(builder.processes))
    return Capture(about, {name: pa.concat_tables(parts) for name, parts in builder.parts.items()})


def _best_and_finest(process_counts: dict[KernelTable, int]) -> tuple[KernelTable, KernelTable]:
    """The table with the best totals, and the one that tells the most processes apart.

    Only that one names processes: nothing says which process id ran on which device.
    """
    fullest = max((table.launches for table in process_counts if not _is_nested(table)), default=0)
    whole = [table for table in process_counts if _is_nested(table) or table.launches >= _UNFILTERED * fullest]
    finest = max(whole, key=lambda table: (process_counts[table], _is_nested(table), table.header.is_trace))
    best = max(
        whole, key=lambda table: (_is_exact(table), table.launches == fullest, table is finest, -_tick_ns(table))
    )
    return best, finest if process_counts[finest] else best


def _is_nested(table: KernelTable) -> bool:
    return table.header.report == "nvtx_kern_sum"


def _is_exact(table: KernelTable) -> bool:
    return not _is_nested(table) and (table.header.is_trace or "total" in table.header.fields)


def _tick_ns(table: KernelTable) -> float:
    """What its times are rounded to."""
    return 2 * float(table.figures["total"].slack.min())


def _owners(table: KernelTable) -> tuple[list[Process], pa.Array]:
    """The processes that the rows name, and each row's place among them."""
    if table.text.keys().isdisjoint(_OWNER_FIELDS):
        return [], pa.nulls(len(table), pa.int32())
    firsts, kind_of_row = distinct_rows([table.text[name] for name in _OWNER_FIELDS if name in table.text])
    samples = table.take(firsts, _OWNER_FIELDS)
    columns = [samples.ids("rank"), samples.names("node"), samples.ids("pid"), samples.names("device")]
    stated = [_process(*values) for values in zip(*(column.to_pylist() for column in columns), strict=True)]
    owners = {process: None for process in stated if process != Process()}
    places = {process: place for place, process in enumerate(owners)}
    return list(owners), pa.array([places.get(process) for process in stated], pa.int32()).take(kind_of_row)


def _process(rank: int | None, node: str | None, pid: int | None, device: str | None) -> Process:
    if named := _DEVICE.fullmatch(device or ""):
        return Process(rank, node, pid, int(named["index"] or named["bare"]), named["name"])
    return Process(rank, node, pid)


def _launches(table: KernelTable, process: pa.Array, has_timeline: bool) -> pa.Table:
    columns = {"process": process, "kernel": table.text["kernel"], "duration_ns": table.integers("total")}
    start = table.figures["start"]
    # In some locales old versions print every start as 0,000000.
    if has_timeline and start.slack.max() <= _COARSEST_START_NS and (len(table) == 1 or np.ptp(start.values) > 0):
        columns |= {"start_ns": table.integers("start"), "stream": table.ids("stream")}
    return pa.table(columns)


def _kernel_times(table: KernelTable, process: pa.Array) -> pa.Table:
    total, launches = table.figures["total"], table.figures["launches"]
    is_rough = total.is_cut | launches.is_cut | (total.slack > np.maximum(_COARSEST_EXACT * total.values, 0.5))
    return KERNEL_TIMES.read.from_columns(
        process=process,
        kernel=table.text["kernel"],
        nvtx_range=table.names("range"),
        launches=table.integers("launches"),
        total_ns=table.integers("total"),
        min_ns=table.integers("min"),
        max_ns=table.integers("max"),
        stddev_ns=table.floats("stddev"),
        basis=pc.array_take(_BASES, pa.array((is_rough | (not _is_exact(table))).view(np.int8))),
    )


def _range_kernel_stats(table: KernelTable, times: pa.Table, is_outermost: pa.Array) -> pa.Table:
    shared = ("process", "nvtx_range", "kernel", "launches", "total_ns", "min_ns", "max_ns", "stddev_ns")
    cut_names = [as_mask(pc.ends_with(times[name], ELLIPSIS)) for name in ("nvtx_range", "kernel")]
    return RANGE_KERNEL_STATS.read.from_columns(
        **{name: times[name] for name in shared},
        tid=table.ids("tid"),
        range_style=table.names("style"),
        range_instances=table.integers("range_instances"),
        mean_ns=table.figures["total"].values / table.figures["launches"].values,
        median_ns=table.floats("median"),
        is_cut=np.any([table.figures[name].is_cut for name in (*TIMES, "launches")], axis=0),
        is_name_cut=cut_names[0] | cut_names[1],
        is_outermost=is_outermost,
    )
