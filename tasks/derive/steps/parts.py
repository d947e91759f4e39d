"""Splits the time of one GPU's steps: into what ran, and into what the host did while nothing ran."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ...intervals import Busy, Integers

COMPUTE, COMMUNICATION, MEMORY = range(3)
NEVER = np.iinfo(np.int64).min  # for the launch of an event that has no launch call
_SHORT_PAUSE_NS = 1_000_000
_LAUNCH_LATENCY_NS = 20_000  # An event launched longer than this before a pause was queued: the host was not late.

Intervals = tuple[Integers, Integers]  # starts and ends


class Events(NamedTuple):
    start: Integers
    end: Integers
    kind: np.ndarray
    launched: Integers


def spans(events: Events, step: np.ndarray, step_count: int) -> Intervals:
    """From each step's first event to its last; empty where it has none."""
    first, last = np.full(step_count, np.iinfo(np.int64).max), np.full(step_count, NEVER)
    np.minimum.at(first, step, events.start)
    np.maximum.at(last, step, events.end)
    return np.where(first <= last, first, 0), np.where(first <= last, last, 0)


def parts(events: Events, step: np.ndarray, span: Intervals) -> dict[str, Integers]:
    """The unions of each step's own events. Steps may overlap in time, so they are first laid end to end."""
    span_ns = span[1] - span[0]
    edges = np.append(0, np.cumsum(span_ns))
    shift = (edges[:-1] - span[0])[step]
    start, end, kind = events.start + shift, events.end + shift, events.kind
    compute, communication, kernels, anything = (
        np.diff(Busy(start, end, picked).until(edges))
        for picked in (kind == COMPUTE, kind == COMMUNICATION, kind != MEMORY, None)
    )
    return {
        "span_ns": span_ns,
        "compute_ns": compute,
        "exposed_comm_ns": kernels - compute,
        "overlap_ns": compute + communication - kernels,
        "exposed_memory_ns": anything - kernels,
        "idle_ns": span_ns - anything,
    }


def pauses_of(events: Events) -> tuple[Intervals, Integers]:
    """The times with no event running, in order; and when the event that ends each was launched."""
    order = np.argsort(events.start, kind="stable")
    free, start = np.maximum.accumulate(events.end[order])[:-1], events.start[order[1:]]
    is_pause = free < start
    return (free[is_pause], start[is_pause]), events.launched[order[1:][is_pause]]


def idle_causes(
    pauses: Intervals, launched: Integers, waits: Mapping[str, Intervals], window: Intervals
) -> dict[str, Integers]:
    """The paused time in each window, by cause. Where two causes coincide, the one listed first has it."""
    causes = {
        "idle_gc_ns": waits["garbage_collection"],
        "idle_loading_ns": waits["data_loading"],
        "idle_sync_ns": _with_aftermath(waits["synchronization"], pauses),
    }
    is_launching = (pauses[1] - pauses[0] < _SHORT_PAUSE_NS) & (launched >= pauses[0] - _LAUNCH_LATENCY_NS)
    left, found = pauses[1] - pauses[0], {}
    start, end = np.empty((2, 0), np.int64)
    for name, (starts, ends) in causes.items():
        start, end = np.append(start, starts), np.append(end, ends)
        explained = Busy(start, end)
        unexplained = pauses[1] - pauses[0] - (explained.until(pauses[1]) - explained.until(pauses[0]))
        found[name], left = left - unexplained, unexplained
    found["idle_launch_ns"] = left * is_launching
    return {name: within(pauses, times, window) for name, times in found.items()}


def within(pauses: Intervals, times: Integers, window: Intervals) -> Integers:
    """Sums a time of each pause over each window. Windows begin and end with events, so they split no pause."""
    running = np.append(0, np.cumsum(times))
    low, high = (np.searchsorted(pauses[0], edge) for edge in window)
    sums: Integers = running[high] - running[low]
    return sums


def _with_aftermath(syncs: Intervals, pauses: Intervals) -> Intervals:
    """A host that waits for the GPU loses its lead. That explains a short pause after, but no long one."""
    start, end = syncs
    pause_end = np.append(NEVER, pauses[1])[np.searchsorted(pauses[0], end, "right")]
    return start, np.clip(pause_end, end, end + np.minimum(end - start, _SHORT_PAUSE_NS))
