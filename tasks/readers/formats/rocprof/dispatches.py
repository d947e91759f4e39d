"""rocprof's kernel traces and counter files: a row for each dispatch, or for each of its counters."""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .....schemas.kernels import KERNEL_TIMES
from .....schemas.ncu import KERNEL_METRICS
from ...contract import About, Capture, Process, Reading
from ...delimited import Delimited, as_mask, unreadable_rows
from ...impossible import impossible_times
from ...launches import distinct_rows, home_devices, launch_facts
from ...metric_room import MetricRoom
from ...placement import moment_at
from .columns import DISPATCH, END, GPU, START, integers, kernel_names, kernel_rows, plain
from .counters import Counters

_FIRST_QUEUE = 1 << 30


class _Owner(NamedTuple):
    guid: str | None  # rocpd's id of the process, since agents' ids repeat from node to node
    pid: int | None
    device: int


class Dispatches:
    """One table, read piece by piece into compact columns."""

    def __init__(self, header: list[str], room: MetricRoom) -> None:
        self._names = {plain(name) for name in header}
        self._is_timed = not self._names.isdisjoint(("durationns", *END))
        self._counters, self._room = Counters(header), room
        self._owners: dict[_Owner, int] = {}  # until the end, `process` is a position in here
        self._threads: dict[str | None, int] = {}  # the first to dispatch, by guid
        self._launches: list[pa.Table] = []
        self._metrics: list[pa.Table] = []
        self._unreadable: list[int] = []

    def add(self, piece: Delimited) -> None:
        table, unreadable = kernel_rows(piece)
        start, duration = _times(table)
        gpu = integers(pc.utf8_ltrim(table.column(*GPU), "AgentGPU _"))  # `2`, `Agent 2` or `GPU 2`
        is_sound = as_mask(pc.is_valid(gpu))
        if self._is_timed:
            is_sound &= as_mask(pc.greater_equal(duration, 0))
        self._unreadable += unreadable + table.rows.line_numbers[~is_sound].tolist()
        if not is_sound.any():
            return
        table = table.where(is_sound)
        launches = pa.table(
            {
                "process": self._owner_of_rows(table, gpu.filter(is_sound)),
                "kernel": kernel_names(table.column("kernelname")),
                "stream": _streams(table),
                "start_ns": start.filter(is_sound),
                "duration_ns": duration.filter(is_sound),
            }
        )
        if self._counters:
            launches = launches.append_column("dispatch", integers(table.column(*DISPATCH)))
            self._metrics.append(self._room.kept(self._counters.metrics(table, launches)))
        self._launches.append(self._each_once(launches))

    def reading(self) -> Reading:
        problems = unreadable_rows(self._unreadable)
        if not self._launches:
            return Reading([], problems)
        launches = pa.concat_tables(self._launches).combine_chunks()
        self._launches.clear()
        launches = self._each_once(launches)
        processes, positions = self._processes(np.bincount(launches["process"].to_numpy()).tolist())
        launches = _renumbered(launches, positions)
        about = About(processes=processes, is_replayed=bool(self._counters))
        tables = {}
        if self._counters:  # Collecting counters serialises the kernels, so their starts make no timeline.
            tables[KERNEL_METRICS.name] = _renumbered(pa.concat_tables(self._metrics), positions)
            launches = launches.drop_columns("start_ns")
        notes = [f"{'counter file' if tables else 'kernel trace'}, in ns; `device` is rocprof's id of the GPU agent"]
        if not self._is_timed:
            cure = "`--kernel-trace`, whose file has them" if self._counters.is_by_row else "`--timestamp on`"
            notes.append(f"it has no timestamps, so launches have no times: add {cure}")
            return Reading([Capture(about, tables | _untimed(launches))], problems, notes)
        lost = impossible_times(launches)
        launches = lost.removed_from(launches)
        if not self._counters and len(launches):  # Most versions count from boot, which gives no date.
            about.captured_at = moment_at(pc.min(launches["start_ns"]).as_py())
            about.ended_at = moment_at(pc.max(launches["start_ns"]).as_py())
        tables |= launch_facts(launches, has_timeline=lost.leaves_timeline)
        return Reading([Capture(about, tables)], problems + lost.problems, notes)

    def _each_once(self, launches: pa.Table) -> pa.Table:
        """A v3 counter file repeats each dispatch, with its times, for every counter."""
        if not self._counters.is_by_row:
            return launches
        return launches.take(distinct_rows([launches[name] for name in ("process", "dispatch", "start_ns")])[0])

    def _owner_of_rows(self, table: Delimited, gpu: pa.Array) -> pa.Array:
        columns = [table.column("guid"), integers(table.column("pid", "processid")), gpu]
        firsts, owner_of_row = distinct_rows(columns)
        owners = [_Owner(*values) for values in zip(*(each.take(firsts).to_pylist() for each in columns), strict=True)]
        for owner, thread in zip(owners, integers(table.column("threadid").take(firsts)).to_pylist(), strict=True):
            self._threads.setdefault(owner.guid, thread)
        positions = [self._owners.setdefault(owner, len(self._owners)) for owner in owners]
        return pa.array(positions, pa.int32()).take(owner_of_row)

    def _processes(self, launch_counts: list[int]) -> tuple[list[Process], pa.Array]:
        """One for each process and GPU, and each owner's position among them."""
        counts: dict[object, Counter[int]] = defaultdict(Counter)
        for owner, count in zip(self._owners, launch_counts, strict=True):
            counts[owner.guid, owner.pid][owner.device] = count
        homes = {process: home_devices(by_device) for process, by_device in counts.items()}
        # rocpd gives no process id. Among several processes, a thread's id is all that a user can find one by.
        threads = self._threads if len(self._threads) > 1 else {}
        placed = [
            Process(pid=pid or threads.get(guid), device=homes[guid, pid][device], guid=guid or None)
            for guid, pid, device in self._owners
        ]
        processes = sorted(dict.fromkeys(placed), key=lambda process: (process.pid or 0, process.device))
        positions = {process: position for position, process in enumerate(processes)}
        return processes, pa.array([positions[process] for process in placed], pa.int32())


def _times(table: Delimited) -> tuple[pa.Array, pa.Array]:
    """A start of zero is a lost one, and gives no duration."""
    start, end = integers(table.column(*START)), integers(table.column(*END))
    between = pc.if_else(pc.equal(start, 0), 0, pc.subtract(end, start))
    return start, pc.coalesce(integers(table.column("durationns")), between)


def _streams(table: Delimited) -> pa.Array:
    """The hardware queue stands in where no stream is recorded."""
    stream, queue = (integers(table.column(name)) for name in ("streamid", "queueid"))
    stream = pc.if_else(pc.greater(stream, 0).fill_null(False), stream, pc.add(queue, _FIRST_QUEUE))
    return pc.if_else(pc.less(stream, 2 * _FIRST_QUEUE), stream, None).cast(pa.int32())


def _renumbered(rows: pa.Table, positions: pa.Array) -> pa.Table:
    if positions.to_pylist() == list(range(len(positions))):
        return rows
    return rows.set_column(rows.schema.get_field_index("process"), "process", positions.take(rows["process"]))


def _untimed(launches: pa.Table) -> dict[str, pa.Table]:
    counts = launches.group_by(["process", "kernel"], use_threads=False).aggregate([([], "count_all")])
    counts = counts.rename_columns(["process", "kernel", "launches"])
    return {
        KERNEL_TIMES.name: KERNEL_TIMES.read.conform(counts.append_column("basis", pa.repeat("exact", len(counts))))
    }
