"""What the readers spend on the largest and the worst simulated files: `./dev run python THIS_FILE [NAME...]`."""

import argparse
import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from isal import igzip

from fleetprof.tasks.options import MIB
from fleetprof.tasks.readers.content import Content
from fleetprof.tasks.readers.dispatch import read_report

KERNELS = [f"void simulated::tiled_kernel_{n}<float, 128>(const float *, float *, int)" for n in range(40)]
NSYS_TRACE = "Start (ns),Duration (ns),CorrId,GrdX,GrdY,GrdZ,BlkX,BlkY,BlkZ,Reg/Trd,Device,Ctx,Strm,Name\n"
ROCPROF = '"Agent_Id","Queue_Id","Thread_Id","Dispatch_Id","Kernel_Name","Start_Timestamp","End_Timestamp"'
NCU = '"ID","Process ID","Process Name","Host Name","Kernel Name","Context","Stream","Device",'
TRACE = '{"deviceProperties": [], "traceEvents": [' + '{"ph":"X","cat":"kernel","name":"k","ts":1,"dur":1},' * 9


def dispatch(n):
    return f'"Agent {n % 4}",1,7,{n},"{KERNELS[n % 40]}",{10**15 + 9000 * n},{10**15 + 9000 * n + 5000 + n % 997}'


def launch(n):
    return f'"{n}","4410","train","gpu-07","{KERNELS[n % 40]}","1","7","0",'


# The header, and the row of each number.
CSVS = {
    "nsys_trace": (
        NSYS_TRACE,
        lambda n: f'{10**9 + 9000 * n},{5000 + n % 997},{n},64,1,1,256,1,1,32,H100 ({n % 4}),1,7,"{KERNELS[n % 40]}"\n',
    ),
    "nsys_summary": (
        "Time (%),Total Time (ns),Instances,Avg (ns),Med (ns),Min (ns),Max (ns),StdDev (ns),Name\n",
        lambda n: f'0.1,{10**6 + 10 * n},10,{10**5 + n}.0,{10**5 + n}.0,9,{10**6 + n},{n}.5,"{KERNELS[n % 40]}"\n',
    ),
    "rocprof_trace": (ROCPROF + "\n", lambda n: dispatch(n) + "\n"),
    "rocprof_counters": (
        ROCPROF + ',"Counter_Name","Counter_Value"\n',
        lambda n: f'{dispatch(n // 8)},"C{n % 8}",{n}\n',
    ),
    "ncu_details": (
        NCU + '"Section Name","Metric Name","Metric Unit","Metric Value"\n',
        lambda n: (
            f'{launch(n // 40)}"Speed Of Light","{f"Metric {n % 40}" if n % 40 else "Duration"}","us","{n % 997}.5"\n'
        ),
    ),
    "ncu_raw": (
        NCU + ",".join(f'"sm__metric_{n}.sum"' for n in range(200)) + "\n",
        lambda n: launch(n) + ",".join([f'"{n % 997}.25"'] * 200) + "\n",
    ),
}
# The start, what repeats, and how many MiB of that.
BOMBS = {
    "endless_csv_line": (NSYS_TRACE, "7", 70_000),
    "endless_csv_rows": (NSYS_TRACE, CSVS["nsys_trace"][1](0), 20_000),
    "endless_event": (TRACE + '{"ph":"X","name":"', "x", 70_000),
    "endless_arguments": (TRACE + '{"ph":"X","args":[', '{"a":1},', 20_000),
    "endless_gap": (TRACE, " ", 70_000),
    "endless_host_events": (TRACE, '{"ph":"X","cat":"cpu_op","ts":1},', 20_000),
    "blank_nsys": (NSYS_TRACE, "\n", 40),
    "blank_rocprof": (ROCPROF, "\n", 40),
    "blank_ncu": ("==PROF== Connected\n", "\n", 40),
    "blank_benchmark": ("# nThread 1\n", "\n", 40),
    "blank_trace": (TRACE, "\n", 40),
    "short_lines": ("# nThread 1\n", "1 2\n", 400),
}


def write_csv(path, header, row, size):
    with path.open("w") as file:
        file.write(header)
        for first in itertools.count(0, 1000):
            file.write("".join(map(row, range(first, first + 1000))))
            if file.tell() > size:
                return


def write_bomb(path, start, repeated, mebibytes):
    member = igzip.compress((repeated * (8 * MIB // len(repeated))).encode(), 3)
    path.write_bytes(igzip.compress(start.encode()) + member * (mebibytes // 8))


def read(path):
    """In a process of its own, so that the peak is this file's."""
    start, size = time.process_time(), path.stat().st_size
    outcome = read_report(Content(lambda: path.open("rb"), size))
    seconds = time.process_time() - start
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    ratio = f"{peak / size:.2f}" if path.stem in CSVS else ""
    figures = f"{size / 1e6:.2f} MB | {seconds:.1f} s | {peak / 1e6:.0f} MB | {ratio}"
    print(f"| {path.stem} | {figures} | {outcome.status} | {outcome.message or ''} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join([*CSVS, *BOMBS]))
    parser.add_argument("--mebibytes", type=int, default=500, help="of each CSV")
    parser.add_argument("--read", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.read:
        sys.exit(read(options.read))
    print("| File | Size | CPU | Peak | A byte | Status | Message |\n|---|---|---|---|---|---|---|", flush=True)
    for name in options.names or [*CSVS, *BOMBS]:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, name)
            if name in CSVS:
                write_csv(path, *CSVS[name], options.mebibytes * MIB)
            else:
                write_bomb(path, *BOMBS[name])
            subprocess.run([sys.executable, __file__, "--read", path], check=True)
