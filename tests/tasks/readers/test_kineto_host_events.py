"""What a trace's host events add to its kernels: graph replays, inference engines' steps and collectives' names."""

import pytest

from support.host_traces import Trace
from support.reading import read, rows


def replaying(kernel_counts):
    """A step for each count: a graph replay with that many recorded kernels, then one plain kernel."""
    trace = Trace()
    for number, kernel_count in enumerate(kernel_counts):
        start = 100 * number
        trace.step(number, start, start + 99)
        trace.host("cuda_runtime", "cudaGraphLaunch", start + 1, start + 3, correlation=900 + number)
        for index in range(kernel_count):
            trace.gpu("gemm", start + 10 + 10 * index, start + 19 + 10 * index, 900 + number)
        trace.gpu("argmax", start + 90, start + 95, trace.call(start + 5))
    return read(trace.text())


@pytest.mark.parametrize(("kernel_counts", "is_whole"), [([6, 5, 6], True), ([0, 0, 0], False), ([6, 1, 6], False)])
def test_missing_graph_kernels_are_not_idle_time(kernel_counts, is_whole):
    outcome = replaying(kernel_counts)
    assert outcome.status == ("ok" if is_whole else "partial")
    assert [row["idle_ns"] is not None for row in rows(outcome, "step_times")] == [is_whole] * 3


@pytest.mark.parametrize(
    "mark", ["step[DECODE bs=4]", "execute_context_0(0)_generation_4(4)", "execute_new_0_cached_4"]
)
def test_an_inference_engines_marks_are_steps(mark):
    trace = Trace()
    for start in (0, 100, 200):
        trace.host("user_annotation", mark, start, start + 10)
        trace.gpu("gemm", start + 5, start + 95, trace.call(start + 1))
    found = rows(read(trace.text()), "step_times")
    assert [(row["step"], row["compute_ns"]) for row in found] == [(step, 90_000) for step in range(3)]


@pytest.mark.parametrize(
    ("annotation", "collective"), [("nccl:all_to_all", "all_to_all"), ("nccl:send 0->1", "send_recv")]
)
def test_the_hosts_annotation_names_a_send_recv_kernels_collective(annotation, collective):
    trace = Trace()
    trace.host("user_annotation", annotation, 0, 10)
    trace.gpu("ncclKernel_SendRecv_RING_SIMPLE_Sum_int8_t", 20, 50, trace.call(2))
    assert [row["collective"] for row in rows(read(trace.text()), "kernel_times")] == [collective]
