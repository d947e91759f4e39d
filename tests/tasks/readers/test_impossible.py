"""Times that cannot be right are missing data, in every format that has a timeline."""

import json
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetprof.tasks.readers import impossible
from support.reading import read, rows

START = 5 * 10**12


def kineto(launches):
    events = [
        {"ph": "X", "cat": "kernel", "name": name, "pid": 0, "tid": stream, "ts": start / 1000, "dur": length / 1000}
        for name, stream, start, length in launches
    ]
    return json.dumps({"deviceProperties": [], "traceEvents": events})


def nsys_trace(launches):
    lines = (f"{start},{length},{stream},{name}\n" for name, stream, start, length in launches)
    return "Start (ns),Duration (ns),Strm,Name\n" + "".join(lines)


def rocprof(launches):
    lines = (f"2,1,{stream},{name},{start},{start + length}\n" for name, stream, start, length in launches)
    return "Agent_Id,Queue_Id,Stream_Id,Kernel_Name,Start_Timestamp,End_Timestamp\n" + "".join(lines)


def nsys_sqlite(launches):
    ids = {name: number for number, name in enumerate({name for name, *_ in launches})}
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as export:
        export.execute("CREATE TABLE StringIds (value, id)")
        export.execute("CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (shortName, streamId, start, end)")
        export.executemany("INSERT INTO StringIds VALUES (?, ?)", ids.items())
        kernels = [(ids[name], stream, start, start + length) for name, stream, start, length in launches]
        export.executemany("INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (?, ?, ?, ?)", kernels)
        return export.serialize()


every_format = pytest.mark.parametrize("written", [kineto, nsys_trace, rocprof, nsys_sqlite])


def steady(count=20):
    return [(("gemm", "norm")[n % 2], 7, START + 101_000 * n, 100_001) for n in range(count)]


def counted(report):
    outcome = read(report)
    times = rows(outcome, "kernel_times")
    return outcome.status, sum(row["launches"] for row in times), sum(row["total_ns"] for row in times)


@every_format
@given(st.dictionaries(st.integers(0, 15), st.sampled_from(["duration", "start", "both", "overlong"]), max_size=6))
def test_exactly_the_launches_with_lost_times_are_left_out(written, faults):
    launches = steady()
    for index, fault in faults.items():
        name, stream, start, length = launches[index]
        times = {"duration": (start, 0), "start": (0, length), "both": (0, 0), "overlong": (start, 10**9 + index)}
        launches[index] = (name, stream, *times[fault])
    kept = 20 - len(faults)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(impossible, "_CHUNK", 7)
        assert counted(written(launches)) == ("partial" if faults else "ok", kept, kept * 100_001)


@every_format
@pytest.mark.parametrize(
    "more",
    [
        [("all_reduce", 7, START + 10**7, 900_000), ("norm", 7, START + 10**7 + 2000, 900_000)],  # starts early
        [("gemm", 8, START, 10**9)],  # on a stream of its own
        [("gemm", 7, START + 10**7, 10**9), ("norm", 7, START + 10**7 + 10**9 - 100_000, 10_000)],  # by a little
        [("branch", 7, START + 505_000 * n - 1000, 300_000) for n in range(4)],  # beside the others, every time
    ],
)
def test_overlaps_that_gpus_do_make_are_kept(written, more):
    assert counted(written(steady() + more))[:2] == ("ok", 20 + len(more))


def test_whole_microseconds_round_only_short_kernels_to_zero():
    launches = [("fill", 7, 0, 0), ("fill", 7, 5000, 1000), ("gemm", 7, 10_000, 90_000)]
    assert counted(kineto(launches)) == ("ok", 3, 91_000)
    assert counted(kineto([*launches, ("gemm", 7, 200_000, 0)])) == ("partial", 3, 91_000)


@every_format
def test_a_trace_with_no_true_time_is_empty(written):
    outcome = read(written([(*launch[:3], 0) for launch in steady()]))
    assert (outcome.status, "20 kernels with a start or duration of zero" in outcome.message) == ("empty", True)


@every_format
@pytest.mark.parametrize(("lost", "spans"), [([5], 1), (range(12, 20), 1), ([3, 8, 13], 0)])
def test_many_gaps_leave_totals_and_no_timeline(written, lost, spans):
    outcome = read(written([(*launch[:3], 0) if n in lost else launch for n, launch in enumerate(steady())]))
    assert (outcome.status, len(rows(outcome, "timeline_spans"))) == ("partial", spans)
    assert ("no timeline" in outcome.message) == (not spans)


def test_a_collective_keeps_its_details_when_launches_before_it_are_left_out():
    trace = json.loads(kineto([("ncclDevKernel_Generic", *launch[1:]) for launch in steady(4)]))
    for number, event in enumerate(trace["traceEvents"]):
        event |= {"dur": number % 2 * (50.5 + number), "args": {"Collective name": "allreduce", "Seq": number}}
    calls = rows(read(json.dumps(trace)), "timeline_calls")
    assert [(call["sequence_number"], call["duration_ns"]) for call in calls] == [(1, 51_500), (3, 53_500)]


@pytest.mark.parametrize("header", ["Name,Calls,TotalDurationNs,MinNs", "Name,Instances,Total Time (ns),Min (ns)"])
def test_a_summary_shows_that_times_were_lost(header):
    outcome = read(f"{header}\ngemm,4,900,0\nnorm,2,0,0\nfill,1,50,50\n")
    assert (outcome.status, "zero duration" in outcome.message) == ("partial", True)
    assert {row["kernel"]: row["basis"] for row in rows(outcome, "kernel_times")} == {
        "gemm": "estimated",
        "fill": "exact",
    }
