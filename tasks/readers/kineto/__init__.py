"""PyTorch profiler (Kineto) traces: one rank's, or several merged."""

from collections import Counter, defaultdict
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...display import counted
from ..content import BadReport, Content, Head
from ..contract import About, Capture, Process, Reader, Reading
from ..launches import home_devices, launch_facts
from .calls import count
from .events import EventStream, Header
from .gather import Kernels, Track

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
_PLAUSIBLE_NS = range(1_500_000_000 * 10**9, 4_200_000_000 * 10**9)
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
    launches = kernels.table(base_ns if type(base_ns) is int and base_ns in _PLAUSIBLE_NS else 0)
    by_track = _processes(kernels, np.bincount(launches["track"].to_numpy()).tolist(), header)
    processes = sorted(set(by_track), key=lambda each: (each.rank or 0, each.pid or 0, each.device or 0))
    indices = {process: index for index, process in enumerate(processes)}
    process = pa.array([indices[each] for each in by_track], pa.int32()).take(launches["track"])
    launches = launches.drop_columns("track").append_column("process", process)
    steps = {index: kernels.steps.get(each.rank) or kernels.steps.get(None, []) for each, index in indices.items()}
    details = kernels.call_details()
    grouped = len(details) - details["group_key"].null_count
    notes = [
        f"PyTorch trace with {counted(len(launches), 'kernel')} on {counted(len(processes), 'GPU')}",
        f"{counted(grouped, 'kernel')} with a recorded process group",
        "times were read as microseconds; host events, copies and memsets were skipped",
    ]
    about = _about(header, processes, pc.min(launches["start_ns"]).as_py())
    return Reading([Capture(about, launch_facts(launches, steps, details))], problems, notes)


def _processes(kernels: Kernels, launch_counts: list[int], header: Header) -> list[Process]:
    """The process of each track."""
    file_rank = count(_value(header.distributed_info, "rank"))
    pids_by_device = Counter(device for _, device in {track[1:] for track in kernels.tracks if track.rank is None})
    # Traces merged with no ranks are told apart by the pids that the merge gave them.
    tells_by_pid = max(pids_by_device.values(), default=0) > 1
    pid_numbers = {pid: number for number, pid in enumerate(sorted({str(track.pid) for track in kernels.tracks}))}

    def owner(track: Track) -> tuple[int | None, int | None]:
        if track.rank is not None:
            return track.rank, None
        if tells_by_pid:
            return None, track.pid if isinstance(track.pid, int) else pid_numbers[str(track.pid)]
        return file_rank, kernels.host_pid

    counts: dict[tuple[int | None, int | None], Counter[int | None]] = defaultdict(Counter)
    for track, launches in zip(kernels.tracks, launch_counts, strict=True):
        counts[owner(track)][track.device] += launches
    homes = {key: home_devices(devices) for key, devices in counts.items()}
    placed = [(*owner(track), homes[owner(track)][track.device]) for track in kernels.tracks]
    return [Process(rank, None, pid, device, *_gpu(header, device)) for rank, pid, device in placed]


def _gpu(header: Header, device: int | None) -> tuple[str | None, str | None]:
    """Name and UUID. ROCm numbers a kernel's device apart from the list, so a name that all share also serves."""
    listed = header.device_properties if isinstance(header.device_properties, list) else []
    own = next((each for each in listed if count(_value(each, "id")) == device), None)
    names = {_text(each, "name") for each in listed}
    return _text(own, "name") or (names.pop() if len(names) == 1 else None), _text(own, "uuid")


def _about(header: Header, processes: list[Process], start_ns: int) -> About:
    info = header.distributed_info
    world_size = count(_value(info, "world_size")) or None
    ranks = {process.rank for process in processes} - {None}
    node = header.host_name if isinstance(header.host_name, str) and len(ranks) < 2 else None
    return About(
        node=None if node in ("", "localhost", "127.0.0.1") else node,
        captured_at=datetime.fromtimestamp(start_ns // 10**6 / 1000, UTC) if start_ns in _PLAUSIBLE_NS else None,
        world_size=world_size,
        attributes={key: value for key in ("backend", "nccl_version") if (value := _text(info, key))},
        processes=processes,
        is_whole_job=len(ranks) > 1 and len(ranks) == world_size,
    )


def _value(mapping: Any, key: str) -> Any:
    return mapping.get(key) if isinstance(mapping, dict) else None


def _text(mapping: Any, key: str) -> str | None:
    value = _value(mapping, key)
    return value if isinstance(value, str) and value else None


READER = Reader("kineto", 2, "kineto", _recognises, _read)
