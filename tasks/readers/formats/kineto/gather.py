"""Keeps the kernels, copies and memsets of a trace's events, as compact columns."""

from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from .....schemas.timelines import CALL_DETAILS
from ...columns import Arrays, Numbering, rows_where
from ...impossible import Lost, impossible_times
from .calls import CallArguments, call_columns
from .events import Category, Event
from .fields import Spans, arguments, timed
from .tracks import Track, track_of

KERNELS = (Category.KERNEL, Category.OLD_KERNEL)
COPIES = (Category.COPY, Category.MEMSET, Category.OLD_COPY, Category.OLD_MEMSET)
_CALLS_AT_ONCE = 1024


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
        self._tracks = Numbering()
        self._calls: list[pa.Table] = []
        self._undecoded_calls: dict[int, bytes] = {}  # by position
        self.spans = Spans()
        self.names = Numbering()
        self.untimed = 0

    @property
    def tracks(self) -> list[Track]:
        return [track_of(*key) for key in self._tracks]

    def add(self, by_category: dict[str | None, list[Event]]) -> None:
        listed = [event for name in self._categories for event in by_category.get(name, ()) if event.ph in ("X", None)]
        if not listed:
            return
        events = timed(listed)
        self.untimed += len(listed) - len(events)
        placements = arguments([event.args for event in events], Placement)
        placed = list(zip(events, placements, strict=True))
        if self._categories == KERNELS:
            self._undecoded_calls |= {
                position: bytes(event.args)
                for position, (event, place) in enumerate(placed, len(self.spans))
                if not (place.operation is place.elements is place.group_name is place.group_ranks is None)
            }
        if len(self._undecoded_calls) >= _CALLS_AT_ONCE:
            self._decode_calls()
        kinds = [
            (e.name, e.tid if place.stream is None else place.stream, e.pid, place.rank, place.device)
            for e, place in placed
        ]
        self.spans.add(events, kinds)
        self.spans.add_keys([place.correlation for place in placements])

    def _decode_calls(self) -> None:
        calls, types = self._undecoded_calls, CALL_DETAILS.read.schema
        details = {"position": list(calls)} | call_columns(arguments(list(calls.values()), CallArguments))
        self._calls.append(pa.table({name: pa.array(details[name], types.field(name).type) for name in details}))
        calls.clear()

    def taken(self) -> Arrays:
        """Also numbers the `names` and the `tracks`. Call this once."""
        kinds, named_streams = self.spans.kinds, Numbering()
        streams = (kind[1] for kind in kinds)
        return self.spans.taken(
            kernel=(self.names[kind[0]] for kind in kinds),
            track=(self._tracks[kind[2:]] for kind in kinds),
            stream=(s if type(s) is int and 0 <= s < 1 << 30 else (1 << 30) + named_streams[str(s)] for s in streams),
        )

    def possible(self) -> tuple[Arrays, Arrays, pa.Table, Lost]:
        """The kernels whose times can be right; the others; the calls' details; and why. Call this once."""
        self._decode_calls()
        columns, details = self.taken(), CALL_DETAILS.read.conform(pa.concat_tables(self._calls))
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
