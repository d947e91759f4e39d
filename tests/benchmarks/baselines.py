"""What ingestion is measured against: `baselines.py decode|hta FOLDER`, or `reader FILE`."""

import gc
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median

import msgspec


class Event(msgspec.Struct, gc=False):
    cat: str = ""
    dur: float = 0


class Trace(msgspec.Struct):
    traceEvents: list[Event]


def decode(file):
    """The number of kernels, from nothing more than decoding the trace."""
    events = msgspec.json.decode(file.read_bytes(), type=Trace).traceEvents
    return len([event for event in events if event.cat == "kernel"])


def reader(file):
    """The file's format, and the CPU seconds that it takes to tell and read it."""
    from fleetprof.tasks.readers.content import Content
    from fleetprof.tasks.readers.dispatch import read_report

    gc.freeze()
    data, times = file.read_bytes(), []
    for _ in range(41):
        start = time.process_time()
        outcome = read_report(Content.of(data))
        times.append(time.process_time() - start)
    assert outcome.captures
    return outcome.reader.format, median(times)


def hta(folder):
    from hta.trace_analysis import TraceAnalysis

    analysis = TraceAnalysis(trace_dir=str(folder))
    analysis.get_temporal_breakdown(visualize=False)
    analysis.get_gpu_kernel_breakdown(visualize=False)
    return len(analysis.get_comm_comp_overlap(visualize=False))


if __name__ == "__main__":
    work, path = sys.argv[1], Path(sys.argv[2])
    if work == "hta":
        print(hta(path))
    elif work == "reader":
        print(*reader(path))
    else:
        with ProcessPoolExecutor(2) as pool:
            print(sum(pool.map(decode, path.rglob("*.json"))))
