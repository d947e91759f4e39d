"""rocprof v1, v2 and v3 CSV: kernel statistics, kernel traces and counter files."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...schemas.kernels import KERNEL_TIMES
from ...schemas.ncu import KERNEL_METRICS, NAME_LENGTH
from .content import Content, Head
from .contract import About, Capture, Process, Reader, Reading
from .delimited import Delimited, as_mask, find_tables, lines_holding, split_header, unreadable_rows
from .launches import home_devices, launch_facts
from .numbers import Notation, notation_of

_MARKERS = ("TotalDurationNs", "Duration (Nsec)", "KernelName", "Kernel_Name")
# Column names are compared in lower case without punctuation, which is most of what differs between versions.
_TOTAL = ("totaldurationns", "durationnsec")
_GPU = ("gpuid", "agentid")
_DISPATCH = ("dispatchid", "index", "correlationid")
_START, _END = ("beginns", "starttimestamp"), ("endns", "endtimestamp")
_NOT_COUNTERS = {"kernelname", "dispatchns", "completens", "durationns", *_DISPATCH, *_START, *_END}
_COUNTER_NAME = re.compile(r"[A-Z]\w{0,200}(\[\d{1,9}\])?")
_WHOLE_NUMBER = r"^(\d+(\.0)?|\d{1,3}([^\dE]\d{3})+)$"

# Statistics of API calls, copies and tracing domains have the kernels' header. Only their names tell them apart.
_HOST_CALL = r"^(_*hip[A-Z]\w*|hsa_\w+|roctx\w+|rocDec\w+|rocJpeg\w+|m?[sn]ccl[A-Z][A-Za-z]*(_v\d)?)$"
_NO_KERNEL = (
    r"^(<barrier packet>|Total|TOTAL|Copy(Host|Device)To\w+"
    r"|(MEMORY_COPY|MEMORY_ALLOCATION|SCRATCH_MEMORY|KERNEL_DISPATCH)\w*"
    r"|(HIP|HSA|MARKER|RCCL)_\w*API\w*)$"
)


def _plain(name: str) -> str:
    return re.sub("[^a-z0-9]", "", name.lower())


def _is_header(printed: list[str]) -> bool:
    names = {_plain(name) for name in printed}
    if {"name", "calls"} <= names:
        return not names.isdisjoint(_TOTAL)
    return "kernelname" in names and not names.isdisjoint(_GPU) and not names.isdisjoint((*_DISPATCH, *_START))


def _recognises(head: Head) -> bool:
    if head.opening.startswith("{") or "\0" in head.opening:
        return False
    return any(_is_header(split_header(line)) for line in lines_holding(head.text, _MARKERS).values())


def _read(content: Content) -> Reading:
    reading = Reading([])
    for printed in find_tables(content.text, _MARKERS, _is_header):
        table = replace(printed, names=[_plain(name) for name in printed.names])
        is_statistics = "calls" in table.names
        part = _statistics(table) if is_statistics else _dispatches(table, printed.names)
        reading.captures += part.captures
        reading.problems += part.problems
        reading.notes += [note for note in part.notes if note not in reading.notes]
    if len(reading.captures) > 1:
        for number, capture in enumerate(reading.captures, 1):
            capture.about.name = f"capture {number}"
    if not reading.captures:
        reading.problems.append(
            "it lists no kernel (API calls and copies are none): use the `kernel_stats` or `kernel_trace` file "
            "of `rocprofv3 --kernel-trace --stats`"
        )
    return reading


def _whole_rows(table: Delimited) -> tuple[Delimited, list[int]]:
    """The rows that fit the header, and the lines of those that are cut or shifted. Other lines are a log's."""
    width, widths = len(table.names), table.rows.widths
    fits = (widths >= width) & ~as_mask(pc.not_equal(table.rows.column(width), ""))
    is_row = (widths != 1) | (table.rows.line_numbers == table.rows.unfinished_line)
    return table.where(fits).without_unfinished_cell(), table.rows.line_numbers[is_row & ~fits].tolist()


def _kernel_names(cells: pa.Array) -> pa.Array:
    """Without the suffix of the kernel's descriptor, which some versions print."""
    names = cells.dictionary_encode()
    return pc.replace_substring_regex(names.dictionary, r"^ +|( \[clone \.kd\]|\.kd)? *$", "").take(names.indices)


def _statistics(table: Delimited) -> Reading:
    table, unreadable = _whole_rows(table)
    table = table.where(pc.invert(pc.match_substring_regex(table.column("name"), _NO_KERNEL)))
    names = table.column("name")
    is_host_call = pc.and_not(pc.match_substring_regex(names, _HOST_CALL), pc.match_substring_regex(names, "cclKernel"))
    if 2 * is_host_call.true_count >= len(names):
        return Reading([], unreadable_rows(unreadable), ["skipped a table that lists no kernel"])
    whole = {
        "launches": table.column("calls"),
        "total_ns": table.column(*_TOTAL),
        "min_ns": table.column("minns", "minnsec"),
        "max_ns": table.column("maxns", "maxnsec"),
    }
    notation = notation_of(table.column("percentage"), table.column("stddev"), whole=list(whole.values()))
    times = KERNEL_TIMES.read.from_columns(
        kernel=_kernel_names(names),
        **{name: notation.integers(cells) for name, cells in whole.items()},
        stddev_ns=notation.floats(table.column("stddev")),
        basis=pa.repeat("exact", len(names)),
    )
    is_sound = as_mask(pc.and_(pc.greater(times["launches"], 0), pc.greater_equal(times["total_ns"], 0)))
    unreadable += table.rows.line_numbers[~is_sound].tolist()
    captures = [Capture(About(), {KERNEL_TIMES.name: times.filter(is_sound)})] if is_sound.any() else []
    problems = [*unreadable_rows(unreadable), *filter(None, [notation.doubt])]
    return Reading(captures, problems, ["kernel statistics, in ns; barrier packets and copies are left out"])


def _dispatches(table: Delimited, printed_names: list[str]) -> Reading:
    table, unreadable = _whole_rows(table)
    table = table.where(pc.invert(pc.match_substring_regex(table.column("kernelname"), _NO_KERNEL)))
    is_timed = not {"durationns", *_END}.isdisjoint(table.names)
    start, duration = _times(table)
    gpu = _integers(pc.utf8_ltrim(table.column(*_GPU), "AgentGPU _"))  # `2`, `Agent 2` or `GPU 2`
    is_sound = as_mask(pc.is_valid(gpu))
    if is_timed:
        is_sound &= as_mask(pc.greater_equal(duration, 0))
    problems = unreadable_rows(unreadable + table.rows.line_numbers[~is_sound].tolist())
    if not is_sound.any():
        return Reading([], problems)
    table = table.where(is_sound)
    processes, process = _processes(table, gpu.filter(is_sound))
    launches = pa.table(
        {
            "process": process,
            "kernel": _kernel_names(table.column("kernelname")),
            "start_ns": start.filter(is_sound),
            "duration_ns": duration.filter(is_sound),
        }
    )
    counters = _counters(table, printed_names, launches)
    if "countername" in table.names:
        launches = launches.take(_first_of_each_dispatch(table))
    tables = {}
    if counters:  # Collecting counters serialises the kernels, so their starts make no timeline.
        tables[KERNEL_METRICS.name] = counters
        launches = launches.drop_columns("start_ns")
    tables |= launch_facts(launches) if is_timed else _untimed(launches)
    notes = [f"{'counter file' if counters else 'kernel trace'}, in ns; `device` is rocprof's id of the GPU agent"]
    notes += [] if is_timed else ["it has no timestamps, so launches have no times: add `--timestamp on`"]
    about = About(processes=processes, is_replayed=bool(counters))
    return Reading([Capture(about, tables)], problems, notes)


def _integers(cells: pa.Array) -> pa.Array:
    """A spreadsheet rounds a timestamp to `3.59998E+15`, which is of no use."""
    if not pc.all(pc.ascii_is_decimal(cells)).as_py():
        cells = pc.if_else(pc.match_substring_regex(cells, _WHOLE_NUMBER), cells, None)
        cells = pc.replace_substring_regex(cells, r"\.0$|\D", "")
    return Notation().integers(cells)


def _times(table: Delimited) -> tuple[pa.Array, pa.Array]:
    start, end = _integers(table.column(*_START)), _integers(table.column(*_END))
    start = pc.if_else(pc.greater(start, 0), start, None)
    return start, pc.coalesce(_integers(table.column("durationns")), pc.subtract(end, start))


def _processes(table: Delimited, gpu: pa.Array) -> tuple[list[Process], pa.Array]:
    """One per process id and GPU, and each row's position among them."""
    pid = pc.fill_null(_integers(table.column("pid", "processid")), 0)
    pairs, pair_of_row, counts = np.unique(np.column_stack([pid, gpu]), axis=0, return_inverse=True, return_counts=True)
    launch_counts: dict[int, dict[int, int]] = {}
    for (pid, device), count in zip(pairs.tolist(), counts.tolist(), strict=True):
        launch_counts.setdefault(pid, {})[device] = count
    homes = {pid: home_devices(by_device) for pid, by_device in launch_counts.items()}
    owners = [Process(pid=pid or None, device=homes[pid][device]) for pid, device in pairs.tolist()]
    positions = {process: position for position, process in enumerate(dict.fromkeys(owners))}
    return list(positions), pa.array([positions[owner] for owner in owners]).take(pair_of_row.ravel())


def _first_of_each_dispatch(table: Delimited) -> pa.Array:
    """A v3 counter file repeats each dispatch, with its times, for every counter."""
    identity = (table.column(*names) for names in (("processid",), _GPU, _DISPATCH, _START))
    keys = pc.binary_join_element_wise(*identity, "|", null_handling="replace")
    return pc.index_in(pc.unique(keys), keys)


def _counters(table: Delimited, printed_names: list[str], launches: pa.Table) -> pa.Table | None:
    """v3 has a row per counter; v1 and v2 a column, after the dispatch's own."""
    if "countername" in table.names:
        counters = [(table.column("countername"), table.column("countervalue"))]
    else:
        counters = [
            (pa.repeat(printed_names[position], len(launches)), table.rows.column(position))
            for position in _counter_positions(table.names)
            if _COUNTER_NAME.fullmatch(printed_names[position])
        ]
    if not counters:
        return None
    notation = notation_of(*(values for _, values in counters))
    launch = {
        "process": launches["process"],
        "kernel": pc.utf8_slice_codeunits(launches["kernel"], 0, NAME_LENGTH),
        "launch_id": _integers(table.column(*_DISPATCH)),
    }
    parts = [
        KERNEL_METRICS.read.from_columns(**launch, metric=name, value=notation.floats(values))
        for name, values in counters
    ]
    return pa.concat_tables(parts)


def _counter_positions(names: list[str]) -> list[int]:
    own = next((names.index(name) for name in ("obj", "correlationid") if name in names), None)
    if own is None or "kind" in names:
        return []
    end = names.index("durationns") if "durationns" in names else len(names)
    return [position for position in range(own + 1, end) if names[position] not in _NOT_COUNTERS]


def _untimed(launches: pa.Table) -> dict[str, pa.Table]:
    counts = launches.group_by(["process", "kernel"], use_threads=False).aggregate([([], "count_all")])
    counts = counts.rename_columns(["process", "kernel", "launches"])
    return {
        KERNEL_TIMES.name: KERNEL_TIMES.read.conform(counts.append_column("basis", pa.repeat("exact", len(counts))))
    }


READER = Reader(
    "rocprof", 2, "rocprof", _recognises, _read, report_names="kernel_stats|kernel_trace|counter_collection|stats"
)
