"""Turns per-launch rows into facts: kernel totals, and the timeline as stated."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...schemas.kernels import KERNEL_TIMES
from ...schemas.timelines import CALL_DETAILS, STEP_MARKS, TIMED_LAUNCHES
from ..intervals import Integers

Device = TypeVar("Device")

_SPLITS = ("collective", "group_name", "size_bytes")
_STRAY_SHARE = 0.02


def launch_facts(
    launches: pa.Table,
    steps: Mapping[int, Sequence[int]] | None = None,
    call_details: pa.Table | None = None,
    has_timeline: bool = True,
) -> dict[str, pa.Table]:
    """From `process`, `kernel` (plain or dictionary), `duration_ns` and, where known, `start_ns` and `stream`.

    `steps` has each process's step lengths. There is a timeline only if every launch has a start.
    """
    if not launches.num_rows:
        return {}
    launches = launches.drop_columns("kernel").append_column("kernel", pc.dictionary_encode(whole(launches["kernel"])))
    facts = {KERNEL_TIMES.name: kernel_times(launches)}
    is_placed = has_timeline and launches["process"].null_count in (0, launches.num_rows)
    if not is_placed or "start_ns" not in launches.column_names or launches["start_ns"].null_count:
        return facts
    columns = {name: launches[name] for name in TIMED_LAUNCHES.read.schema.names if name in launches.column_names}
    marks = [{"process": process, "duration_ns": ns} for process, lengths in (steps or {}).items() for ns in lengths]
    return facts | {
        TIMED_LAUNCHES.name: TIMED_LAUNCHES.read.from_columns(**columns),
        STEP_MARKS.name: STEP_MARKS.read.from_rows(marks),
        CALL_DETAILS.name: call_details or CALL_DETAILS.read.empty(),
    }


def home_devices(launch_counts: Mapping[Device, int]) -> dict[Device, Device]:
    """For each device of one process, the device that its launches count under.

    A process often touches a second GPU while it starts. Those few kernels must not make a rank of their own.
    """
    main = max(launch_counts, key=launch_counts.__getitem__)
    least = _STRAY_SHARE * launch_counts[main]
    return {device: device if count > least else main for device, count in launch_counts.items()}


def distinct_rows(columns: Sequence[pa.Array | pa.ChunkedArray]) -> tuple[Integers, pa.Array]:
    """The first row of each combination of values, in order of appearance, and each row's position among those."""
    positions = pa.array(np.zeros(len(columns[0]), np.int32))
    for column in columns:
        values = whole(column) if isinstance(column, pa.ChunkedArray) else column
        values = values.indices if pa.types.is_dictionary(values.type) else values
        codes = values.dictionary_encode(null_encoding="encode")
        if len(codes.dictionary) > 1:
            pairs = positions.to_numpy().astype(np.int64) * len(codes.dictionary) + codes.indices.to_numpy()
            positions = pa.array(pairs).dictionary_encode().indices
    highest = np.maximum.accumulate(positions.to_numpy())
    return np.flatnonzero(np.diff(highest, prepend=np.int32(-1))), positions


def whole(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def kernel_times(launches: pa.Table) -> pa.Table:
    """Pools launches whose `kernel` is a dictionary."""
    kernels = whole(launches["kernel"])
    launches, names = launches.drop_columns("kernel").append_column("kernel", kernels.indices), kernels.dictionary
    keys = ["process", "kernel", *(name for name in _SPLITS if name in launches.column_names)]
    measures = {"launches": "count", "total_ns": "sum", "min_ns": "min", "max_ns": "max", "stddev_ns": "stddev"}
    sample = pc.VarianceOptions(ddof=1)
    times = launches.group_by(keys, use_threads=False).aggregate(
        [("duration_ns", function, sample if function == "stddev" else None) for function in measures.values()]
    )
    return KERNEL_TIMES.read.from_columns(
        **{key: times[key] for key in keys} | {"kernel": names.take(times["kernel"])},
        **{name: times[f"duration_ns_{function}"] for name, function in measures.items()},
        basis=pa.repeat("exact", times.num_rows),
    )
