"""How fast, and in how much memory, simulated logs are read: `./dev run python THIS_FILE [MEBIBYTES]`."""

import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from fleetprof.tasks.options import MIB
from fleetprof.tasks.readers.content import Content
from fleetprof.tasks.readers.dispatch import read_report
from support.job_logs import bar_lines, megatron_lines, nccl_lines, traceback_lines

START = nccl_lines([f"gpu-{number:03}" for number in range(128)], 8)
CHATTER = "UserWarning: the data loader's worker 3 took 0.25 s to fetch shard 117 of the simulated corpus\n"
CALL = "gpu-001:4008:4008 [0] NCCL INFO AllReduce: opCount 1f sendbuff 0x7f00 recvbuff 0x7f00 count 4096 datatype 9\n"
CAUGHT = traceback_lines("ValueError: a simulated sample is damaged", first_frame="load")


def steps(piece, count):
    return megatron_lines([1800.5] * count, datetime(2026, 10, 3, tzinfo=UTC), first_step=piece * count)


LOGS = {
    "Warnings, and a step line in every 100": lambda piece: CHATTER * 9900 + steps(piece, 100),
    "NCCL's line for every call": lambda piece: CALL * 9900 + steps(piece, 10),
    "Warnings, and a caught exception in every 1,000": lambda piece: (CHATTER * 1000 + CAUGHT) * 10,
    "Nothing but a progress bar": lambda piece: bar_lines(
        range(1, 10_001), 10_000, 0.5, f"Epoch {piece}: ", ", loss=2.5"
    ),
    "Nothing but step lines": lambda piece: steps(piece, 5000),
    "Nothing but NCCL's start-up lines": lambda piece: START,
}


def read(path):
    size, started = path.stat().st_size, time.process_time()
    outcome = read_report(Content(lambda: path.open("rb"), size))
    rate = size / 1e6 / (time.process_time() - started)
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    print(f"{rate:.0f} MB/s | {peak:.0f} MB | {outcome.status} |")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--read"]:
        sys.exit(read(Path(sys.argv[2])))
    for name, piece in LOGS.items():
        with tempfile.NamedTemporaryFile("w") as file:
            size, count = file.write(START), 0
            while size < int(sys.argv[1] if sys.argv[1:] else 500) * MIB:
                size, count = size + file.write(piece(count)), count + 1
            file.flush()
            print(f"| {name} | ", end="", flush=True)
            subprocess.run([sys.executable, __file__, "--read", file.name], check=True)
