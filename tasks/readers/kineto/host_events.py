"""Keeps a trace's launch calls, operators and step marks, as compact columns."""

import re
from collections import defaultdict
from typing import Any

import msgspec
import numpy as np

from ..columns import Arrays, Columns, Numbering, rows_where
from ..host import NONE, Host, activity_of, host_columns
from .calls import count
from .events import Event
from .fields import arguments, correlations, keys_of, numbered, timed
from .tracks import Source, track_of

_OPERATORS = {"cpu_op", "Operator"}
_CALLS = {"cuda_runtime", "cuda_driver", "Runtime"}
_ANNOTATION, _FUNCTION = "user_annotation", "python_function"  # not `gpu_user_annotation`, which repeats the first
_HOST_EVENTS = {*_OPERATORS, *_CALLS, _ANNOTATION, _FUNCTION}
# Over half of a trace's operators and calls make views, allocate or ask. They never launch, so need no columns.
_ONLY_DESCRIBES = {
    f"aten::{name}"
    for name in (
        *("empty", "empty_strided", "empty_like", "as_strided", "view", "_unsafe_view", "_reshape_alias", "detach"),
        *("t", "transpose", "permute", "expand", "select", "slice", "narrow", "squeeze", "unsqueeze", "result_type"),
    )
}
_ONLY_ASKS = re.compile("Get|Query|Attribute|Captur|Occupancy|Peek|EventRecord|WaitEvent")
_STEP_MARK = re.compile(r"ProfilerStep#(\d{1,15}\b)?")


class _Arguments(msgspec.Struct, gc=False):
    correlation: Any = None
    rank: Any = None  # only in merged traces


class HostEvents:
    def __init__(self) -> None:
        self._names, self._threads = Numbering(), Numbering()
        self._calls, self._operators, self._others = host_columns(key="i8"), host_columns(), host_columns()
        self.pid: int | None = None

    def add(self, by_category: dict[str | None, list[Event]]) -> None:
        for category, events in by_category.items():
            if category in _HOST_EVENTS and self.pid is None:
                self.pid = count(events[0].pid)
            if category in _CALLS:
                self._add(self._calls, _without(_ONLY_ASKS, events))
            elif category in _OPERATORS:
                self._add(self._operators, [event for event in events if event.name not in _ONLY_DESCRIBES])
            elif category == _ANNOTATION:
                self._add(self._others, events)
            elif category == _FUNCTION:
                waits = {name for name in {event.name for event in events} if name and activity_of(name) != NONE}
                self._add(self._others, [event for event in events if event.name in waits])

    def _add(self, columns: Columns, events: list[Event]) -> None:
        events, values = timed(events)
        if not events:
            return
        # Operators' arguments are most of a trace's bytes, and only a merge puts anything of use there.
        if columns is self._calls or b'"rank"' in bytes(events[0].args):
            stated = arguments(events, _Arguments)
            threads = [(event.pid, event.tid, own.rank) for event, own in zip(events, stated, strict=True)]
            values["key"] = correlations([own.correlation for own in stated])
        else:
            threads = [(event.pid, event.tid, None) for event in events]
        names = np.fromiter(map(self._names.__getitem__, [event.name for event in events]), np.int32, len(events))
        columns.extend(name=names, thread=numbered(threads, self._threads), **values)

    def finish(self, sources: Numbering) -> tuple[Host, dict[Source, list[int]], dict[Source, int]]:
        """The events; each source's step lengths; and its host process, where only one marks steps. Call this once."""
        places = [track_of(pid, rank, None)[:2] for pid, _, rank in self._threads]
        owners, names = numbered(list(places), Numbering()).astype(np.int64), list(self._names)
        calls, operators, others = (own.taken() for own in (self._calls, self._operators, self._others))
        calls["key"] = keys_of(calls["key"], np.array([sources[own] for own, _ in places], np.int64)[calls["thread"]])
        marks = _marks(names, operators, others)
        lengths, marking = defaultdict(list), defaultdict(set)
        for thread, duration_ns in zip(marks["thread"].tolist(), marks["duration_ns"].tolist(), strict=True):
            lengths[places[thread][0]].append(duration_ns)
            marking[places[thread][0]].add(int(owners[thread]))
        sole_owners = {source: own.pop() for source, own in marking.items() if len(own) == 1}
        return Host(names, owners, calls, operators, others, marks), lengths, sole_owners


def _without(pattern: re.Pattern[str], events: list[Event]) -> list[Event]:
    names = {name for name in {event.name for event in events} if name and pattern.search(name)}
    return [event for event in events if event.name not in names]


def _marks(names: list[str], operators: Arrays, annotations: Arrays) -> Arrays:
    """Old versions list step marks as operators. Those are emptied, so that no launch is inside them."""
    found = [_STEP_MARK.search(name) for name in names]
    is_mark = np.array([bool(mark) for mark in found], bool)
    both = [rows_where(own, is_mark[own["name"]] & (own["duration_ns"] > 0)) for own in (operators, annotations)]
    operators["duration_ns"][is_mark[operators["name"]]] = 0
    marks = {name: np.concatenate([own[name] for own in both]) for name in annotations}
    numbers = np.array([int(mark[1]) if mark and mark[1] else NONE for mark in found], np.int64)
    return marks | {"step": numbers[marks["name"]]}
