"""Keeps the kernels, copies and memsets of a trace's events, as compact columns."""

from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from ....schemas.timelines import CALL_DETAILS
from ..columns import Arrays, Columns, Numbering, rows_where
from ..impossible import Lost, impossible_times
from .calls import CallArguments, call_columns
from .events import Event
from .fields import arguments, correlations, numbered, timed
from .tracks import Track, track_of

KERNELS = ("kernel", "Kernel")
COPIES = ("gpu_memcpy", "gpu_memset", "Memcpy", "Memset")
_TABLES_TO_MERGE = 128  # A slice's few calls weigh less than the table around them.


class Placement(msgspec.Struct, gc=False):
    device: Any = None
    stream: Any = None
    correlation: Any = None
    rank: Any = None  # only in merged traces; `Rank` is the rank within a process group
    operation: Any = msgspec.field(default=None, name="Collective name")
    elements: Any = msgspec.field(default=None, name="In msg nelems")
    group_name: Any = msgspec.field(default=None, name="Process Group Name")
    group_ranks: Any = msgspec.field(default=None, name="Process Group Ranks")


class Timeline:
    """GPU events of some categories."""

    def __init__(self, categories: tuple[str, ...]) -> None:
        self._categories = categories
        self._tracks, self._streams = Numbering(), Numbering()
        self._calls: list[pa.Table] = []
        self._merged_calls = 0
        self.columns = Columns(kernel="i4", track="i4", stream="i4", start_ns="i8", duration_ns="i8", key="i8")
        self.names = Numbering()
        self.untimed = 0

    @property
    def tracks(self) -> list[Track]:
        return [track_of(*key) for key in self._tracks]

    def add(self, by_category: dict[str | None, list[Event]]) -> None:
        listed = [event for name in self._categories for event in by_category.get(name, ()) if event.ph in ("X", None)]
        if not listed:
            return
        events, times = timed(listed)
        self.untimed += len(listed) - len(events)
        placements = arguments(events, Placement)
        placed = list(zip(events, placements, strict=True))
        calls = {
            position: event
            for position, (event, own) in enumerate(placed, self.columns.length)
            if not (own.operation is own.elements is own.group_name is own.group_ranks is None)
        }
        if calls and self._categories == KERNELS:
            self._add_calls({"position": list(calls)} | call_columns(arguments(list(calls.values()), CallArguments)))
        streams = [event.tid if own.stream is None else own.stream for event, own in placed]
        self.columns.extend(
            kernel=[self.names[event.name] for event in events],
            track=numbered([(event.pid, own.rank, own.device) for event, own in placed], self._tracks),
            stream=[s if type(s) is int and 0 <= s < 1 << 30 else (1 << 30) + self._streams[str(s)] for s in streams],
            key=correlations([own.correlation for own in placements]),
            **times,
        )

    def _add_calls(self, details: dict[str, list[Any]]) -> None:
        types = CALL_DETAILS.read.schema
        self._calls.append(pa.table({name: pa.array(details[name], types.field(name).type) for name in details}))
        if len(self._calls) - self._merged_calls >= _TABLES_TO_MERGE:
            self._calls[self._merged_calls :] = [pa.concat_tables(self._calls[self._merged_calls :]).combine_chunks()]
            self._merged_calls += 1

    def possible(self) -> tuple[Arrays, Arrays, pa.Table, Lost]:
        """The kernels whose times can be right; the others; the calls' details; and why. Call this once."""
        columns = self.columns.taken()
        details = CALL_DETAILS.read.conform(pa.concat_tables(self._calls)) if self._calls else CALL_DETAILS.read.empty()
        tick_ns = 1 if (columns["duration_ns"] % 1000).any() else 1000  # old versions print whole microseconds
        lost = impossible_times(pa.table({"process": columns["track"], **columns}), tick_ns)
        impossible = lost.launches
        left_out = rows_where(columns, impossible)
        if lost.problems:
            for name in columns:
                columns[name] = columns[name][~impossible]
            details = details.filter(~impossible[details["position"].to_numpy()])
            position = details["position"].to_numpy()
            position = position - np.searchsorted(np.flatnonzero(impossible), position)
            details = details.set_column(details.schema.get_field_index("position"), "position", pa.array(position))
        return columns, left_out, details, lost
