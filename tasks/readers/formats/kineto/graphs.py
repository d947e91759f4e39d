"""Notices that a trace lacks kernels which its graph replays ran. Their time would pass for idle time."""

import re
from collections import defaultdict

import numpy as np

from ....intervals import Integers
from ...columns import Arrays, rows_where
from ...host import NONE, GpuEvents, Host

_REPLAY = re.compile(r"(?:cuda|cu|hip)GraphLaunch")
_LEAST_SHARE = 0.5  # of a like step's graph events; the graphs of two batch sizes differ by far less


def lacks_graph_kernels(host: Host, gpu: GpuEvents) -> bool:
    is_replay = np.array([bool(_REPLAY.match(name)) for name in host.names], bool)[host.calls["name"]]
    if not is_replay.any():
        return False
    keys = np.sort(np.concatenate([events["key"] for events in (gpu.kernels, gpu.copies, gpu.lost)]))
    event_counts = np.searchsorted(keys, host.calls["key"], "right") - np.searchsorted(keys, host.calls["key"])
    calls = host.calls | {"event_count": event_counts, "is_replay": is_replay}
    calls = rows_where(calls, calls["key"] != NONE)
    for owner in np.unique(host.owners[calls["thread"][calls["is_replay"]]]):
        of_process = rows_where(calls, host.owners[calls["thread"]] == owner)
        # The profiler may have stopped before the last launches ran.
        last_recorded = of_process["start_ns"][of_process["event_count"] > 0].max(initial=0)
        replays = rows_where(of_process, of_process["is_replay"] & (of_process["start_ns"] < last_recorded))
        # A runtime call may hold the driver's call for the same replay, and only one of them owns the events.
        starts, counts = _outermost(replays)
        marks = rows_where(host.marks, host.owners[host.marks["thread"]] == owner)
        if not counts.all() or _has_thin_step(starts, counts, marks, host):
            return True
    return False


def _outermost(replays: Arrays) -> tuple[Integers, Integers]:
    """Each replay's start and its count of GPU events, in order."""
    order = np.argsort(replays["start_ns"], kind="stable")
    starts, counts = replays["start_ns"][order], replays["event_count"][order]
    earlier_ends = np.maximum.accumulate(starts + replays["duration_ns"][order])[:-1]
    firsts = np.flatnonzero(np.append(True, starts[1:] >= earlier_ends)[: len(starts)])
    return starts[firsts], np.maximum.reduceat(counts, firsts)


def _has_thin_step(starts: Integers, counts: Integers, marks: Arrays, host: Host) -> bool:
    """Whether a step's replays ran far fewer events than those of a step of its kind with as many replays."""
    totals = np.append(0, np.cumsum(counts))
    firsts, ends = (np.searchsorted(starts, at) for at in (marks["start_ns"], marks["start_ns"] + marks["duration_ns"]))
    alike = defaultdict(list)
    for name, first, end in zip(marks["name"], firsts, ends, strict=True):
        alike[re.sub(r"\d+", "", host.names[name]), end - first].append(totals[end] - totals[first])
    return any(min(events) < _LEAST_SHARE * max(events) for events in alike.values())
