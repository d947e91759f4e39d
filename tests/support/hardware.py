"""Prints simulated snapshots, kernel logs, sacct dumps and rocpd databases."""

import json
import sqlite3
from contextlib import closing

SACCT_HEADER = "JobID|JobIDRaw|Cluster|User|Account|State|Start|End|ElapsedRaw|NodeList|AllocTRES|JobName\n"
_ROCPD_TABLES = {
    "info_node": "hostname",
    "info_process": "pid, command, environment",
    "info_agent": "id, type_index, product_name, uuid, extdata",
    "info_kernel_symbol": "id, kernel_name, display_name",
    "kernel_dispatch": 'kernel_id, agent_id, queue_id, stream_id, start, "end"',
    "pmc_event": "value",
}


def snapshot(at, gpu_name="Simulated GPU", gpus=2, braked=()):
    """`nvidia-smi --query-gpu`, as CSV."""
    lines = [
        "timestamp, index, name, pci.bus_id, clocks_event_reasons.active, clocks.current.sm [MHz], "
        "clocks.max.sm [MHz], temperature.gpu, ecc.errors.uncorrected.volatile.total"
    ]
    for gpu in range(gpus):
        reasons, clock = (0x88, 1410) if gpu in braked else (0x4, 1935)
        figures = f"0x{reasons:016X}, {clock} MHz, 1980 MHz, {61 + gpu}, 0"
        lines.append(f"{at:%Y/%m/%d %H:%M:%S}.000, {gpu}, {gpu_name}, 00000000:1{gpu}:00.0, {figures}")
    return "\n".join(lines) + "\n"


def xid_line(prefix, xid, bus="17", text="pid=900, name=python, simulated"):
    return f"{prefix} NVRM: Xid (PCI:0000:{bus}:00): {xid}, {text}\n"


def allocation(job, state, start, end="Unknown", elapsed=0, nodes="gpu-01", gpus=4, raw=None, name="pretrain"):
    """A line under `SACCT_HEADER`."""
    resources = f"cpu=64,gres/gpu={gpus}" if gpus else ""
    return (
        f"{job}|{raw or job}|simulated|team-llm|research|{state}|{start}|{end}|{elapsed}|{nodes}|{resources}|{name}\n"
    )


def rocpd_process(launches, host="mi-01", pid=700, environment=None, counters=0):
    """The rows of one process's tables. A launch is its kernel, GPU, start and end."""
    kernels = list(dict.fromkeys(launch[0] for launch in launches))
    places = [json.dumps({"domain": 0, "location_id": (0x20 + gpu) << 8}) for gpu in range(2)]
    return {
        "info_node": [(host,)],
        "info_process": [(pid, "./train --token hunter2", json.dumps({"TOKEN": "hunter2", **(environment or {})}))],
        "info_agent": [(0, 0, "Simulated CPU", 0, "{}")]
        + [(gpu + 1, gpu, "Simulated AMD GPU", 1234, place) for gpu, place in enumerate(places)],
        "info_kernel_symbol": [(number, f"{kernel}.kd", kernel) for number, kernel in enumerate(kernels)],
        "kernel_dispatch": [(kernels.index(kernel), gpu + 1, 1, 0, *times) for kernel, gpu, *times in launches],
        "pmc_event": [(1.0,)] * counters,
    }


def rocpd(*processes, script=""):
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("PRAGMA page_size = 512")
        for number, process in enumerate(processes):
            for table, columns in _ROCPD_TABLES.items():
                name, marks = f"rocpd_{table}_{number:08x}", ",".join("?" * (columns.count(",") + 1))
                database.execute(f"CREATE TABLE {name} ({columns})")
                database.executemany(f"INSERT INTO {name} VALUES ({marks})", process[table])
        database.executescript(script)
        data = database.serialize()
    return data[:96] + bytes(4) + data[100:]  # without the library's version, so the same bytes everywhere
