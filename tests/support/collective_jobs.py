"""One dataset of simulated jobs whose collectives go wrong in different ways."""

import functools
import json
import tempfile
from pathlib import Path

from .pipeline import ingest
from .reports import by_process, put
from .simulator import Job
from .simulator_traces import kineto_traces, write_traces

_BLOCKING = {"dp": 4, "style": "blocking", "layers": 1, "steps": 12}
JOBS = {
    "mixed_sizes": Job(tp=2, dp=2, style="blocking", layers=2, jitter=0, step_jitter=0, transfer_jitter=0.01),
    "slow_rank": Job(**_BLOCKING, slow_kernels={2: 1.4}),
    "noisy_network": Job(**_BLOCKING, transfer_jitter=0.8, slow_links={0: 3}),
    "one_pause": Job(**_BLOCKING, pauses={(1, 5): 20_000}),
    "slow_network": Job(**_BLOCKING, slow_links={0: 30}),
    "slow_network_and_rank": Job(**_BLOCKING, slow_links={0: 30}, slow_kernels={2: 2}),
    "hidden_transfers": Job(dp=4, layers=6, slow_links={0: 3}),
    "wrong_clocks": Job(tp=2, dp=2, layers=2, steps=8, slow_kernels={3: 1.4}, clock_offsets={1: 9e6, 3: -4e5}),
    "pipeline": Job(dp=2, pp=2, layers=1),
}
_scratch = tempfile.TemporaryDirectory(prefix="fleetprof-collectives-")


@functools.cache
def collective_jobs():
    """Built once, and not to be changed. Each run is named after its job."""
    folder = Path(_scratch.name).resolve()
    for name, job in JOBS.items():
        write_traces(job, folder / f"in/job={name}/run={name}")
    for rank, text in kineto_traces(JOBS["slow_network"]):
        trace = json.loads(text)
        trace["traceEvents"] = [e for e in trace["traceEvents"] if "gemm" not in e["name"] and "flash" not in e["name"]]
        put(folder / f"in/job=benchmark/run=benchmark/rank{rank}.pt.trace.json", json.dumps(trace))
    put(folder / "in/job=even_summary/x.csv", by_process([1000, 1000, 1000]))
    put(folder / "in/job=late_summary/x.csv", by_process([1000, 1000, 1500]))
    ingest(folder / "in", folder / "out")
    return folder / "out"
