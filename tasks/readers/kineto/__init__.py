"""PyTorch profiler (Kineto) traces: one rank's, or several merged."""

import numpy as np
import pyarrow as pa

from ...display import counted
from ..content import BadReport, Content, Head
from ..contract import About, Capture, Process, Reader, Reading
from ..launches import launch_facts
from ..placement import PLAUSIBLE_NS, host_name, moment_at
from .calls import count
from .events import EventStream, Header
from .gather import Kernels
from .glance import glance
from .tracks import processes_of, text_of, value_of

# Browsers, JAX and rocprof write the same container, and none of these.
_SIGNATURES = (
    '"deviceProperties"',
    '"distributedInfo"',
    '"External id"',
    '"cpu_op"',
    '"python_function"',
    "PyTorch Profiler",
    '"cat": "kernel"',
    '"cat":"kernel"',
    '"cat": "Kernel"',
    '"cat":"Kernel"',
)
_NO_KERNELS = "the trace has no GPU kernels: profile a GPU job, with ProfilerActivity.CUDA among the activities"


def _recognises(head: Head) -> bool:
    if head.opening.startswith("{"):
        is_trace = '"traceEvents"' in head.text or '"deviceProperties"' in head.opening[:64]
    else:
        is_trace = head.opening.startswith("[") and head.opening[1:].lstrip()[:1] == "{" and '"ph"' in head.opening
    return is_trace and any(signature in head.text for signature in _SIGNATURES)


def _read(content: Content) -> Reading:
    kernels = Kernels()
    with content.open() as stream:
        events = EventStream(stream, content.limits)
        try:
            for some in events:
                kernels.add(some)
        except BadReport as refusal:
            if not kernels.launches:
                raise
            events.problems.append(f"{refusal}; the events before that were kept")
    problems = events.problems
    if events.damaged_events:
        problems.append(f"skipped {counted(events.damaged_events, 'malformed event')}")
    if kernels.untimed:
        problems.append(f"skipped {counted(kernels.untimed, 'kernel')} with no valid name, start or duration")
    if not kernels.launches:
        return Reading([], [*problems, "no GPU kernel was read"] if problems else [_NO_KERNELS])
    return _reading(kernels, events.header, problems)


def _reading(kernels: Kernels, header: Header, problems: list[str]) -> Reading:
    base_ns = header.base_time_nanoseconds
    launches, details, lost = kernels.tables(base_ns if type(base_ns) is int and base_ns in PLAUSIBLE_NS else 0)
    problems = problems + lost.problems
    if not len(launches):
        return Reading([], problems)
    launch_counts = np.bincount(launches["track"].to_numpy(), minlength=len(kernels.tracks)).tolist()
    by_track = processes_of(kernels.tracks, launch_counts, header, kernels.host_pid)
    processes = sorted(set(by_track), key=lambda each: (each.rank or 0, each.pid or 0, each.device or 0))
    indices = {process: index for index, process in enumerate(processes)}
    process = pa.array([indices[each] for each in by_track], pa.int32()).take(launches["track"])
    launches = launches.drop_columns("track").append_column("process", process)
    steps = {
        indices[each]: kernels.steps.get(track.source) or kernels.steps.get("", [])
        for each, track in zip(by_track, kernels.tracks, strict=True)
    }
    grouped = len(details) - details["group_key"].null_count
    notes = [
        f"PyTorch trace with {counted(len(launches), 'kernel')} on {counted(len(processes), 'GPU')}",
        f"{counted(grouped, 'kernel')} with a recorded process group",
        "times were read as microseconds; host events, copies and memsets were skipped",
    ]
    about = _about(header, processes, launches)
    return Reading([Capture(about, launch_facts(launches, steps, details, lost.leaves_timeline))], problems, notes)


def _about(header: Header, processes: list[Process], launches: pa.Table) -> About:
    info = header.distributed_info
    start, duration = launches["start_ns"].to_numpy(), launches["duration_ns"].to_numpy()
    ranks = {process.rank for process in processes if process.rank is not None}
    world_size = count(value_of(info, "world_size")) or None
    return About(
        # A merged trace has the header of its first rank.
        node=host_name(header.host_name) if len({(each.rank, each.pid) for each in processes}) == 1 else None,
        captured_at=moment_at(int(start.min())),
        ended_at=moment_at(int((start + duration).max())),
        world_size=world_size if len(ranks) <= (world_size or 0) else None,
        attributes={key: value for key in ("backend", "nccl_version") if (value := text_of(info, key))},
        processes=processes,
        is_whole_job=len(ranks) > 1 and len(ranks) == world_size,
    )


READER = Reader("kineto", 4, "kineto", _recognises, _read, glance=glance)
