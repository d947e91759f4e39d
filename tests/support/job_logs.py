"""Prints simulated logs, flight recorder dumps and NCCL Inspector samples, and says how a job ended."""

import json
import pickle
from datetime import timedelta

from fleetprof.tasks.derive.job_outcomes import Event, ending_of
from fleetprof.tasks.log_patterns import LogPatterns
from fleetprof.tasks.readers.content import Content
from fleetprof.tasks.readers.dispatch import read_report

from .reading import rows


def outcome_of(*logs, patterns=None):
    """How the job with these logs ended, without a dataset."""
    events, nodes, stepping_logs = [], {}, set()
    for report_id, log in enumerate(logs):
        outcome = read_report(Content.of(log.encode()), log_patterns=patterns or LogPatterns())
        nodes |= {process.rank: process.node for process in outcome.captures[0].about.processes}
        if rows(outcome, "log_progress")[0]["last_step"]:
            stepping_logs.add(report_id)
        for row in rows(outcome, "log_events"):
            row |= {"rank": row["global_rank"], "node": row["hosts"] or nodes.get(row["global_rank"])}
            events.append(Event("run", report_id, *(row[name] for name in Event._fields[2:])))
    return ending_of(events, list(nodes.items()), stepping_logs)


def nccl_lines(hosts, per_host=1, network="IB", first_pid=4000):
    """What NCCL prints at the start of a job with `per_host` ranks on each host."""
    size, lines = len(hosts) * per_host, []
    for rank in range(size):
        device = rank % per_host
        writer = f"{hosts[rank // per_host]}:{first_pid + rank}:{first_pid + rank + 90} [{device}] NCCL INFO"
        place = f"rank {rank} nranks {size} cudaDev {device} nvmlDev {device} busId {0x18000 + device * 0x12000:x}"
        is_last = device == per_host - 1 and len(hosts) > 1
        way = f"[send] via NET/{network}/0{'/GDRDMA' * (network != 'Socket')}" if is_last else "via P2P/CUMEM"
        lines += [
            f"{writer} Using network {network}",
            f"{writer} ncclCommInitRank comm 0x5d{rank:04x} {place} commId 0x9e37 - Init START",
            f"{writer} Channel 00/0 : {rank}[{device}] -> {(rank + 1) % size}[0] {way}",
            f"{writer} ncclCommInitRank comm 0x5d{rank:04x} {place} commId 0x9e37 - Init COMPLETE",
        ]
    return "\n".join(lines) + "\n"


def grid_lines(host, stage):
    """One host of two, with a tensor group of four on each, pipeline groups across them, and no group of all."""
    lines = []
    for device in range(4):
        writer = f"{host}:{700 + device}:900 [{device}] NCCL INFO"
        lines.append(f"{writer} Channel 00/0 : {stage}[{device}] -> {1 - stage}[{device}] [send] via NET/Socket/0")
        for rank, size, host_count in ((device, 4, 1), (stage, 2, 2)):
            lines += [
                f"{writer} comm 0x5d rank {rank} nRanks {size} nNodes {host_count} localRanks {size // host_count} x",
                f"{writer} comm 0x5d rank {rank} nranks {size} cudaDev {device} busId {device + 1}000 - Init COMPLETE",
            ]
    return "\n".join(lines) + "\n"


def timeout_line(rank, in_group=0, number=812):
    return (
        f"[rank{rank}]:[E1003 02:20:00.1 ProcessGroupNCCL.cpp:616] [Rank {in_group}] Watchdog caught collective "
        f"operation timeout: WorkNCCL(SeqNum={number}, OpType=ALLREDUCE, NumelIn=64, NumelOut=64, Timeout(ms)=600000) "
        "ran for 600020 milliseconds before timing out.\n"
    )


def megatron_lines(milliseconds, start=None, first_step=1):
    lines = []
    for step, time in enumerate(milliseconds, first_step):
        start = start and start + timedelta(milliseconds=time)
        stamp = f" [{start:%Y-%m-%d %H:%M:%S}]" if start else ""
        lines.append(
            f"{stamp} iteration {step:8}/{9000:8} | consumed samples: {32 * step:12} | elapsed time per iteration "
            f"(ms): {time:.1f} | global batch size: {32:5} | lm loss: 7.500000E+00 |\n"
        )
    return "".join(lines)


def traceback_lines(error, rank=None, first_frame="<module>"):
    """An exception that nothing caught, unless its first frame is a function's."""
    lines = [
        "Traceback (most recent call last):",
        f'  File "/jobs/train.py", line 90, in {first_frame}',
        "    main()",
        '  File "/jobs/train.py", line 41, in main',
        "    model(batch).backward()",
        error,
    ]
    return "".join(f"{'' if rank is None else f'[rank{rank}]: '}{line}\n" for line in lines)


def torchrun_lines(rank, host, exit_code=1):
    """How torchrun reports a rank that has died."""
    return (
        f"E1003 02:20:01.5 77 torch/distributed/elastic/multiprocessing/api.py:869] failed (exitcode: {exit_code}) "
        "local_rank: 0 (pid: 4000) of binary: python\n"
        + traceback_lines("torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ")
        + f"Root Cause (first observed failure):\n[0]:\n  host      : {host}\n  rank      : {rank} (local_rank: 0)\n"
        f"  exitcode  : {exit_code} (pid: 4000)\n"
    )


def slurm_line(reason="", what="JOB 4812345", at="2026-10-03T02:30:00"):
    return f"slurmstepd: error: *** {what} ON gpu-01 CANCELLED AT {at}{f' DUE TO {reason}' if reason else ''} ***\n"


def bar_lines(steps, total, seconds, label="", postfix=""):
    """The states of a tqdm bar at these steps."""

    def clock(time):
        return f"{int(time) // 60:02}:{int(time) % 60:02}"

    pace = f"{seconds:5.2f}s/it" if seconds > 1 else f"{1 / seconds:5.2f}it/s"
    return "".join(
        f"\r{label}{100 * step // total:3}%|██   | {step}/{total} "
        f"[{clock(step * seconds)}<{clock((total - step) * seconds)}, {pace}{postfix}]"
        for step in steps
    )


def call(group, number, is_pending=False, operation="all_reduce", at=None, size=64, start=1_790_992_800):
    """An entry of a dump. `at` is in seconds after the job's start."""
    return {
        "pg_id": 0,
        "process_group": (group, "simulated"),
        "collective_seq_id": number,
        "profiling_name": f"nccl:{operation}",
        "time_created_ns": start * 10**9 + round((number if at is None else at) * 1e9),
        "input_sizes": [[size]],
        "input_dtypes": ["BFloat16"],
        "state": "scheduled",
        "retired": not is_pending,
        "is_p2p": operation.startswith(("send", "recv")),
    }


def dump(groups, entries, as_json=False):
    """`groups` has the members of each, by its name."""
    config = {name: {"name": name, "desc": "simulated", "ranks": str(list(ranks))} for name, ranks in groups.items()}
    content = {"version": "2.9", "pg_config": config, "pg_status": {}, "entries": entries}
    return json.dumps(content, indent=1).encode() if as_json else pickle.dumps(content, protocol=2)


def inspector_lines(host, pid, calls, start=1_790_992_800, apart_us=10_000):
    """A call is a communicator, the rank in it, its size, a number and microseconds. Numbers come `apart_us` apart."""
    lines = []
    for communicator, rank, size, number, microseconds in calls:
        metadata = {"inspector_output_format_version": "v4.0", "hostname": host, "pid": pid}
        performance = {"coll": "AllReduce", "coll_sn": number, "coll_msg_size_bytes": 1 << 20}
        line = {
            "header": {"id": communicator, "rank": rank, "n_ranks": size},
            "metadata": metadata | {"dump_timestamp_us": start * 10**6 + number * apart_us},
            "coll_perf": performance | {"coll_exec_time_us": microseconds, "coll_timing_source": "kernel_gpu"},
        }
        lines.append(json.dumps(line, separators=(",", ":")) + "\n")
    return "".join(lines)
