"""An export's launch calls, NVTX ranges, copies and memsets."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...columns import Arrays, Columns, Numbering, rows_where
from ...host import CORRELATION_BITS, ENGINE_STEP, NONE, Host, host_columns
from ...sqlite_file import Database

PID = "({} >> 24) & 0xFFFFFF"  # a global id packs the machine, the process and the thread
_CALLS = ("CUPTI_ACTIVITY_KIND_RUNTIME", "CUPTI_ACTIVITY_KIND_DRIVER")
_COPY_KINDS = {1: "Memcpy HtoD", 2: "Memcpy DtoH", 8: "Memcpy DtoD", 9: "Memcpy HtoH", 10: "Memcpy PtoP"}
_STEP_RANGE = re.compile(
    r"(profilerstep|(?:train(?:ing)?[ _]?)?(?:step|iter(?:ation)?|batch))[ _#:=]*(\d{0,15})(?:,.*)?", re.I | re.S
)
_CALL_SUFFIX = re.compile(r", (?:op_id|seq|sizes|stashed seq|input_op_ids) = .*", re.S)  # from PyTorch's `emit_nvtx`
_IS_TIMED = f"""
    typeof(start) = 'integer' AND typeof("end") = 'integer'
    AND start BETWEEN {-(1 << 61)} AND {1 << 62} AND "end" - start BETWEEN 0 AND {1 << 47}
"""


def key_of(present: set[str], global_id: str) -> str:
    """SQL for what joins a GPU event to its launch call."""
    if not {"correlationId", global_id} <= present:
        return str(NONE)
    return f"coalesce((({PID.format(global_id)}) << {CORRELATION_BITS}) + (correlationId & 0xFFFFFFFF), {NONE})"


def _timed(export: Database, table: str, values: str, where: str = "1") -> Iterator[list[tuple[Any, ...]]]:
    """Batches of columns: the starts, the durations, then the `values`."""
    query = f'SELECT start, "end" - start, {values} FROM {table} WHERE {_IS_TIMED} AND {where}'
    return (list(zip(*batch, strict=True)) for batch in export.batches(table, query))


def copies_of(export: Database) -> tuple[Arrays, list[str]]:
    copies, names = Columns(start_ns="i8", duration_ns="i8", kernel="i4", pid="i4", device="i8", key="i8"), Numbering()
    for table, name in (("CUPTI_ACTIVITY_KIND_MEMCPY", "Memcpy"), ("CUPTI_ACTIVITY_KIND_MEMSET", "Memset")):
        present = export.columns(table)
        place = f"coalesce({PID.format('globalPid')}, {NONE}), coalesce(CAST(deviceId AS INTEGER), {NONE})"
        values = f"{'copyKind' if 'copyKind' in present else 0}, {place}, {key_of(present, 'globalPid')}"
        for start, duration, kinds, pid, device, key in _timed(export, table, values):
            kernel = [names[_COPY_KINDS.get(kind, name)] for kind in kinds]
            copies.extend(start_ns=start, duration_ns=duration, kernel=kernel, pid=pid, device=device, key=key)
    return copies.taken(), list(names)


def host_of(export: Database) -> Host:
    """NVTX ranges are the operators, but for those that mark steps."""
    names, threads, calls, ranges = Numbering(), Numbering(), host_columns(key="i8"), host_columns()

    def add(columns: Columns, start: Any, duration: Any, texts: Any, thread_ids: Any, key: Any = None) -> None:
        numbers = {text: names[_CALL_SUFFIX.sub("", str(text))] for text in dict.fromkeys(texts)}
        name, thread = [numbers[text] for text in texts], [threads[each] for each in thread_ids]
        columns.extend(start_ns=start, duration_ns=duration, name=name, thread=thread, key=key)

    has_thread = "typeof(globalTid) = 'integer'"
    for table in _CALLS:
        values = f"{_string('nameId')}, globalTid, {key_of(export.columns(table), 'globalTid')}"
        for batch in _timed(export, table, values, has_thread):
            add(calls, *batch)
    text = f"coalesce(text, {_string('textId')})" if "textId" in export.columns("NVTX_EVENTS") else "text"
    for batch in _timed(export, "NVTX_EVENTS", f"{text} AS name, globalTid", f"{has_thread} AND name <> ''"):
        add(ranges, *batch)
    operators, owners = ranges.taken(), np.array([(each >> 24) & 0xFFFFFF for each in threads], np.int64)
    marks = _take_marks(operators, list(names))
    return Host(list(names), owners, calls.taken(), operators, host_columns().taken(), marks)


def _string(column: str) -> str:
    return f"(SELECT value FROM StringIds WHERE id = {column})"


def _take_marks(ranges: Arrays, names: list[str]) -> Arrays:
    """The ranges that mark steps. In `ranges` they are emptied, so that no launch is inside them."""
    found = [_STEP_RANGE.fullmatch(name) for name in names]
    kinds, totals = [mark[1].lower() if mark else "" for mark in found], Counter[str]()
    if not any(kinds):  # An inference engine's marks count only where there are no others.
        kinds = ["engine" if ENGINE_STEP.match(name) else "" for name in names]
    for kind, total in zip(kinds, np.bincount(ranges["name"], ranges["duration_ns"], len(names)), strict=True):
        totals[kind] += int(total) if kind else 0
    # Where there are several kinds, such as `iteration` and the optimiser's `step`, the outermost is the longest.
    outermost = max(totals, key=totals.__getitem__, default="")
    is_mark = np.array([bool(kind) and kind == outermost for kind in kinds], bool)[ranges["name"]]
    marks = rows_where(ranges, is_mark & (ranges["duration_ns"] > 0))
    ranges["duration_ns"][is_mark] = 0
    numbers = np.array([int(mark[2]) if mark and mark[2] else NONE for mark in found], np.int64)
    return marks | {"step": numbers[marks["name"]]}


def step_lengths(host: Host, pids: Sequence[int]) -> dict[int, list[int]]:
    """The time from one step's NVTX range to the next. A range itself may last only as long as its launches take."""
    marked_by, start = host.owners[host.marks["thread"]], host.marks["start_ns"]
    return {index: np.diff(np.sort(start[marked_by == pid])).tolist() for index, pid in enumerate(pids)}
