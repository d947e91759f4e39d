"""Reduces one capture's launches to what the analysis needs: each call with the compute around it, and totals."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...schemas.kernels import KERNEL_TIMES
from ...schemas.timelines import CALL_DETAILS, STEP_MARKS, TIMED_LAUNCHES, TIMELINE_CALLS, TIMELINE_SPANS
from ..intervals import Busy, Integers
from ..readers.launches import kernel_times, whole
from .classify import Classifier


def timeline_facts(stated: Mapping[str, pa.Table], classifier: Classifier) -> dict[str, pa.Table]:
    """`timeline_calls` and `timeline_spans`; and `kernel_times` anew, where calls state their group or size."""
    launches = stated[TIMED_LAUNCHES.name]
    kernels = pc.dictionary_encode(whole(launches["kernel"]))
    _, collectives = classifier.classify_column(kernels.dictionary)
    # The copies that PyTorch makes around a collective carry its details too, so the kernel's name decides.
    is_call = pc.fill_null(pc.is_valid(collectives).take(kernels.indices), False).to_numpy(zero_copy_only=False)
    details = stated.get(CALL_DETAILS.name, CALL_DETAILS.read.empty())
    own_details = details.take(pc.index_in(np.flatnonzero(is_call), details["position"]))
    calls = launches.filter(is_call)
    columns = {name: rows[name] for rows in (own_details, calls) for name in rows.column_names if name != "position"}

    facts = {}
    if details.num_rows:
        totals = stated[KERNEL_TIMES.name]
        compute = totals.filter(pc.is_null(classifier.classify_column(totals["kernel"])[1]))
        facts[KERNEL_TIMES.name] = pa.concat_tables([compute, kernel_times(pa.table(columns))] if calls else [compute])
    steps = defaultdict(list)
    for mark in stated.get(STEP_MARKS.name, STEP_MARKS.read.empty()).to_pylist():
        steps[mark["process"]].append(mark["duration_ns"])
    spans, surroundings = _timelines(launches, is_call, steps)
    columns["collective"] = pc.coalesce(columns["collective"], collectives.take(kernels.indices.filter(is_call)))
    del columns["kernel"]
    return facts | {
        TIMELINE_CALLS.name: TIMELINE_CALLS.read.from_columns(**columns, **surroundings),
        TIMELINE_SPANS.name: spans,
    }


def _timelines(
    launches: pa.Table, is_call: np.ndarray, steps: Mapping[int, Sequence[int]]
) -> tuple[pa.Table, dict[str, Integers]]:
    """Each process's totals, and the compute around each call."""
    process = pc.fill_null(launches["process"].cast(pa.int32()), pa.scalar(-1, pa.int32())).to_numpy()
    start, duration = (launches[name].cast(pa.int64()).to_numpy() for name in ("start_ns", "duration_ns"))
    call_process = process[is_call]
    surroundings: dict[str, Integers] = defaultdict(lambda: np.zeros(len(call_process), np.int64))
    indices = sorted(pc.unique(process).to_pylist())
    spans = []
    for index, rows, own_calls in zip(indices, _parts(process, indices), _parts(call_process, indices), strict=True):
        span, around = _timeline(start[rows], duration[rows], is_call[rows])
        spans.append({"process": index if index >= 0 else None, **span, **_step_figures(steps.get(index, ()))})
        for name, values in around.items():
            surroundings[name][own_calls] = values
    return TIMELINE_SPANS.read.from_rows(spans), surroundings


def _parts(process: np.ndarray, indices: list[int]) -> Sequence[Integers | slice]:
    """Each process's rows. A slice copies nothing, which matters for the largest traces: those of one rank."""
    if len(indices) == 1:
        return [slice(None)]
    order = np.argsort(process, kind="stable")
    return np.split(order, np.searchsorted(process[order], indices[1:]))


def _timeline(start: Integers, duration: Integers, is_call: np.ndarray) -> tuple[dict[str, int], dict[str, Integers]]:
    """One process's totals, and the compute around each of its calls."""
    first, last = int(start.min()), int((start + duration).max())
    compute = Busy(start, start + duration, where=~is_call)
    call_start = start[is_call]
    call_end = call_start + duration[is_call]
    communication = Busy(call_start, call_end)
    overlap_ns = compute.shared_with(communication)
    span = {
        "launches": len(start),
        "start_ns": first,
        "duration_ns": last - first,
        "compute_busy_ns": compute.total,
        "overlap_ns": overlap_ns,
        "idle_ns": last - first - compute.total - communication.total + overlap_ns,
    }
    before = compute.until(call_start)
    return span, {
        "compute_before_ns": before,
        "overlap_ns": compute.until(call_end) - before,
        "stall_ns": call_end - compute.last_busy(call_end, not_before=call_start),
    }


def _step_figures(lengths: Sequence[int]) -> dict[str, int]:
    return {"step_count": len(lengths), "step_ns": int(np.median(lengths))} if lengths else {}
