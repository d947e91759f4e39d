"""Builds a capture's tables from the pieces of a page."""

import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, tzinfo
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from .....schemas.common import Facts
from .....schemas.kernels import KERNEL_TIMES
from .....schemas.ncu import KERNEL_FINDINGS, KERNEL_LAUNCHES, KERNEL_METRICS, NAME_LENGTH
from ....display import counted
from ...buffers import nullable
from ...contract import About, Capture, Process, Reading
from ...delimited import unreadable_rows
from ...metric_room import MetricRoom
from ...numbers import Notation
from ...placement import host_name, in_utc, pci_address, zone_note
from ...ranged_names import split_ranged
from .measures import Headlines, Measures, measure
from .page import WHOLE_NUMBER, Page

Value = TypeVar("Value")

_GUI_PROCESS = re.compile(r"\[(\d{1,10})\] (.*)")
_LAUNCH_BYTES = 30  # what a metric's row gains besides the kernel's name
_PCI_PARTS = ("domain", "bus", "device")
_WHOLE = re.compile(WHOLE_NUMBER)


class Run:
    """One run of ncu. Each piece's cells are turned into numbers as it comes."""

    def __init__(self, room: MetricRoom, zone: tzinfo) -> None:
        self._room, self._zone = room, zone
        self._layout = ""
        self._notation: Notation | None = None
        self._processes: dict[Process, int] = {}  # until the end, `process` is a position in here
        self._times: list[str | None] = []
        self._parts: dict[str, list[pa.Table]] = defaultdict(list)
        self._launch_count = self._longest_name = 0
        self._is_summary = False
        self._garbled_lines: list[int] = []

    def add(self, page: Page) -> None:
        measures = measure(page.metrics, self._notation)
        self._layout, self._notation = page.layout, measures.notation
        self._garbled_lines += measures.unreadable_lines
        if len(page.launches):
            self._add_launches(page.launches.to_pydict(), measures)
        if len(page.findings):
            speedup = measures.notation.floats(page.findings["speedup"])
            self._parts["findings"].append(page.findings.drop_columns("speedup").append_column("speedup_pct", speedup))
        # A metric's row gains its launch's columns in the end.
        self._longest_name = max(self._longest_name, pc.max(pc.binary_length(page.launches["kernel"])).as_py() or 0)
        more = _LAUNCH_BYTES + min(self._longest_name, NAME_LENGTH)
        self._parts["metrics"].append(self._room.kept(measures.rows, more))
        self._parts["headlines"].append(measures.headlines)

    def reading(self) -> Reading:
        if not self._launch_count or not self._notation:
            return Reading([])
        listed = pa.concat_tables(self._parts.pop("headlines"), promote_options="default")
        headlines = Headlines(listed, self._launch_count)
        described = pa.concat_tables(self._parts.pop("launches"))
        processes, positions = _merged(list(self._processes))
        ids = described["launch_id"]
        is_numbered = not ids.null_count and pc.count_distinct(ids).as_py() == len(ids)
        columns = dict(zip(described.column_names, described.columns, strict=True))
        columns["process"] = positions.take(described["process"])
        columns["launch_id"] = ids if is_numbered else np.arange(len(ids))
        columns |= {name: _typed(name, values) for name, values in headlines.all().items()}
        rows = KERNEL_LAUNCHES.read.from_columns(**columns)
        tables = {
            KERNEL_LAUNCHES.name: rows,
            KERNEL_METRICS.name: _of_launches(KERNEL_METRICS, self._parts.pop("metrics"), rows),
            KERNEL_FINDINGS.name: _of_launches(KERNEL_FINDINGS, self._parts.pop("findings", []), rows),
            KERNEL_TIMES.name: _kernel_times(rows, headlines, self._is_summary),
        }
        start = _moment(self._times[0], self._zone)
        end = _moment(self._times[-1], self._zone, after=start)
        about = About(processes=processes, captured_at=start, ended_at=end, is_replayed=True)
        problems = unreadable_rows(self._garbled_lines, "a value is no number in the table's locale")
        problems += filter(None, [self._notation.doubt, _missing_durations(rows, headlines)])
        notes = [f"{self._layout}; decimal {'point' if self._notation.decimal == '.' else 'comma'}; units as printed"]
        if about.captured_at:
            notes.append(zone_note(self._zone))
        if not headlines.is_listed("duration_ns"):
            notes.append("no duration was measured: add `--metrics gpu__time_duration.sum`")
        return Reading([Capture(about, tables)], problems, notes)

    def _add_launches(self, launches: dict[str, list[str | None]], measures: Measures) -> None:
        processes, names = _processes(launches, measures, self._launch_count)
        positions = [self._processes.setdefault(process, len(self._processes)) for process in processes]
        columns = {"process": positions, "process_name": names, **_described(launches)}
        types = KERNEL_LAUNCHES.read.schema
        self._parts["launches"].append(pa.table(columns, pa.schema([types.field(name) for name in columns])))
        self._times += [launches["time"][0], launches["time"][-1]]
        self._is_summary |= any(launches["invocations"])
        self._launch_count += len(processes)


def _each(read: Callable[[Any], Value], cells: list[Any]) -> list[Value]:
    """Reads each distinct cell once."""
    values = {cell: read(cell) for cell in set(cells)}
    return [values[cell] for cell in cells]


def _whole(cell: str | None) -> int | None:
    if not cell or not _WHOLE.fullmatch(cell):
        return None
    return int(cell.removesuffix(".0").replace(",", "").replace(".", ""))


def _described(launches: dict[str, list[str | None]]) -> dict[str, object]:
    ranges, kernels = split_ranged(pa.array(launches["kernel"], pa.string()))
    cells = zip(launches["nvtx"], ranges.to_pylist() if ranges else [None] * len(kernels), strict=True)
    return {
        "launch_id": [_whole(cell) for cell in launches["id"]],
        "kernel": kernels,
        "nvtx_range": [_innermost_range(cell) or prefix or None for cell, prefix in cells],
        "launches": [_whole(cell) or 1 for cell in launches["invocations"]],
        "context_id": _each(_whole, launches["context"]),
        "stream_id": _each(_whole, launches["stream"]),
        "grid_size": _each(_shape, launches["grid"]),
        "block_size": _each(_shape, launches["block"]),
        "compute_capability": [cell.replace(",", ".") if cell else None for cell in launches["cc"]],
    }


def _shape(cell: str | None) -> str | None:
    sizes = re.findall(r"\d+", cell or "")
    return f"({', '.join(sizes)})" if len(sizes) == 3 else None


def _innermost_range(cell: str | None) -> str | None:
    """Ranges are listed outermost first, each as `"[id:]domain:name:payload type:payload[:colour…]"`."""
    if not cell or cell.count('"') < 2:
        return None
    fields = cell.rsplit('"', 2)[1].split(":")
    domain, *rest = fields[1:] if fields[0].isdecimal() and len(fields) > 1 else fields
    name = ":".join(rest).partition(":none:none")[0]
    return (name if domain == "<default domain>" else f"{domain}:{name}") or None


def _processes(
    launches: dict[str, list[str | None]], measures: Measures, first: int
) -> tuple[list[Process], list[str | None]]:
    """Each launch's process, and its program's name. Only the raw page has the GPU's attributes."""
    attributes = [measures.by_launch("device__attribute_display_name", "text_value")]
    attributes += [measures.by_launch(f"device__attribute_pci_{part}_id", "value") for part in _PCI_PARTS]
    numbers = range(first, first + len(launches["pid"]))
    printed = [launches[field] for field in ("pid", "process_name", "host", "device", "gpu_name")]
    stated = _each(_process, list(zip(*printed, *(map(values.get, numbers) for values in attributes), strict=True)))
    return [process for process, _ in stated], [name for _, name in stated]


def _process(cells: tuple[Any, ...]) -> tuple[Process, str | None]:
    pid, name, host, device, gpu_name, display_name, *address = cells
    if not pid and (labelled := _GUI_PROCESS.fullmatch(name or "")):
        pid, name = labelled.groups()
    gpu = (gpu_name or display_name, None, _pci_bus_id(*address))
    return Process(None, host_name(host), _whole(pid), _whole(device), *gpu), name


def _merged(stated: list[Process]) -> tuple[list[Process], pa.Array]:
    """A launch that failed lacks its GPU's attributes, and is still of the same process. Gives each one's position."""
    fullest: dict[object, Process] = {}
    for process in sorted(stated, key=lambda each: (not each.pci_bus_id, not each.gpu_name)):
        fullest.setdefault((process.node, process.pid, process.device), process)
    merged = [
        each if each.pci_bus_id and each.gpu_name else fullest[each.node, each.pid, each.device] for each in stated
    ]
    positions = {process: position for position, process in enumerate(dict.fromkeys(merged))}
    return list(positions), pa.array([positions[process] for process in merged], pa.int64())


def _pci_bus_id(domain: float | None, bus: float | None, device: float | None) -> str | None:
    if domain is None or bus is None or device is None:
        return None
    return pci_address(f"{int(domain):04x}:{int(bus):02x}:{int(device):02x}")


def _typed(column: str, values: NDArray[np.float64]) -> pa.Array:
    if KERNEL_LAUNCHES.read.schema.field(column).type == pa.int64():
        return _integers(values)
    return nullable(values, np.isfinite(values))


def _integers(values: NDArray[np.float64]) -> pa.Array:
    fits = np.abs(values) < 2**62
    return nullable(np.rint(np.where(fits, values, 0)).astype(np.int64), fits)


def _of_launches(facts: Facts, parts: list[pa.Table], launches: pa.Table) -> pa.Table:
    """Swaps each row's `launch` for that launch's columns, a part at a time."""
    if not parts:
        return facts.read.empty()
    columns = {name: launches[name].combine_chunks() for name in ("process", "launch_id")}
    columns["kernel"] = pc.utf8_slice_codeunits(launches["kernel"], 0, NAME_LENGTH).combine_chunks().dictionary_encode()
    for index, rows in enumerate(parts):
        of_part = dict(zip(rows.column_names, rows.columns, strict=True))
        launch = of_part.pop("launch")
        of_launch = {name: values.take(launch) for name, values in columns.items()}
        parts[index] = facts.read.from_columns(**of_part, **of_launch)
    return pa.concat_tables(parts)


def _kernel_times(launches: pa.Table, headlines: Headlines, is_summary: bool) -> pa.Table:
    mean = headlines.values("duration_ns")
    extremes = [
        headlines.values("duration_ns", column) if is_summary else mean for column in ("min_value", "max_value")
    ]
    return KERNEL_TIMES.read.from_columns(
        process=launches["process"],
        kernel=launches["kernel"],
        nvtx_range=launches["nvtx_range"],
        launches=launches["launches"],
        total_ns=_integers(mean * launches["launches"].to_numpy()),
        min_ns=_integers(extremes[0]),
        max_ns=_integers(extremes[1]),
        # A launch with no time leaves its kernel's total short, and a summary's mean is rounded.
        basis=pc.if_else(np.isnan(mean) | is_summary, "estimated", "exact"),
    )


def _missing_durations(launches: pa.Table, headlines: Headlines) -> str | None:
    if headlines.lacks_unit("duration_ns"):
        return "the durations have no unit, so they were left out: keep the units row, or export the report again"
    if (missing := launches["duration_ns"].null_count) and headlines.is_listed("duration_ns"):
        kernels = counted(len(launches), "profiled kernel")
        return f"no duration for {missing:,} of {kernels}: ncu failed there, or the file is cut"
    return None


def _moment(printed: str | None, zone: tzinfo, after: datetime | None = None) -> datetime | None:
    with suppress(ValueError):  # The month is in the user's language.
        return in_utc(datetime.strptime(printed or "", "%Y-%b-%d %H:%M:%S"), zone, after)  # noqa: DTZ007
    return None
