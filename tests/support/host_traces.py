"""Simulated PyTorch traces with a host side. Times are in microseconds."""

import json
from itertools import count

MAIN, BACKWARD = 10, 11
ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_bf16_RING_LL"


def shapes(*inputs, dtype="c10::BFloat16"):
    """An operator's arguments as `record_shapes` writes them. A list is a tensor's shape, and None is left out."""
    return {
        "Input Dims": [value if isinstance(value, list) else [] for value in inputs],
        "Input type": [dtype if isinstance(value, list) else "Scalar" for value in inputs],
        "Concrete Inputs": ["" if value is None or isinstance(value, list) else str(value) for value in inputs],
    }


class Trace:
    def __init__(self, gpu_name="Simulated GPU"):
        self.events, self._gpu_name, self._ids = [], gpu_name, count(1)

    def host(self, category, name, start, end, thread=MAIN, **args):
        event = {"ph": "X", "cat": category, "name": name, "pid": MAIN, "tid": thread}
        self.events.append(event | {"ts": 1000 + start, "dur": end - start, "args": args})

    def step(self, number, start, end):
        self.host("user_annotation", f"ProfilerStep#{number}", start, end)

    def call(self, at, thread=MAIN):
        correlation = next(self._ids)
        self.host("cuda_runtime", "cudaLaunchKernel", at, at + 1, thread, correlation=correlation)
        return correlation

    def gpu(self, name, start, end, correlation, category="kernel"):
        args = {"device": 0, "stream": len(self.events), "correlation": correlation}
        event = {"ph": "X", "cat": category, "name": name, "pid": 0, "tid": 7}
        self.events.append(event | {"ts": 1000 + start, "dur": end - start, "args": args})

    def operator(self, name, at, kernel, start, end, **args):
        self.host("cpu_op", name, at, at + 2, **args)
        self.gpu(kernel, start, end, self.call(at))

    def text(self, **header):
        devices = [{"id": 0, "name": self._gpu_name}]
        return json.dumps({"deviceProperties": devices, **header, "traceEvents": self.events})
