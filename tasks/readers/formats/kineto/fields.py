"""Turns the fields of many events into columns."""

from array import array
from collections.abc import Iterable
from typing import Any

import numpy as np

from ....intervals import Integers
from ...columns import Arrays, Numbering
from ...host import CORRELATION_BITS, NONE
from .calls import count
from .events import Event, decoded, repaired

_LATEST_MICROSECOND = 4.2e15  # the year 2103; in nanoseconds, twice this still fits 64 bits
_LONGEST_MICROSECONDS = 1e11  # a day
_ROWS_AT_ONCE = 1 << 16


class Spans:
    """Events as their times and their kind: the name and the ids, which recur from one event to the next.

    A slice of a trace has too few events to repay NumPy's cost for each call, so nothing here uses it until the end.
    """

    def __init__(self) -> None:
        self.kinds = Numbering()
        self._kinds, self._starts, self._durations, self._keys = array("i"), array("d"), array("d"), array("q")

    def __len__(self) -> int:
        return len(self._kinds)

    def add(self, events: list[Any], kinds: list[tuple[Any, ...]]) -> None:
        try:
            self._kinds.fromlist([*map(self.kinds.__getitem__, kinds)])
        except TypeError:  # a list or an object, where a number belongs
            self.add(
                events, [tuple(None if isinstance(part, list | dict) else part for part in kind) for kind in kinds]
            )
            return
        self._starts.fromlist([event.ts for event in events])
        self._durations.fromlist([event.dur for event in events])

    def add_keys(self, values: list[Any]) -> None:
        """The number that joins each event to others: a correlation id, or an operator's sequence number."""
        try:
            self._keys.fromlist(values)
        except (TypeError, OverflowError):
            self._keys.fromlist([NONE if key is None else key for key in map(count, values)])

    def taken(self, **by_kind: Iterable[int]) -> Arrays:
        """The times, any `key`, and these columns, given with a value for each kind."""
        kinds, key = np.frombuffer(self._kinds, np.int32), np.frombuffer(self._keys, np.int64)
        columns: Arrays = {name: np.fromiter(values, np.int32)[kinds] for name, values in by_kind.items()}
        columns |= {"start_ns": _nanoseconds(self._starts), "duration_ns": _nanoseconds(self._durations)}
        key[(key < 0) | (key >= 1 << CORRELATION_BITS)] = NONE
        del self._kinds, self._starts, self._durations, self._keys
        return columns | ({"key": key} if len(key) == len(kinds) else {})


def timed(events: list[Event]) -> list[Event]:
    """Those with a valid name, start and duration."""
    earliest, latest, longest = -_LATEST_MICROSECOND, _LATEST_MICROSECOND, _LONGEST_MICROSECONDS
    return [
        event
        for event in events
        if event.name and event.ts is not None and event.dur is not None
        if earliest < event.ts < latest and 0.0 <= event.dur < longest
    ]


def _nanoseconds(microseconds: "array[float]") -> Integers:
    """In place, and in two parts, because a double cannot hold a date to the nanosecond."""
    given, nanoseconds = np.frombuffer(microseconds), np.frombuffer(microseconds, np.int64)
    for some in (slice(start, start + _ROWS_AT_ONCE) for start in range(0, len(given), _ROWS_AT_ONCE)):
        whole = np.floor(given[some])
        nanoseconds[some] = whole.astype(np.int64) * 1000 + np.rint((given[some] - whole) * 1000).astype(np.int64)
    return nanoseconds


def arguments(texts: list[Any], shape: Any) -> list[Any]:
    together = decoded(b"[%b]" % b",".join(texts), list[shape])
    return together or [decoded(repaired(bytes(text)), shape) or shape() for text in texts]


def keys_of(correlation: Integers, source: np.ndarray) -> Integers:
    """Each rank of a merged trace counts its correlation ids apart."""
    return np.where(correlation == NONE, NONE, correlation + (source.astype(np.int64) << CORRELATION_BITS))
