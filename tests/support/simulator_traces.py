"""Writes a simulated job as its profilers would: `write_traces(Job(tp=2, dp=2, slow_kernels={3: 1.4}), folder)`."""

import sqlite3
from contextlib import closing

import msgspec

from .simulator import simulate

BASE_NS = 1_790_000_000 * 10**9
GPU_NAME = "Simulated GPU"
_NCCL_NAMES = {
    "allreduce": "AllReduce_Sum_bf16_RING_LL",
    "_allgather_base": "AllGather_RING_LL",
    "_reduce_scatter_base": "ReduceScatter_Sum_bf16_RING_LL",
    "broadcast": "Broadcast_RING_LL",
}
_IN_HOUSE_NAMES = {
    "allreduce": "acme::total_kernel",
    "_allgather_base": "acme::collect_kernel",
    "_reduce_scatter_base": "acme::shard_kernel",
    "all_to_all": "acme::shuffle_kernel",
}


def write_traces(job, folder, base_ns=BASE_NS):
    """One PyTorch trace for each captured rank, as `folder/node_N/rankR.pt.trace.json`. Returns the paths."""
    paths = []
    for rank, trace in kineto_traces(job, base_ns):
        paths.append(folder / f"node_{rank // job.gpus_per_node}" / f"rank{rank}.pt.trace.json")
        paths[-1].parent.mkdir(parents=True, exist_ok=True)
        paths[-1].write_bytes(trace)
    return paths


def kineto_traces(job, base_ns=BASE_NS):
    """Each captured rank, with its trace."""
    for rank, kernels, steps in _captured(job):
        device = rank % job.gpus_per_node
        marks = [
            _event("user_annotation", f"ProfilerStep#{number}", 4000 + rank, 4000 + rank, start, end, {})
            for number, (start, end) in enumerate(steps)
        ]
        launches = [
            _event(
                "kernel",
                kernel_name(each, job.names),
                device,
                each.stream,
                each.start,
                each.end,
                _arguments(job, each, device),
            )
            for each in kernels
        ]
        trace = {
            "schemaVersion": 1,
            "deviceProperties": [{"id": device, "name": GPU_NAME}],
            "distributedInfo": {"backend": "nccl", "rank": rank, "world_size": job.world_size},
            "traceEvents": marks + launches,
            "baseTimeNanoseconds": base_ns,
        }
        yield rank, msgspec.json.encode(trace).replace(b'},{"ph"', b'},\n{"ph"') + b"\n"


def nsys_export(job, host="sim-a"):
    """One Nsight Systems SQLite export of all captured ranks. It records no groups."""
    with closing(sqlite3.connect(":memory:")) as export:
        export.executescript("""
            PRAGMA page_size = 1024;
            CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value TEXT);
            CREATE TABLE TARGET_INFO_SYSTEM_ENV (name TEXT, value TEXT);
            CREATE TABLE TARGET_INFO_SESSION_START_TIME (utcEpochNs INTEGER);
            CREATE TABLE TARGET_INFO_GPU (id INTEGER, name TEXT, uuid TEXT);
            CREATE TABLE TARGET_INFO_CUDA_DEVICE (gpuId INTEGER, cudaId INTEGER, pid INTEGER);
            CREATE TABLE NVTX_EVENTS (start INTEGER, "end" INTEGER, text TEXT, textId INTEGER, globalTid INTEGER);
            CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (
                start INTEGER, "end" INTEGER, deviceId INTEGER, streamId INTEGER, globalPid INTEGER,
                demangledName INTEGER);
        """)
        export.execute("INSERT INTO TARGET_INFO_SYSTEM_ENV VALUES ('Hostname', ?)", (host,))
        export.execute("INSERT INTO TARGET_INFO_SESSION_START_TIME VALUES (?)", (BASE_NS,))
        names = {}
        for rank, kernels, steps in _captured(job):
            global_pid = (1 << 48) + ((4000 + rank) << 24)
            export.execute("INSERT INTO TARGET_INFO_GPU VALUES (?, ?, ?)", (rank, GPU_NAME, f"51a0-{rank:04}"))
            export.execute("INSERT INTO TARGET_INFO_CUDA_DEVICE VALUES (?, 0, ?)", (rank, 4000 + rank))
            ranges = [(round(start * 1000), round(end * 1000), global_pid + 1) for start, end in steps]
            export.executemany("INSERT INTO NVTX_EVENTS VALUES (?, ?, 'train_step', NULL, ?)", ranges)
            for each in kernels:
                name = names.setdefault(kernel_name(each, job.names), len(names))
                row = (round(each.start * 1000), round(each.end * 1000), each.stream + rank, global_pid, name)
                export.execute("INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (?, ?, 0, ?, ?, ?)", row)
        export.executemany("INSERT INTO StringIds (value, id) VALUES (?, ?)", names.items())
        export.commit()
        return export.serialize()


def kernel_name(kernel, names="nccl"):
    if not kernel.call:
        return kernel.name
    if names == "unknown" and kernel.name in _IN_HOUSE_NAMES:
        return _IN_HOUSE_NAMES[kernel.name]
    return f"ncclDevKernel_{'Generic' if names == 'generic' else _NCCL_NAMES.get(kernel.name, 'SendRecv')}(ncclWork*)"


def _captured(job):
    """What each rank's profiler saw, on that rank's clock."""
    ranks = simulate(job)
    length = max(rank.steps[-1][1] for rank in ranks)
    for rank in ranks:
        if rank.rank in job.missing:
            continue
        first, last = length * job.late_starts.get(rank.rank, 0), length * (1 - job.early_ends.get(rank.rank, 0))
        ahead = 1e6 + job.clock_offsets.get(rank.rank, 0)
        kernels = [
            kernel._replace(start=round(kernel.start, 3) + ahead, end=round(kernel.end, 3) + ahead)
            for kernel in rank.kernels
            if first <= kernel.start and kernel.end <= last
        ]
        steps = [(start + ahead, end + ahead) for start, end in rank.steps if first <= start and end <= last]
        yield rank.rank, kernels, steps if job.marks_steps else []


def _event(category, name, pid, tid, start, end, arguments):
    times = {"ts": round(start, 3), "dur": round(end - start, 3)}
    return {"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid, **times, "args": arguments}


def _arguments(job, kernel, device):
    arguments, call = {"device": device, "stream": kernel.stream}, kernel.call
    is_in_house = job.names == "unknown" and kernel.name in _IN_HOUSE_NAMES
    is_batched = not job.records_sends and kernel.name in ("send", "recv")
    if call and job.metadata != "none" and not is_in_house and not is_batched:
        members = call.group.ranks
        arguments |= {
            "Collective name": call.operation,
            "In msg nelems": call.size_bytes // 2,
            "Out msg nelems": call.size_bytes // 2,
            "dtype": "BFloat16",
            "Group size": len(members),
            "Process Group Name": call.group.name,
            "Process Group Ranks": str([*members]) if len(members) <= 30 else f"[{members[0]}, ..., {members[-1]}]",
        }
        if job.metadata == "sequence":
            arguments["Seq"] = call.number
    return arguments
