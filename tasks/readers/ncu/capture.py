"""Builds a capture's tables from a page."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ....schemas.kernels import KERNEL_TIMES
from ....schemas.ncu import KERNEL_FINDINGS, KERNEL_LAUNCHES, KERNEL_METRICS, NAME_LENGTH
from ...display import counted
from ..contract import About, Capture, Process, Reading
from ..delimited import unreadable_rows
from ..placement import host_name, pci_address
from .measures import Headlines, measure
from .page import WHOLE_NUMBER, Page

_GUI_PROCESS = re.compile(r"\[(\d{1,10})\] (.*)")
_WHOLE = re.compile(WHOLE_NUMBER)


def read_page(page: Page) -> Reading:
    launches: dict[str, list[str | None]] = page.launches.to_pydict()
    measures = measure(page.metrics)
    headlines = Headlines(measures.rows, len(page.launches))
    processes, process_names = _processes(launches, measures.rows)
    positions = {process: position for position, process in enumerate(dict.fromkeys(processes))}
    rows = KERNEL_LAUNCHES.read.from_columns(
        process=[positions[process] for process in processes],
        process_name=process_names,
        **_described(launches),
        **{name: _typed(name, values) for name, values in headlines.all().items()},
    )
    findings = page.findings.append_column("speedup_pct", measures.notation.floats(page.findings["speedup"]))
    tables = {
        KERNEL_LAUNCHES.name: rows,
        KERNEL_METRICS.name: KERNEL_METRICS.read.conform(_of_launches(measures.rows, rows)),
        KERNEL_FINDINGS.name: KERNEL_FINDINGS.read.conform(_of_launches(findings.drop_columns("speedup"), rows)),
        KERNEL_TIMES.name: _kernel_times(rows, headlines, is_summary=any(launches["invocations"])),
    }
    start, end = _moment(launches["time"][0]), _moment(launches["time"][-1])
    about = About(processes=list(positions), captured_at=start, ended_at=end, is_replayed=True)
    problems = unreadable_rows(measures.unreadable_lines, "a value is no number in the table's locale")
    problems += filter(None, [measures.notation.doubt, _missing_durations(rows, headlines)])
    notes = [f"{page.layout}; decimal {'point' if measures.notation.decimal == '.' else 'comma'}; units as printed"]
    if about.captured_at:
        notes.append("ncu prints launch times with no zone: UTC assumed")
    if not headlines.is_listed("duration_ns"):
        notes.append("no duration was measured: add `--metrics gpu__time_duration.sum`")
    return Reading([Capture(about, tables)], problems, notes)


def _whole(cell: str | None) -> int | None:
    if not cell or not _WHOLE.fullmatch(cell):
        return None
    return int(cell.removesuffix(".0").replace(",", "").replace(".", ""))


def _described(launches: dict[str, list[str | None]]) -> dict[str, object]:
    ids = [_whole(cell) for cell in launches["id"]]
    return {
        "launch_id": ids if None not in ids and len(set(ids)) == len(ids) else np.arange(len(ids)),
        "kernel": launches["kernel"],
        "nvtx_range": [_innermost_range(cell) for cell in launches["nvtx"]],
        "launches": [_whole(cell) or 1 for cell in launches["invocations"]],
        "context_id": [_whole(cell) for cell in launches["context"]],
        "stream_id": [_whole(cell) for cell in launches["stream"]],
        "grid_size": [_shape(cell) for cell in launches["grid"]],
        "block_size": [_shape(cell) for cell in launches["block"]],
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


def _processes(launches: dict[str, list[str | None]], metrics: pa.Table) -> tuple[list[Process], list[str | None]]:
    """Each launch's process, and its program's name."""
    gpu_names = _attribute(metrics, "display_name", "text_value")
    address = [_attribute(metrics, f"pci_{part}_id", "value") for part in ("domain", "bus", "device")]
    processes, names = [], []
    fields = zip(*(launches[field] for field in ("pid", "process_name", "host", "device", "gpu_name")), strict=True)
    for launch, (pid, name, host, device, gpu_name) in enumerate(fields):
        if not pid and (labelled := _GUI_PROCESS.fullmatch(name or "")):
            pid, name = labelled.groups()
        gpu_name, pci_bus_id = gpu_name or gpu_names.get(launch), _pci_bus_id(*(part.get(launch) for part in address))
        processes.append(Process(None, host_name(host), _whole(pid), _whole(device), gpu_name, None, pci_bus_id))
        names.append(name)
    # A launch that failed, or was cut short, lacks its GPU's attributes and is still the same process.
    fullest: dict[object, Process] = {}
    for process in sorted(dict.fromkeys(processes), key=lambda each: (not each.pci_bus_id, not each.gpu_name)):
        fullest.setdefault((process.node, process.pid, process.device), process)
    return [each if each.pci_bus_id else fullest[each.node, each.pid, each.device] for each in processes], names


def _attribute(metrics: pa.Table, name: str, column: str) -> dict[int, Any]:
    """One of the GPU's attributes, by launch. Only the raw page has them."""
    rows = metrics.filter(pc.equal(metrics["metric"], f"device__attribute_{name}"))
    return dict(zip(rows["launch"].to_pylist(), rows[column].to_pylist(), strict=True))


def _pci_bus_id(domain: float | None, bus: float | None, device: float | None) -> str | None:
    if domain is None or bus is None or device is None:
        return None
    return pci_address(f"{int(domain):04x}:{int(bus):02x}:{int(device):02x}")


def _typed(column: str, values: NDArray[np.float64]) -> pa.Array:
    if KERNEL_LAUNCHES.read.schema.field(column).type == pa.int64():
        return _integers(values)
    return pa.array(values, mask=~np.isfinite(values))


def _integers(values: NDArray[np.float64]) -> pa.Array:
    fits = np.abs(values) < 2**62
    return pa.array(np.rint(np.where(fits, values, 0)).astype(np.int64), mask=~fits)


def _of_launches(rows: pa.Table, launches: pa.Table) -> pa.Table:
    kernel = pc.utf8_slice_codeunits(launches["kernel"], 0, NAME_LENGTH)
    for name, values in (("process", launches["process"]), ("launch_id", launches["launch_id"]), ("kernel", kernel)):
        rows = rows.append_column(name, values.take(rows["launch"]))
    return rows.drop_columns("launch")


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


def _moment(printed: str | None) -> datetime | None:
    with suppress(ValueError):  # The month is in the user's language.
        return datetime.strptime(printed or "", "%Y-%b-%d %H:%M:%S").replace(tzinfo=UTC)
    return None
