"""Keeps the kernels and step marks of a trace's events, as compact columns."""

from collections import defaultdict
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from ....schemas.timelines import CALL_DETAILS
from ...intervals import Integers
from ..impossible import Lost, impossible_times
from .calls import CallArguments, call_columns, count
from .events import Event, decoded, repaired
from .tracks import Source, Track, track_of

_KERNELS = {"kernel", "Kernel"}
_STEP_MARKS = {"user_annotation", "cpu_op", "Operator"}  # not `gpu_user_annotation`, which repeats them
_HOST_EVENTS = {*_STEP_MARKS, "cuda_runtime", "Runtime", "python_function"}
_COLUMN_TYPES = {"kernel": "i4", "track": "i4", "stream": "i4", "start_ns": "i8", "duration_ns": "i8"}
_LATEST_MICROSECOND = 4.2e15  # the year 2103; in nanoseconds, twice this still fits 64 bits
_LONGEST_MICROSECONDS = 1e11  # a day
_TABLES_TO_MERGE = 128  # A slice's few calls weigh less than the table around them.


class Placement(msgspec.Struct, gc=False):
    device: Any = None
    stream: Any = None
    rank: Any = None  # only in merged traces; `Rank` is the rank within a process group
    operation: Any = msgspec.field(default=None, name="Collective name")
    elements: Any = msgspec.field(default=None, name="In msg nelems")
    group_name: Any = msgspec.field(default=None, name="Process Group Name")
    group_ranks: Any = msgspec.field(default=None, name="Process Group Ranks")

    @property
    def describes_call(self) -> bool:
        return (self.operation, self.elements, self.group_name, self.group_ranks) != (None, None, None, None)


def _nanoseconds(microseconds: np.ndarray) -> Integers:
    """In two parts, because a double cannot hold a date to the nanosecond."""
    whole = np.floor(microseconds)
    nanoseconds: Integers = whole.astype(np.int64) * 1000 + np.rint((microseconds - whole) * 1000).astype(np.int64)
    return nanoseconds


def _arguments(events: list[Event], shape: Any) -> list[Any]:
    together = decoded(b"[" + b",".join([event.args for event in events]) + b"]", list[shape])
    return together or [decoded(repaired(bytes(event.args)), shape) or shape() for event in events]


class _Column:
    """Grows in few, large steps: room that is never written takes no memory, while outgrown blocks do."""

    def __init__(self, kind: str) -> None:
        self._room = np.empty(0, kind)
        self.values = self._room

    def extend(self, more: Any) -> None:
        start, end = len(self.values), len(self.values) + len(more)
        if end > len(self._room):
            self._room = np.empty(8 * end, self._room.dtype)
            self._room[:start] = self.values
        self._room[start:end] = more
        self.values = self._room[:end]


class Kernels:
    def __init__(self) -> None:
        self._names: dict[str, int] = {}
        self._track_indices: dict[tuple[Any, ...], int] = {}
        self._streams: dict[Any, int] = {}
        self._columns = {name: _Column(kind) for name, kind in _COLUMN_TYPES.items()}
        self._calls: list[pa.Table] = []
        self._merged_calls = 0
        self.tracks: list[Track] = []
        self.steps: dict[Source, list[int]] = defaultdict(list)  # their lengths
        self.host_pid: int | None = None
        self.launches = 0
        self.untimed = 0

    def add(self, events: list[Event]) -> None:
        if self.host_pid is None:
            self.host_pid = next((count(event.pid) for event in events if event.cat in _HOST_EVENTS), None)
        marks = [event for event in events if event.cat in _STEP_MARKS and "ProfilerStep#" in (event.name or "")]
        for mark, placement in zip(marks, _arguments(marks, Placement), strict=True):
            if mark.dur and 0 < mark.dur < _LONGEST_MICROSECONDS:
                self.steps[track_of(mark.pid, placement.rank, None).source].append(round(mark.dur * 1000))
        if kernels := [event for event in events if event.cat in _KERNELS and event.ph in ("X", None)]:
            self._add_kernels(kernels)

    def tables(self, base_ns: int) -> tuple[pa.Table, pa.Table, Lost]:
        """The launches, with a `track` for each; their calls' details; and what was left out. Call this once."""
        columns = {name: self._columns.pop(name).values for name in _COLUMN_TYPES}
        names = pa.array(self._names, pa.string())
        details = CALL_DETAILS.read.conform(pa.concat_tables(self._calls)) if self._calls else CALL_DETAILS.read.empty()
        tick_ns = 1 if (columns["duration_ns"] % 1000).any() else 1000  # old versions print whole microseconds
        lost = impossible_times(pa.table({"process": columns["track"], **columns}), tick_ns)
        if lost.problems:
            impossible = lost.launches
            for name in columns:
                columns[name] = columns[name][~impossible]
            details = details.filter(~impossible[details["position"].to_numpy()])
            position = details["position"].to_numpy()
            position = position - np.searchsorted(np.flatnonzero(impossible), position)
            details = details.set_column(details.schema.get_field_index("position"), "position", pa.array(position))
        columns["start_ns"] += base_ns
        kernel = pa.DictionaryArray.from_arrays(columns.pop("kernel"), names)
        return pa.table({"kernel": kernel, **columns}), details, lost

    def _add_kernels(self, events: list[Event]) -> None:
        start = np.array([event.ts for event in events], np.float64)
        duration = np.array([event.dur if event.name else None for event in events], np.float64)
        is_timed = (abs(start) < _LATEST_MICROSECOND) & (duration >= 0) & (duration < _LONGEST_MICROSECONDS)
        if not is_timed.all():
            self.untimed += int((~is_timed).sum())
            events = [event for event, keep in zip(events, is_timed, strict=True) if keep]
        placed = list(zip(events, _arguments(events, Placement), strict=True))
        columns = {
            "kernel": [self._names.setdefault(event.name or "", len(self._names)) for event in events],
            "track": [self._track_index(*pair) for pair in placed],
            "stream": [self._stream(*pair) for pair in placed],
            "start_ns": _nanoseconds(start[is_timed]),
            "duration_ns": _nanoseconds(duration[is_timed]),
        }
        for name, values in columns.items():
            self._columns[name].extend(values)
        if calls := {at: event for at, (event, own) in enumerate(placed, self.launches) if own.describes_call}:
            self._add_calls({"position": list(calls)} | call_columns(_arguments(list(calls.values()), CallArguments)))
        self.launches += len(events)

    def _add_calls(self, details: dict[str, list[Any]]) -> None:
        types = CALL_DETAILS.read.schema
        self._calls.append(pa.table({name: pa.array(details[name], types.field(name).type) for name in details}))
        if len(self._calls) - self._merged_calls >= _TABLES_TO_MERGE:
            self._calls[self._merged_calls :] = [pa.concat_tables(self._calls[self._merged_calls :]).combine_chunks()]
            self._merged_calls += 1

    def _track_index(self, event: Event, placement: Placement) -> int:
        key = (event.pid, placement.rank, placement.device)
        try:
            return self._track_indices[key]
        except KeyError:
            self.tracks.append(track_of(*key))
            return self._track_indices.setdefault(key, len(self.tracks) - 1)
        except TypeError:  # a list or an object, where a number belongs
            return self._track_index(Event(), Placement())

    def _stream(self, event: Event, placement: Placement) -> int:
        stream = event.tid if placement.stream is None else placement.stream
        if type(stream) is int and 0 <= stream < 1 << 30:
            return stream
        return self._streams.setdefault(str(stream), (1 << 30) + len(self._streams))
