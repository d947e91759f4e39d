"""Reduces one capture's GPU events to its steps, and to the time of each operator, product and layer."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....schemas.common import Facts
from ....schemas.steps import (
    HOST_WAITS,
    LAUNCH_ORIGINS,
    LOST_LAUNCHES,
    OPERATOR_KERNELS,
    STATED,
    STEP_RANGES,
    STEP_TIMES,
    TIMED_COPIES,
)
from ....schemas.timelines import TIMED_LAUNCHES
from ....schemas.work import LAYER_TIMES, PRODUCT_TIMES
from ...intervals import Integers
from ...readers.launches import whole
from ..classify import Classifier
from ..timelines import once_running
from ..work.layers import layer_times
from ..work.products import product_times
from .parts import (
    COMMUNICATION,
    COMPUTE,
    MEMORY,
    NEVER,
    Events,
    Intervals,
    idle_causes,
    parts,
    pauses_of,
    spans,
    within,
)

NO_MARKS = "no step is marked: call the profiler's step(), or put an NVTX range named `step` around each"
NO_CALLS = "no launch calls were recorded, so GPU events cannot be placed in steps: profile the CPU too"
IN_NO_STEP = "launched outside the marked steps, or by a call that was not recorded"
NO_WORK = "the step launched no GPU work that was recorded"
LOST_TIMES = "the profiler lost the time of one of the step's kernels"
CUT = "the report lacks GPU events, which any step may have launched: see its message"
_ACTIVITIES = ("data_loading", "garbage_collection", "synchronization")


def step_facts(stated: Mapping[str, pa.Table], classifier: Classifier) -> dict[str, pa.Table]:
    tables = {facts.name: stated.get(facts.name, facts.read.empty()) for facts in STATED}
    kernels, origins = stated[TIMED_LAUNCHES.name], tables.pop(LAUNCH_ORIGINS.name)
    for column in LAUNCH_ORIGINS.columns:
        kernels = kernels.append_column(column.name, origins[column.name])
    processes, reduced = pc.unique(kernels["process"]).sort().to_pylist(), defaultdict(list)
    for process in processes:
        of_process = {
            name: rows.filter(pc.equal(rows["process"], process)) if len(processes) > 1 else rows
            for name, rows in (tables | {TIMED_LAUNCHES.name: kernels}).items()
        }
        for facts, rows in _reduced(of_process, classifier):
            reduced[facts.name].append(facts.read.conform(rows.append_column("process", pa.repeat(process, len(rows)))))
    return {name: pa.concat_tables(pieces) for name, pieces in reduced.items()}


def _reduced(stated: Mapping[str, pa.Table], classifier: Classifier) -> Iterator[tuple[Facts, pa.Table]]:
    """The rows of one process."""
    kernels, copies = stated[TIMED_LAUNCHES.name], stated[TIMED_COPIES.name]
    steps, is_in_step = _steps(_events(kernels, copies, classifier), stated)
    yield STEP_TIMES, steps
    step_count = steps["reason"].null_count
    in_steps = np.split(is_in_step, [len(kernels)])
    of_kernels, of_copies = (_by_operator(*pair, step_count) for pair in zip((kernels, copies), in_steps, strict=True))
    yield OPERATOR_KERNELS, of_kernels.append_column("category", classifier.classify_column(of_kernels["kernel"])[0])
    yield OPERATOR_KERNELS, of_copies.append_column("category", pa.repeat("memory", len(of_copies)))
    step_share = is_in_step / step_count if step_count else None
    products, flops = product_times(kernels, copies, step_share, classifier)
    yield PRODUCT_TIMES, products
    if layers := layer_times(kernels, copies, step_share, flops):
        yield LAYER_TIMES, layers


def _steps(events: Events, stated: Mapping[str, pa.Table]) -> tuple[pa.Table, np.ndarray]:
    """The steps, the last of which may be "no step"; and whether each event is in one that has times."""
    numbers, marks = _marks(stated[STEP_RANGES.name])
    step = _step_of(events.launched, marks)
    counts = np.bincount(step, minlength=len(numbers) + 1)
    reasons = _reasons(events, counts, stated[LOST_LAUNCHES.name], marks)
    is_timed = np.array([reason is None for reason in reasons], bool)  # never "no step"
    span = spans(events, step, len(counts))
    times = {"gpu_events": counts, **parts(events, step, span)}
    follows = np.append(False, np.append(np.diff(numbers) == 1, False))[: len(counts)] & np.roll(is_timed, 1)
    idle = _idle(events, stated[HOST_WAITS.name], span, follows, times["idle_ns"])
    is_last = np.arange(len(counts)) == len(numbers)
    columns = {
        "step": pa.array(np.append(numbers, 0), mask=is_last),
        "duration_ns": pa.array(np.append(marks[1] - marks[0], 0), mask=is_last),
        **{
            name: pa.array(values, mask=~(is_timed | (is_last & (reasons[-1] != CUT))))
            for name, values in times.items()
        },
        **{name: pa.array(values, mask=~is_timed) for name, values in idle.items()},
        "gap_ns": pa.array(idle["gap_ns"], mask=~(is_timed & follows)),
        "reason": pa.array(reasons, pa.string()),
    }
    return pa.table(columns)[: len(numbers) + bool(counts[-1])], is_timed[step]


def _events(kernels: pa.Table, copies: pa.Table, classifier: Classifier) -> Events:
    """Kernels, then copies."""
    names = whole(kernels["kernel"])
    is_call = pc.is_valid(classifier.classify_column(names.dictionary)[1]).to_numpy(False)[names.indices.to_numpy()]
    running = once_running(kernels, np.zeros(len(kernels), np.int8), is_call)
    start, duration, launched = (
        np.concatenate([rows[name].fill_null(NEVER).to_numpy() for rows in (running, copies)])
        for name in ("start_ns", "duration_ns", "launched_ns")
    )
    kind = np.full(len(start), MEMORY, np.int8)
    kind[: len(kernels)] = np.where(is_call, COMMUNICATION, COMPUTE)
    return Events(start, start + duration, kind, launched)


def _marks(ranges: pa.Table) -> tuple[Integers, Intervals]:
    """The outermost marks in order, with their own numbers if those tell them apart."""
    ranges = ranges.sort_by([("start_ns", "ascending"), ("duration_ns", "descending")])
    start = ranges["start_ns"].to_numpy()
    end = start + ranges["duration_ns"].to_numpy()
    is_outermost = end > np.append(NEVER, np.maximum.accumulate(end))[:-1]
    numbers = ranges["step"].filter(is_outermost)
    are_distinct = pc.count_distinct(numbers).as_py() == len(numbers)
    return numbers.to_numpy() if are_distinct else np.arange(len(numbers)), (start[is_outermost], end[is_outermost])


def _step_of(launched: Integers, marks: Intervals) -> Integers:
    """The position of the mark around each moment; past the last if there is none."""
    latest = np.searchsorted(marks[0], launched, "right") - 1
    return np.where(launched < np.append(marks[1], NEVER)[latest], latest, len(marks[0]))


def _reasons(events: Events, counts: Integers, lost: pa.Table, marks: Intervals) -> list[str | None]:
    """Why each step has no times, then why the other events have no step."""
    has_calls = bool((events.launched != NEVER).any())
    reasons: list[str | None] = [None if count else NO_WORK if has_calls else NO_CALLS for count in counts[:-1]]
    reasons.append(NO_MARKS if not reasons else IN_NO_STEP if has_calls else NO_CALLS)
    if lost["launched_ns"].null_count:
        return [CUT for _ in reasons]
    for position in set(_step_of(lost["launched_ns"].to_numpy(), marks).tolist()) - {len(reasons) - 1}:
        reasons[position] = LOST_TIMES
    return reasons


def _idle(
    events: Events, waits: pa.Table, span: Intervals, follows: np.ndarray, idle_ns: Integers
) -> dict[str, Integers]:
    """`follows` says which steps come straight after one that has times."""
    pauses, launched = pauses_of(events)
    lengths = pauses[1] - pauses[0]
    since = np.where(follows, np.minimum(np.roll(span[1], 1), span[0]), span[0])
    activity, start = waits["activity"].cast(pa.string()), waits["start_ns"].to_numpy()
    end = start + waits["duration_ns"].to_numpy()
    picked = {name: pc.equal(activity, name).to_numpy() for name in _ACTIVITIES}
    return {
        "other_work_ns": idle_ns - within(pauses, lengths, span),
        "gap_ns": within(pauses, lengths, (since, span[0])),
        **idle_causes(
            pauses, launched, {name: (start[rows], end[rows]) for name, rows in picked.items()}, (since, span[1])
        ),
    }


def _by_operator(events: pa.Table, is_in_step: np.ndarray, step_count: int) -> pa.Table:
    operator, kernel, duration = whole(events["operator"]), whole(events["kernel"]), events["duration_ns"].to_numpy()
    rows = {"operator": operator.indices, "kernel": kernel.indices, "ns": duration}
    sums = (
        pa.table(rows | {"in_step": is_in_step, "step_ns": duration * is_in_step})
        .group_by(["operator", "kernel"], use_threads=False)
        .aggregate([("ns", "count"), ("ns", "sum"), ("in_step", "sum"), ("step_ns", "sum")])
    )
    per_step = {"events_per_step": "in_step_sum", "per_step_ns": "step_ns_sum"} if step_count else {}
    return pa.table(
        {
            "operator": operator.dictionary.take(sums["operator"]),
            "kernel": kernel.dictionary.take(sums["kernel"]),
            "gpu_events": sums["ns_count"],
            "total_ns": sums["ns_sum"],
            **{name: sums[total].to_numpy() / step_count for name, total in per_step.items()},
        }
    )
