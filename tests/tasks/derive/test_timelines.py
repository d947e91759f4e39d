import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetprof.tasks.derive.launch_order import early_starts
from support.reading import read, rows
from support.simulator import Job
from support.simulator_verdicts import traces_of

RECEIVE = "ncclDevKernel_SendRecv"


def only_call(*launches):
    events = [
        {"ph": "X", "cat": "kernel", "name": name, "pid": 0, "tid": stream, "ts": start, "dur": end - start}
        for name, stream, start, end in launches
    ]
    (call,) = rows(read(json.dumps({"traceEvents": events})), "timeline_calls")
    return call["overlap_ns"] // 1000, call["stall_ns"] // 1000


def test_compute_that_resumes_just_before_a_call_ends_leaves_its_stall():
    assert only_call(("gemm", 7, 0, 300), (RECEIVE, 20, 100, 9000), ("gemm", 7, 8975, 9900)) == (225, 8675)


def test_a_gap_in_the_compute_beside_a_call_is_no_stall():
    assert only_call(("gemm", 7, 0, 300), (RECEIVE, 20, 100, 9000), ("gemm", 7, 6000, 9900)) == (3200, 0)


@pytest.mark.parametrize(("stream", "end", "expected"), [(20, 1005, (0, 1000)), (7, 1005, (998, 0))])
def test_only_a_kernel_that_outlasts_a_call_on_its_stream_was_waiting(stream, end, expected):
    assert only_call((RECEIVE, 20, 0, 1000), ("norm", stream, 2, end), ("gemm", stream, 1010, 1020)) == expected


@given(
    st.lists(
        st.tuples(st.integers(0, 1), st.integers(0, 1), st.integers(0, 50), st.integers(1, 20)),
        min_size=1,
        max_size=12,
        unique_by=lambda launch: launch[2],
    )
)
def test_an_early_start_is_the_time_until_all_earlier_kernels_of_the_stream_end(launches):
    expected = {}
    for row, (*lane, start, duration) in enumerate(launches):
        free = max((at + length for *other, at, length in launches if other == lane and at < start), default=0)
        if start < free <= start + duration:
            expected[row] = free - start
    assert dict(zip(*early_starts(*np.array(launches).T), strict=True)) == expected


@pytest.mark.parametrize("steps", [1, 2, 5])
@pytest.mark.parametrize("job", [Job(tp=2, layers=20), Job(pp=3, layers=1)])
def test_unmarked_steps_are_counted(job, steps):
    for trace in traces_of(Job(**vars(job) | {"steps": steps, "marks_steps": False})):
        assert [span["cycle_count"] for span in rows(read(trace), "timeline_spans")] == [steps]
