"""The benchmarks' inputs. Copies are hard links, so they cost no disk."""

import json
import os
import random
import shutil
import subprocess
import sys
from datetime import date, timedelta
from itertools import cycle
from pathlib import Path

from support.reports import put, summary
from support.shared import FIXTURES, SHARED
from support.simulator import Job
from support.simulator_traces import write_traces

FIRST_NIGHT = date(2026, 1, 1)
NODES_PER_JOB = 4
_RANKS_PER_SMALL_JOB, _SMALL_JOBS_PER_FAULT = 8, 50
_BY_PRODUCTS = {
    "config{}.yaml": "model:\n  layers: {}\n" + "  option: value\n" * 40,
    "slurm-{}.out": "loading shard {}\n" * 30,
    "metrics{}.json": '{{"loss": {}, "epoch": 3}}',
    "results{}.csv": "epoch,loss\n" + "{},0.25\n" * 20,
    "events.out.tfevents.{}": "\x18\0\0\0\0\0\0\0{}brain.Event:2",
}
_OWN_REPORTS = (
    "nsys_stats/nvtx_kern_sum_cut_cells.txt",
    "ncu/raw.csv",
    "vllm_layerwise/old_layout.txt",
    "inductor_ledger/three_ranks.json",
    "llm_lab/envelope.json",
)


def samples():
    """One report of each of five summary formats: real ones where there are any, else the simulated fixtures."""
    return sorted((SHARED / "samples").glob("*")) or [FIXTURES / name for name in _OWN_REPORTS]


def summaries(folder, count, night=0):
    """`count` reports of one date, in jobs of four nodes. Returns their folder."""
    originals = folder.parent / "originals"
    originals.mkdir(parents=True, exist_ok=True)
    copies = [originals / file.name for file in samples()]
    for file, copy in zip(samples(), copies, strict=True):
        if not copy.exists():
            shutil.copyfile(file, copy)
    day = folder / str(FIRST_NIGHT + timedelta(night))
    for number, original in zip(range(count), cycle(copies)):
        node = number // len(copies)
        link = day / f"job{node // NODES_PER_JOB}/node=gpu-{node}/{original.name}"
        link.parent.mkdir(parents=True, exist_ok=True)
        if not link.exists():
            os.link(original, link)
    return day


def small_reports(folder, count, night=0):
    """Simulated summaries of two kernels, in jobs of eight nodes. Every fiftieth job has a slow one."""
    day, noise = folder / str(FIRST_NIGHT + timedelta(night)), random.Random(night)
    for node in range(0 if day.exists() else count):
        job, rank = divmod(node, _RANKS_PER_SMALL_JOB)
        slowest = 140_000 if job % _SMALL_JOBS_PER_FAULT == 1 else 100_000
        gemm_ns = round((slowest if rank == 3 else 100_000) * noise.gauss(1, 0.002))
        put(
            day / f"team{job % 20}/train{job}x/node_{node}/rank{rank}.csv", summary(gemm_ns, 20_000 + slowest - gemm_ns)
        )
    return day


def planted_in(count):
    return len(range(1, count // _RANKS_PER_SMALL_JOB, _SMALL_JOBS_PER_FAULT))


def irrelevant_files(folder, count):
    """What jobs leave beside their reports."""
    for number, (name, text) in zip(range(count), cycle(_BY_PRODUCTS.items())):
        file = folder / f"team{number // 50 % 20}/other{number // 50}x" / name.format(number)
        if not file.exists():
            put(file, text.format(*[number] * 30))
    return folder


def one_run(folder, ranks):
    """Simulated traces of four steps, with one slow rank."""
    if not folder.exists():
        write_traces(Job(tp=8, dp=ranks // 8, layers=2, slow_kernels={ranks - 3: 1.3}), Path(f"{folder}.part"))
        Path(f"{folder}.part").rename(folder)
    return folder


def traces(folder, repeats):
    """A public four-rank RCCL trace, repeated end to end; 16 repeats are 0.84 GB. None if it is not at hand."""
    maker = SHARED / "checks/make_traces.py"
    if maker.exists() and not folder.exists():
        subprocess.run([sys.executable, maker, f"{folder}.part", str(repeats)], check=True)
        Path(f"{folder}.part").rename(folder)
    return folder if folder.exists() else None


def kernels_only(folder, launches):
    """One simulated trace at its worst for memory: no host events, and every tenth kernel a collective."""
    trace = folder / "rank0.json"
    if not trace.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / "part").open("w") as file:
            file.write('{"distributedInfo": {"rank": 0, "world_size": 2}, "traceEvents": [')
            file.writelines("," * bool(number) + json.dumps(_kernel_event(number)) for number in range(launches))
            file.write("]}")
        (folder / "part").rename(trace)
    return folder


def _kernel_event(number):
    name = f"void at::native::vectorized_elementwise_kernel<4, at::native::Op{number % 200}<float>, char*[2]>(int)"
    arguments = {"External id": number, "queued": 0, "device": 0, "context": 1, "stream": 7, "correlation": number}
    arguments |= {"registers per thread": 16, "shared memory": 0, "blocks per SM": 0.007576, "warps per SM": 0.030303}
    arguments |= {"grid": [1, 1, 1], "block": [128, 1, 1], "est. achieved occupancy %": 0}
    if number % 10 == 9:
        name = "ncclDevKernel_AllReduce_Sum_bf16_RING_LL(ncclDevKernelArgsStorage<4096ul>)"
        arguments |= {"Collective name": "allreduce", "In msg nelems": 1024, "Out msg nelems": 1024, "Group size": 2}
        arguments |= {"dtype": "BFloat16", "Process Group Name": "0", "Process Group Ranks": "[0, 1]"}
    times = {"ts": 1e9 + 30.001 * number, "dur": 5 + number * 7919 % 20_000 / 1000}
    return {"ph": "X", "cat": "kernel", "name": name, "pid": 0, "tid": 7, **times, "args": arguments}
