"""Situations in which a threshold alone would mislead, and the reason that the verdict gives instead."""

import json

import pytest

from fleetprof.tasks.display import duration
from support.simulator import Job
from support.simulator_verdicts import judge, named, traces_of

SITUATIONS = {
    "one pause": (Job(tp=4, pauses={(2, 1): 40_000}), False, "one pause"),
    "ranks take turns": (
        Job(tp=4, steps=6, pauses={(2, 1): 12_000, (2, 4): 13_000, (0, 2): 8000}),
        False,
        "moves from",
    ),
    "two unlike pauses": (Job(tp=4, steps=3, pauses={(2, 1): 4000, (2, 2): 3000}), None, "vary too much"),
    "late in the second of two steps": (Job(tp=4, steps=2, pauses={(2, 1): 3000}), None, "after the first"),
    "noise hides a fault": (
        Job(dp=4, style="blocking", steps=2, slow_kernels={2: 1.25}, step_jitter=0.15),
        None,
        "hide a fault",
    ),
    "waits in another group": (
        Job(tp=2, dp=2, layers=12, slow_kernels={3: 1.5}, missing=frozenset({3})),
        False,
        "itself held up",
    ),
}


@pytest.mark.parametrize(("job", "is_straggler", "reason"), SITUATIONS.values(), ids=SITUATIONS)
def test_rank_2_gets_its_reason(job, is_straggler, reason):
    row = judge(traces_of(job))["rank_skew"].to_pylist()[2]
    assert row["is_straggler"] is is_straggler
    assert reason in row["evidence"]


def test_a_wait_that_the_trace_lacks_is_no_late_host():
    traces = [json.loads(trace) for trace in traces_of(Job(dp=4, style="fsdp", late_host={1: 9000}))]
    traces[2]["traceEvents"] = [event for event in traces[2]["traceEvents"] if "AllGather" not in event["name"]]
    tables = judge([json.dumps(trace) for trace in traces])
    assert named(tables) == {1: "late_host"}
    assert "lacks collectives" in tables["rank_skew"]["evidence"][2].as_py()


def test_a_rank_whose_peer_recorded_no_collective_of_its_kind_gets_no_verdict():
    first, second = traces_of(Job(tp=2))
    tables = judge([first, second.replace(b"AllReduce", b"AllGather").replace(b'"allreduce"', b'"_allgather_base"')])
    assert tables["rank_skew"]["is_straggler"].to_pylist() == [None, None]


@pytest.mark.parametrize("from_summaries", [False, True])
def test_the_evidence_states_the_wait_of_its_row(from_summaries):
    """The captures differ in length, so the work that is compared is not all that each rank recorded."""
    job = Job(dp=4, style="fsdp", steps=6, slow_kernels={3: 1.4}, late_starts={0: 0.2}, early_ends={1: 0.4})
    for row in judge(traces_of(job), from_summaries=from_summaries)["rank_skew"].to_pylist():
        assert f"it waited {duration(row['wait_ns'])} in collectives" in row["evidence"]
