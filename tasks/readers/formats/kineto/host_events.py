"""Keeps a trace's launch calls, operators and step marks, as compact columns."""

import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from ...columns import Arrays, Numbering, rows_where
from ...host import ENGINE_STEP, NONE, Host, activity_of
from .calls import count
from .events import Event
from .fields import Spans, arguments, keys_of, timed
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
_MOST_VERDICTS = 50_000
_STEP_MARK = re.compile(r"ProfilerStep#(\d{1,15}\b)?")


class _Arguments(msgspec.Struct, gc=False):
    correlation: Any = None
    rank: Any = None  # only in merged traces


class _Verdicts(dict[str | None, bool]):
    """Tests each name once. Names that hold an address never recur, so only so many are remembered."""

    def __init__(self, test: Callable[[str], object]) -> None:
        self._test = test

    def __missing__(self, name: str | None) -> bool:
        if len(self) > _MOST_VERDICTS:
            self.clear()
        return self.setdefault(name, bool(name and self._test(name)))


class HostEvents:
    def __init__(self) -> None:
        self._calls, self._operators, self._others = Spans(is_correlated=True), Spans(), Spans()
        self._only_asks = _Verdicts(_ONLY_ASKS.search)
        self._is_wait = _Verdicts(lambda name: activity_of(name) != NONE)
        self.pid: int | None = None

    def add(self, by_category: dict[str | None, list[Event]]) -> None:
        for category, events in by_category.items():
            if category in _HOST_EVENTS and self.pid is None:
                self.pid = count(events[0].pid)
            if category in _CALLS:
                self._add(self._calls, [event for event in events if not self._only_asks[event.name]])
            elif category in _OPERATORS:
                self._add(self._operators, [event for event in events if event.name not in _ONLY_DESCRIBES])
            elif category == _ANNOTATION:
                self._add(self._others, events)
            elif category == _FUNCTION:
                self._add(self._others, [event for event in events if self._is_wait[event.name]])

    def _add(self, spans: Spans, events: list[Event]) -> None:
        if not (events := timed(events)):
            return
        # Operators' arguments are most of a trace's bytes, and only a merge puts anything of use there.
        if spans is self._calls or b'"rank"' in bytes(events[0].args):
            stated = arguments([event.args for event in events], _Arguments)
            spans.add(events, [(e.name, e.pid, e.tid, own.rank) for e, own in zip(events, stated, strict=True)])
            spans.add_correlations([own.correlation for own in stated] if spans is self._calls else [])
        else:
            spans.add(events, [(event.name, event.pid, event.tid, None) for event in events])

    def finish(self, sources: Numbering) -> tuple[Host, dict[Source, list[int]], dict[Source, int]]:
        """The events; each source's step lengths; and its host process, where only one marks steps. Call this once."""
        named, threads, processes = Numbering(), Numbering(), Numbering()
        calls, operators, others = (
            own.taken(name=(named[kind[0]] for kind in own.kinds), thread=(threads[kind[1:]] for kind in own.kinds))
            for own in (self._calls, self._operators, self._others)
        )
        places = [track_of(pid, rank, None)[:2] for pid, _, rank in threads]
        owners, names = np.array([processes[place] for place in places], np.int64), list(named)
        calls["key"] = keys_of(calls["key"], np.array([sources[own] for own, _ in places], np.int64)[calls["thread"]])
        marks = _marks(names, operators, others)
        lengths: dict[Source, list[int]] = defaultdict(list)
        marking = defaultdict(set)
        for thread in np.unique(marks["thread"]).tolist():
            lengths[places[thread][0]] += _step_lengths(rows_where(marks, marks["thread"] == thread), names)
            marking[places[thread][0]].add(int(owners[thread]))
        sole_owners = {source: own.pop() for source, own in marking.items() if len(own) == 1}
        return Host(names, owners, calls, operators, others, marks), lengths, sole_owners


def _step_lengths(marks: Arrays, names: list[str]) -> list[int]:
    """An engine's mark lasts only as long as its launches take, so its step runs to the next mark."""
    is_engines = ENGINE_STEP.match(names[marks["name"][0]])
    lengths: list[int] = (np.diff(np.sort(marks["start_ns"])) if is_engines else marks["duration_ns"]).tolist()
    return lengths


def _marks(names: list[str], operators: Arrays, annotations: Arrays) -> Arrays:
    """Old versions list step marks as operators. Those are emptied, so that no launch is inside them."""
    found = [_STEP_MARK.search(name) for name in names]
    # An inference engine's marks count only where the profiler's own are absent.
    is_mark = np.array([bool(mark) for mark in (found if any(found) else map(ENGINE_STEP.match, names))], bool)
    both = [rows_where(own, is_mark[own["name"]] & (own["duration_ns"] > 0)) for own in (operators, annotations)]
    operators["duration_ns"][is_mark[operators["name"]]] = 0
    marks = {name: np.concatenate([own[name] for own in both]) for name in annotations}
    numbers = np.array([int(mark[1]) if mark and mark[1] else NONE for mark in found], np.int64)
    return marks | {"step": numbers[marks["name"]]}
