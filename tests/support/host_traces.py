"""Simulated PyTorch traces with a host side. Times are in microseconds."""

import json
from itertools import count

MAIN, BACKWARD = 10, 11
ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_bf16_RING_LL"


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

    def operator(self, name, at, kernel, start, end):
        self.host("cpu_op", name, at, at + 2)
        self.gpu(kernel, start, end, self.call(at))

    def text(self):
        return json.dumps({"deviceProperties": [{"id": 0, "name": self._gpu_name}], "traceEvents": self.events})
