"""Keeps a trace's launch calls, operators, modules and step marks, as compact columns."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import compress
from typing import Any, TypeVar

import msgspec
import numpy as np

from ...columns import Arrays, Columns, Numbering, rows_where
from ...host import ENGINE_STEP, NONE, Host, activity_of, ranges_named
from .events import Annotation, Function, Operator, RuntimeCall, Span, arguments_decoder
from .fields import Kind, Spans, count, key_array, keys_of
from .model import MAY_BE_NUMBERED, MAY_BE_PRODUCT, MODULE, model_of
from .tracks import Source, track_of

AnySpan = TypeVar("AnySpan", bound=Span)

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
_STEP_MARK = re.compile(r"ProfilerStep#(\d{1,15}\b)?")
# What is needed of an operator. Each includes those before it.
_TIMES, _NUMBER, _INPUTS = range(3)
_NAMES_REMEMBERED = 50_000  # Names that hold an address never recur.


class _Ids(msgspec.Struct, gc=False):
    """From the arguments of an operator or a function."""

    sequence_number: Any = msgspec.field(default=NONE, name="Sequence number")
    rank: Any = None  # only in merged traces


class _Inputs(msgspec.Struct, gc=False):
    """They stay text: a model repeats a few shapes, and each of those is decoded once, much later."""

    dimensions: msgspec.Raw = msgspec.field(default=msgspec.Raw(), name="Input Dims")
    types: msgspec.Raw = msgspec.field(default=msgspec.Raw(b"[]"), name="Input type")
    values: msgspec.Raw = msgspec.field(default=msgspec.Raw(b"[]"), name="Concrete Inputs")


_ids_of, _inputs_of = arguments_decoder(_Ids), arguments_decoder(_Inputs)


@lru_cache(_NAMES_REMEMBERED)
def _may_launch_or_wait(call: str) -> bool:
    return not _ONLY_ASKS.search(call)


@lru_cache(_NAMES_REMEMBERED)
def _detail_needed(operator: str) -> int:
    return _INPUTS if MAY_BE_PRODUCT.search(operator) else _NUMBER if MAY_BE_NUMBERED.match(operator) else _TIMES


@lru_cache(_NAMES_REMEMBERED)
def _is_module_or_activity(function: str) -> bool:
    return function.startswith(MODULE) or activity_of(function) != NONE


class HostEvents:
    def __init__(self) -> None:
        self._calls, self._operators, self._modules, self._others = Spans(has_keys=True), Spans(), Spans(), Spans()
        # What else is known of some rows of the operators.
        self._numbered, self._products = Columns(row="i4", key="i8"), Columns(row="i4", key="i8", inputs="i4")
        self._inputs = Numbering()
        self.pid: int | None = None

    def add(self, events: list[Any]) -> None:
        """Events of one category."""
        if self.pid is None:
            self.pid = count(events[0].pid)
        match events[0]:
            case Operator():
                self._add_operators([event for event in events if event.name not in _NEVER_LAUNCHES])
            case RuntimeCall():
                calls = _named(_may_launch_or_wait, events)
                self._calls.add(calls, _kinds(calls), [call.args.correlation for call in calls])
            case Annotation():
                self._others.add(events, _kinds(events))
            case Function():
                self._add_functions(_named(_is_module_or_activity, events))

    def _add_operators(self, operators: list[Operator]) -> None:
        """Their arguments are most of a trace's bytes, so few are decoded. Only a merge puts a rank there."""
        needs = bytes(map(_detail_needed, [event.name for event in operators]))
        detail, first_row = np.frombuffer(needs, np.uint8), len(self._operators)
        if operators and b'"rank"' in bytes(operators[0].args):
            self._operators.add(operators, _decoded_kinds(operators))
        else:
            self._operators.add(operators, [(event.name, event.pid, event.tid, None) for event in operators])
        rows = np.flatnonzero(detail)
        texts = [event.args for event in compress(operators, needs)]
        keys = key_array([ids.sequence_number for ids in _ids_of(texts)])
        self._numbered.extend(row=first_row + rows, key=keys)
        if (is_product := detail[rows] == _INPUTS).any():
            self._add_products(first_row + rows[is_product], keys[is_product], [*compress(texts, is_product.tolist())])

    def _add_products(self, rows: np.ndarray, keys: np.ndarray, texts: list[msgspec.Raw]) -> None:
        stated = _inputs_of(texts)
        has_shapes = [len(inputs.dimensions) > 0 for inputs in stated]
        listed = (b"[%b,%b,%b]" % (each.dimensions, each.types, each.values) for each in compress(stated, has_shapes))
        inputs = [self._inputs[text] for text in listed]
        self._products.extend(row=rows[has_shapes], key=keys[has_shapes], inputs=inputs)

    def _add_functions(self, functions: list[Function]) -> None:
        modules = [event for event in functions if event.name.startswith(MODULE)]
        others = [event for event in functions if not event.name.startswith(MODULE)]
        self._modules.add(modules, _decoded_kinds(modules))
        self._others.add(others, _decoded_kinds(others))

    def finish(self, sources: Numbering) -> tuple[Host, dict[Source, list[int]], dict[Source, int]]:
        """The events; each source's step lengths; and its host process, where only one marks steps. Call this once."""
        named, threads, processes, texts = Numbering(), Numbering(), Numbering(), Numbering()
        calls, operators, others, modules = (
            spans.taken(
                name=(named[kind[0]] for kind in spans.kinds), thread=(threads[kind[1:]] for kind in spans.kinds)
            )
            for spans in (self._calls, self._operators, self._others, self._modules)
        )
        numbered, products = (
            rows_where(operators, known.pop("row")) | known
            for known in (self._numbered.taken(), self._products.taken())
        )
        text_numbers = np.array([texts[inputs.decode(errors="replace")] for inputs in self._inputs], np.int32)
        products["inputs"] = text_numbers[products["inputs"]]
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


def _named(is_wanted: Callable[[str], bool], events: list[AnySpan]) -> list[AnySpan]:
    return [*compress(events, map(is_wanted, [event.name for event in events]))]


def _kinds(events: Sequence[RuntimeCall | Annotation]) -> list[Kind]:
    return [(event.name, event.pid, event.tid, event.args.rank) for event in events]


def _decoded_kinds(events: Sequence[Operator | Function]) -> list[Kind]:
    stated = zip(events, _ids_of([event.args for event in events]), strict=True)
    return [(event.name, event.pid, event.tid, ids.rank) for event, ids in stated]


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
