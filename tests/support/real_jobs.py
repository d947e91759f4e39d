"""Windows of the real jobs in the shared folder, whose causes are known."""

import gzip
import re
from functools import cache

import msgspec

from .shared import SHARED

# Each job's folder and its faulty ranks.
JOBS = {
    "slow worker": ("verdicts/slow_worker_12_steps", {0}),
    "uneven batches": ("verdicts/uneven_batches_12_steps", set()),
    "uneven stages": ("verdicts/uneven_stages_12_steps", set()),
    "SGLang, late host": ("verdicts/sglang_decode_late_rank2", {2}),
    "shared GPU, slow kernels": ("captures/kineto_tp4_gpu_rank1", {1}),
    "shared GPU, late host": ("captures/kineto_tp2dp2_host_rank3", {3}),
    "shared GPU, healthy": ("captures/kineto_tp4_healthy", set()),
}
UNJUDGED = {"uneven batches": {0}}  # The source lacks one of its waits in each step, so it seems to have a late host.
_COLLECTIVE = re.compile("nccl|all_?reduce", re.IGNORECASE)


@cache
def _steps(job):
    """Each rank's trace, with its events step by step."""
    traces = []
    for path in sorted((SHARED / JOBS[job][0]).iterdir()):
        trace = msgspec.json.decode(gzip.decompress(path.read_bytes()))
        events = sorted((event for event in trace.pop("traceEvents") if "dur" in event), key=lambda event: event["ts"])
        marks = [e for e in events if e["cat"] == "user_annotation" and e["name"].startswith("ProfilerStep#")]
        kernels = [event for event in events if event["cat"] == "kernel"]
        # SGLang marks no steps. Each has two launches of this all-reduce, and opens with the first.
        opening = marks or [event for event in kernels if "one_shot_push" in event["name"]][::2]
        starts = [*(event["ts"] for event in opening), float("inf")]
        steps = [[e for e in marks + kernels if starts[n] <= e["ts"] < starts[n + 1]] for n in range(len(opening))]
        traces.append((trace, steps))
    return traces


def step_count(job):
    return min(len(steps) for _, steps in _steps(job))


def window(job, first, count, name=None, marks_steps=True):
    """The job's traces for `count` steps. With `name`, every collective has that name and no metadata."""

    def changed(event):
        if name and _COLLECTIVE.search(event["name"]):
            return event | {"name": name, "args": {key: event["args"][key] for key in ("device", "stream")}}
        return event

    def events(steps):
        return [
            changed(e) for step in steps[first : first + count] for e in step if marks_steps or e["cat"] == "kernel"
        ]

    return [msgspec.json.encode(trace | {"traceEvents": events(steps)}) for trace, steps in _steps(job)]
