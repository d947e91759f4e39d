"""Nsight Systems' SQLite export. It holds the job's environment, so only named values are ever selected."""

from collections import Counter, defaultdict
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....display import counted
from ....intervals import Integers
from ...columns import Arrays, rows_where
from ...content import BadReport, Content, Head
from ...contract import About, Capture, Process, Reader, Reading
from ...host import NONE, GpuEvents, host_facts, possible_copies
from ...impossible import Lost, impossible_times
from ...launches import home_devices, launch_facts
from ...placement import host_name, moment_at, pci_address
from ...sqlite_file import SQLITE_MAGIC, Database, opened
from .host_events import PID, copies_of, host_of, key_of, step_lengths

_SIGNATURES = (b"StringIds", b"CUPTI_ACTIVITY_KIND_")  # these tables are declared first, so within the head
_KERNELS = "CUPTI_ACTIVITY_KIND_KERNEL"
_EXPORT_AGAIN = "export it again with `nsys export --type sqlite`"


def _recognises(head: Head) -> bool:
    return head.data.startswith(SQLITE_MAGIC) and any(signature in head.data for signature in _SIGNATURES)


def _read(content: Content) -> Reading:
    with opened(content, _EXPORT_AGAIN) as export:
        if "StringIds" not in export.tables and not export.is_damaged:
            return Reading([], [f"this database is not an Nsight Systems export; if nvprof wrote it, {_EXPORT_AGAIN}"])
        columns, problems = _kernel_columns(export)
        if export.rows("CUPTI_ACTIVITY_KIND_GRAPH_TRACE", "SELECT 1 FROM CUPTI_ACTIVITY_KIND_GRAPH_TRACE LIMIT 1"):
            problems.append("kernels inside CUDA graphs were not recorded: profile with `--cuda-graph-trace=node`")
        if not len(columns.get("start_ns", ())):
            if export.is_damaged:
                raise BadReport(f"the SQLite file is cut or damaged, and no kernel could be read: {_EXPORT_AGAIN}")
            return Reading([], problems or ["the export has no GPU kernels: profile a GPU job with `--trace=cuda`"])
        about, columns["process"] = _about(export, columns.pop("pid"), columns.pop("device"))
        kernel = _kernel_names(export, columns.pop("kernel"))
        host, (copies, copy_names) = host_of(export), copies_of(export)
    if export.is_damaged:
        problems.append(f"the SQLite file is cut or damaged, and the kernels before that were kept: {_EXPORT_AGAIN}")
    origins = {"process": columns["process"], "key": columns.pop("key")}
    launches, lost = _possible(pa.table({"kernel": kernel, **columns}))
    columns.clear()
    # So that the exports of several nodes are on about the same clock.
    base_ns = round(about.captured_at.timestamp() * 1e6) * 1000 if about.captured_at else 0
    pids, tables = [process.pid or NONE for process in about.processes], {}
    if len(launches) and lost.leaves_timeline:
        copies = possible_copies(_placed(copies, about.processes), launches["start_ns"].to_numpy())
        kept, left_out = rows_where(origins, ~lost.launches), rows_where(origins, lost.launches)
        tables = host_facts(host, GpuEvents(kept, copies, copy_names, left_out, bool(problems)), pids, base_ns)
    start = pc.add(launches["start_ns"], base_ns)
    launches = launches.drop_columns("start_ns").append_column("start_ns", start)
    if about.captured_at:
        about.ended_at = moment_at(pc.max(pc.add(start, launches["duration_ns"])).as_py())
    notes = [
        f"Nsight Systems export with {counted(len(launches), 'kernel')} on {counted(len(about.processes), 'GPU')}",
        "it records no process groups or message sizes; the environment was skipped",
    ]
    tables |= launch_facts(launches, step_lengths(host, pids), has_timeline=lost.leaves_timeline)
    return Reading([Capture(about, tables)], problems + lost.problems, notes)


def _possible(launches: pa.Table) -> tuple[pa.Table, Lost]:
    """The launches with a name and a possible time."""
    is_lost = launches["kernel"].is_null().to_numpy().copy()
    problem = f"skipped {counted(int(is_lost.sum()), 'kernel')} whose name is not in the file"
    unnamed = Lost(is_lost, [problem] if is_lost.any() else [])
    named = unnamed.removed_from(launches)
    untimed = impossible_times(named)
    is_lost[~is_lost] = untimed.launches
    return untimed.removed_from(named), Lost(is_lost, unnamed.problems + untimed.problems, untimed.leaves_timeline)


def _placed(copies: Arrays, processes: list[Process]) -> Arrays:
    """A copy on a GPU with no kernels counts under its process's only GPU."""
    copies["process"] = np.full(len(copies["pid"]), NONE, np.int32)
    gpu_counts = Counter(process.pid for process in processes)
    for index, process in enumerate(processes):
        is_on_gpu = (copies["device"] == process.device) | (gpu_counts[process.pid] == 1)
        copies["process"][(copies["pid"] == (process.pid or NONE)) & is_on_gpu] = index
    return copies


def _kernel_columns(export: Database) -> tuple[dict[str, Integers], list[str]]:
    present = export.columns(_KERNELS)
    names = [name for name in ("demangledName", "shortName", "mangledName") if name in present]
    selected = {
        "start_ns": "start",
        "duration_ns": '"end" - start',
        "kernel": f"coalesce({', '.join([*names, '-1', '-1'])})",
        "pid": PID.format("globalPid") if "globalPid" in present else "-1",
        "device": "deviceId" if "deviceId" in present else "-1",
        "stream": "streamId" if "streamId" in present else "0",
        "key": key_of(present, "globalPid"),
    }
    values = ", ".join(f"coalesce(CAST({value} AS INTEGER), -1)" for value in selected.values())
    chunks: dict[str, list[Any]] = defaultdict(list)
    untimed = 0
    for batch in export.batches(_KERNELS, f"SELECT {values} FROM {_KERNELS}"):
        rows = np.array(batch, np.int64)
        is_timed = (rows[:, 0] > -(1 << 61)) & (rows[:, 0] < 1 << 62) & (rows[:, 1] >= 0) & (rows[:, 1] < 1 << 47)
        untimed += int((~is_timed).sum())
        for name, column in zip(selected, rows[is_timed].T, strict=True):
            chunks[name].append(column.astype(np.int64 if name.endswith(("_ns", "key")) else np.int32))
    problems = [f"skipped {counted(untimed, 'kernel')} with no valid start or end"] if untimed else []
    return {name: np.concatenate(chunks.pop(name)) for name in list(chunks)}, problems


def _kernel_names(export: Database, string_ids: Integers) -> pa.Array:
    used = np.unique(string_ids)
    names = dict(export.rows("StringIds", f"SELECT id, value FROM StringIds WHERE id IN ({','.join(map(str, used))})"))
    encoded = pa.array([_text(names.get(each)) for each in used.tolist()], pa.string()).dictionary_encode()
    return encoded.take(np.searchsorted(used, string_ids))


def _about(export: Database, pids: Integers, devices: Integers) -> tuple[About, np.ndarray]:
    """With the process of each launch."""
    keys = (pids.astype(np.int64) << 32) + devices + 1
    used, launch_counts = np.unique(keys, return_counts=True)
    pairs = [(key >> 32, (key & 0xFFFFFFFF) - 1) for key in used.tolist()]
    counts: dict[int, dict[int, int]] = defaultdict(dict)
    for (pid, device), launches in zip(pairs, launch_counts.tolist(), strict=True):
        counts[pid][device] = launches
    homes = {pid: home_devices(by_device) for pid, by_device in counts.items()}
    placed = [(pid, homes[pid][device]) for pid, device in pairs]
    indices = {pair: index for index, pair in enumerate(sorted(set(placed)))}
    about = About(node=_node(export), captured_at=_start(export), processes=_processes(export, list(indices)))
    return about, np.array([indices[pair] for pair in placed], np.int32)[np.searchsorted(used, keys)]


def _processes(export: Database, pairs: list[tuple[int, int]]) -> list[Process]:
    present = export.columns("TARGET_INFO_GPU")
    wanted = ", ".join(name if name in present else "NULL" for name in ("id", "name", "uuid", "busLocation"))
    gpus = {
        gpu_id: (_text(name), _text(uuid) if str(uuid).strip("0-") else None, pci_address(bus))
        for gpu_id, name, uuid, bus in export.rows("TARGET_INFO_GPU", f"SELECT {wanted} FROM TARGET_INFO_GPU")
    }
    # A process numbers only the GPUs that it may see, so a GPU is identified only where the export maps that number.
    gpu_ids = {
        (pid, device): gpu_id
        for table in ("TARGET_INFO_CUDA_GPU", "TARGET_INFO_CUDA_DEVICE")
        for pid, device, gpu_id in export.rows(table, f"SELECT pid, cudaId, gpuId FROM {table}")
    }
    names = {name for name, _, _ in gpus.values()}
    unmapped = next(iter(gpus.values())) if len(gpus) == 1 else (names.pop() if len(names) == 1 else None, None, None)
    ranks = _mpi_ranks(export, [pid for pid, _ in pairs])
    return [
        Process(
            ranks.get(pid),
            None,
            pid if pid > 0 else None,
            device if device >= 0 else None,
            *gpus.get(gpu_ids.get((pid, device)), unmapped),
        )
        for pid, device in pairs
    ]


def _mpi_ranks(export: Database, pids: list[int]) -> dict[int, int]:
    """By process id, from `--trace=mpi`. A process that drives several GPUs is several of our ranks, so has none."""
    query = f"SELECT {PID.format('globalTid')}, rank FROM MPI_RANKS WHERE rank BETWEEN 0 AND 1e9"
    return dict(export.rows("MPI_RANKS", query)) if len(set(pids)) == len(pids) else {}


def _node(export: Database) -> str | None:
    query = "SELECT value FROM TARGET_INFO_SYSTEM_ENV WHERE name = 'Hostname'"
    hosts = {host_name(host) for (host,) in export.rows("TARGET_INFO_SYSTEM_ENV", query)} - {None}
    return hosts.pop() if len(hosts) == 1 else None


def _start(export: Database) -> datetime | None:
    table = "TARGET_INFO_SESSION_START_TIME"
    return next((moment_at(epoch_ns) for (epoch_ns,) in export.rows(table, f"SELECT utcEpochNs FROM {table}")), None)


def _text(value: Any) -> str | None:
    return value if isinstance(value, str) and value else None


READER = Reader("nsys_sqlite", 6, "nsys", _recognises, _read)
