"""Turns the fields of many events into columns."""

import struct
from typing import Any

import numpy as np

from ...intervals import Integers
from ..columns import Arrays, Numbering
from ..host import CORRELATION_BITS, NONE
from .calls import count
from .events import Event, decoded, repaired

_LATEST_MICROSECOND = 4.2e15  # the year 2103; in nanoseconds, twice this still fits 64 bits
_LONGEST_MICROSECONDS = 1e11  # a day


def timed(events: list[Event]) -> tuple[list[Event], Arrays]:
    """Those with a valid name, start and duration; and their times."""
    start = _floats([event.ts for event in events])
    duration = _floats([event.dur if event.name else None for event in events])
    is_timed = (abs(start) < _LATEST_MICROSECOND) & (duration >= 0) & (duration < _LONGEST_MICROSECONDS)
    if not is_timed.all():
        events = [event for event, keep in zip(events, is_timed, strict=True) if keep]
    return events, {"start_ns": _nanoseconds(start[is_timed]), "duration_ns": _nanoseconds(duration[is_timed])}


def _floats(values: list[float | None]) -> np.ndarray:
    try:
        return np.frombuffer(struct.pack(f"{len(values)}d", *values))  # quicker than NumPy's own way
    except struct.error:
        return np.array(values, np.float64)


def _nanoseconds(microseconds: np.ndarray) -> Integers:
    """In two parts, because a double cannot hold a date to the nanosecond."""
    whole = np.floor(microseconds)
    nanoseconds: Integers = whole.astype(np.int64) * 1000 + np.rint((microseconds - whole) * 1000).astype(np.int64)
    return nanoseconds


def arguments(events: list[Event], shape: Any) -> list[Any]:
    together = decoded(b"[" + b",".join([event.args for event in events]) + b"]", list[shape])
    return together or [decoded(repaired(bytes(event.args)), shape) or shape() for event in events]


def numbered(keys: list[tuple[Any, ...]], numbering: Numbering) -> np.ndarray:
    try:
        if keys and keys[0] == keys[-1] and keys.count(keys[0]) == len(keys):  # comparing is quicker than hashing
            return np.full(len(keys), numbering[keys[0]], np.int32)
        return np.fromiter(map(numbering.__getitem__, keys), np.int32, len(keys))
    except TypeError:  # a list or an object, where a number belongs
        return numbered([tuple(None if isinstance(p, list | dict) else p for p in key) for key in keys], numbering)


def correlations(values: list[Any]) -> Integers:
    if set(map(type, values)) != {int} or not 0 <= min(values) <= max(values) < 1 << CORRELATION_BITS:
        values = [NONE if own is None or own >> CORRELATION_BITS else own for own in map(count, values)]
    return np.array(values, np.int64)


def keys_of(correlation: Integers, source: np.ndarray) -> Integers:
    """Each rank of a merged trace counts its correlation ids apart."""
    return np.where(correlation == NONE, NONE, correlation + (source.astype(np.int64) << CORRELATION_BITS))
