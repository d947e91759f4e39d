"""Keeps a trace's launch calls, operators, modules and step marks, as compact columns."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import msgspec
import numpy as np

from ...columns import Arrays, Numbering, rows_where
from ...host import ENGINE_STEP, NONE, Host, activity_of, ranges_named
from .calls import count
from .events import Category, Event
from .fields import Spans, arguments, keys_of, timed
from .model import MAY_BE_NUMBERED, MAY_BE_PRODUCT, MODULE, model_of
from .tracks import Source, track_of

_OPERATORS = {Category.OPERATOR, Category.OLD_OPERATOR}
_CALLS = {Category.RUNTIME_CALL, Category.DRIVER_CALL, Category.OLD_CALL}
_HOST_EVENTS = {*_OPERATORS, *_CALLS, Category.ANNOTATION, Category.FUNCTION}
# Over half of a trace's operators and calls make views, allocate, ask, or only call others. They need no columns.
_NEVER_LAUNCHES = {"detach", "torch::autograd::AccumulateGrad"} | {
    f"aten::{name}"
    for name in (
        *("to", "item", "resize_", "reshape", "flatten", "contiguous", "conv2d", "_convolution"),
        *("empty", "empty_strided", "empty_like", "as_strided", "view", "_unsafe_view", "_reshape_alias", "detach"),
        *("t", "transpose", "permute", "expand", "select", "slice", "narrow", "squeeze", "unsqueeze", "result_type"),
    )
}
_ONLY_ASKS = re.compile("Get|Query|Attribute|Captur|Occupancy|Peek|EventRecord|WaitEvent")
_MOST_VERDICTS = 50_000
_STEP_MARK = re.compile(r"ProfilerStep#(\d{1,15}\b)?")


class _Call(msgspec.Struct, gc=False):
    key: Any = msgspec.field(default=NONE, name="correlation")
    rank: Any = None  # only in merged traces


class _Operator(msgspec.Struct, gc=False):
    key: Any = msgspec.field(default=NONE, name="Sequence number")
    rank: Any = None


class _Product(_Operator, gc=False):
    dimensions: msgspec.Raw = msgspec.field(default=msgspec.Raw(), name="Input Dims")
    types: msgspec.Raw = msgspec.field(default=msgspec.Raw(b"[]"), name="Input type")
    values: msgspec.Raw = msgspec.field(default=msgspec.Raw(b"[]"), name="Concrete Inputs")

    @property
    def inputs(self) -> str:
        return (b"[%b,%b,%b]" % (self.dimensions, self.types, self.values)).decode(errors="replace")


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
        self._calls, self._operators, self._others = Spans(), Spans(), Spans()
        self._numbered, self._products, self._modules = Spans(), Spans(), Spans()
        self._only_asks, self._is_product = _Verdicts(_ONLY_ASKS.search), _Verdicts(MAY_BE_PRODUCT.search)
        self._is_numbered = _Verdicts(lambda name: MAY_BE_NUMBERED.match(name) or self._is_product[name])
        self._is_kept_function = _Verdicts(lambda name: name.startswith(MODULE) or activity_of(name) != NONE)
        self.pid: int | None = None

    def add(self, by_category: dict[str | None, list[Event]]) -> None:
        for category, events in by_category.items():
            if category in _HOST_EVENTS and self.pid is None:
                self.pid = count(events[0].pid)
            if category in _CALLS:
                _add(self._calls, timed([event for event in events if not self._only_asks[event.name]]), _Call)
            elif category in _OPERATORS:
                self._add_operators(timed([event for event in events if event.name not in _NEVER_LAUNCHES]))
            elif category == Category.ANNOTATION:
                _add(self._others, timed(events), _Call)
            elif category == Category.FUNCTION:
                kept = timed([event for event in events if self._is_kept_function[event.name]])
                _add(self._modules, [event for event in kept if str(event.name).startswith(MODULE)], _Call)
                _add(self._others, [event for event in kept if not str(event.name).startswith(MODULE)], _Call)

    def _add_operators(self, events: list[Event]) -> None:
        """Their arguments are most of a trace's bytes, so few are decoded. Only a merge puts a rank there."""
        if events and b'"rank"' in bytes(events[0].args):
            _add(self._operators, events, _Operator)
        else:
            self._operators.add(events, [(event.name, event.pid, event.tid, None) for event in events])
        numbered = [event for event in events if self._is_numbered[event.name]]
        _add(self._numbered, numbered, _Operator)
        if products := [event for event in numbered if self._is_product[event.name]]:
            self._add_products(products)

    def _add_products(self, events: list[Event]) -> None:
        stated = zip(events, arguments([event.args for event in events], _Product), strict=True)
        shaped = [(event, product) for event, product in stated if len(product.dimensions)]
        kinds = [(event.name, event.pid, event.tid, product.rank, product.inputs) for event, product in shaped]
        self._products.add([event for event, _ in shaped], kinds)
        self._products.add_keys([product.key for _, product in shaped])

    def finish(self, sources: Numbering) -> tuple[Host, dict[Source, list[int]], dict[Source, int]]:
        """The events; each source's step lengths; and its host process, where only one marks steps. Call this once."""
        named, threads, processes, texts = Numbering(), Numbering(), Numbering(), Numbering()

        def taken(spans: Spans, **more: Iterable[int]) -> Arrays:
            name, thread = (named[kind[0]] for kind in spans.kinds), (threads[kind[1:4]] for kind in spans.kinds)
            return spans.taken(name=name, thread=thread, **more)

        calls, operators, others = map(taken, (self._calls, self._operators, self._others))
        numbered, modules = taken(self._numbered), taken(self._modules)
        products = taken(self._products, inputs=(texts[kind[4]] for kind in self._products.kinds))
        places = [track_of(pid, rank, None)[:2] for pid, _, rank in threads]
        owners, names = np.array([processes[place] for place in places], np.int64), list(named)
        thread_sources = np.array([sources[source] for source, _ in places], np.int64)
        calls["key"] = keys_of(calls["key"], thread_sources[calls["thread"]])
        model = model_of(names, texts, owners, numbered, products, modules)
        marks = _marks(names, operators, others)
        lengths: dict[Source, list[int]] = defaultdict(list)
        marking = defaultdict(set)
        for thread in np.unique(marks["thread"]).tolist():
            lengths[places[thread][0]] += _step_lengths(rows_where(marks, marks["thread"] == thread), names)
            marking[places[thread][0]].add(int(owners[thread]))
        sole_owners = {source: markers.pop() for source, markers in marking.items() if len(markers) == 1}
        return Host(names, owners, calls, operators, others, marks, model), lengths, sole_owners


def _add(spans: Spans, events: list[Event], shape: type[_Call | _Operator]) -> None:
    if events:
        stated = arguments([event.args for event in events], shape)
        spans.add(events, [(e.name, e.pid, e.tid, args.rank) for e, args in zip(events, stated, strict=True)])
        spans.add_keys([args.key for args in stated])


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
    marks = ranges_named(is_mark, operators, annotations)
    marks = rows_where(marks, marks["duration_ns"] > 0)
    operators["duration_ns"][is_mark[operators["name"]]] = 0
    numbers = np.array([int(mark[1]) if mark and mark[1] else NONE for mark in found], np.int64)
    return marks | {"step": numbers[marks["name"]]}
