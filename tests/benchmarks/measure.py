"""Times a whole command, and watches the CPU and memory of its processes."""

import os
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil


class Measured(NamedTuple):
    seconds: float
    cpu_seconds: float  # of all its processes
    own_cpu_seconds: float
    own_mb: float  # peak of the command's own process
    largest_mb: float  # peak of the largest of its processes
    output: str = ""


def cpu_seconds(process):
    return sum(process.cpu_times()[:2])


def measure(*command, env=None):
    peaks, cpu = {}, {}
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        job = psutil.Popen(list(map(str, command)), stdout=output, stderr=output, env=os.environ | (env or {}))
        while job.poll() is None:
            with suppress(psutil.Error, OSError, IndexError):
                for process in (job, *job.children(recursive=True)):
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    peaks[process.pid] = int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6
                    cpu[process.pid] = cpu_seconds(process)
            with suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
                job.wait(0.25)
        seconds = time.perf_counter() - start
        output.seek(0)
        printed = output.read()
    assert job.returncode == 0, printed
    return Measured(seconds, sum(cpu.values()), cpu[job.pid], peaks[job.pid], max(peaks.values()), printed)
