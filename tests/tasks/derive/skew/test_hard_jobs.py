"""Jobs that are noisy, short, oddly named or oddly laid out."""

import json
from dataclasses import replace

import pytest
from benchmarks.verdicts import drawn_job

from fleetprof.schemas.timelines import TIMELINE_SPANS
from fleetprof.tasks.derive.collectives import allreduce_variance, collective_stats
from support.simulator import Job, job_us
from support.simulator_verdicts import gathered, judge, named, rolled_up, traces_of


def column(tables, name):
    return tables["rank_skew"][name].to_pylist()


def edited(job, change):
    """The job's traces, after `change(rank, trace)`."""
    traces = [json.loads(trace) for trace in traces_of(job)]
    for rank, trace in enumerate(traces):
        change(rank, trace)
    return [json.dumps(trace) for trace in traces]


def kernels(trace, name=""):
    return [event for event in trace["traceEvents"] if event["cat"] == "kernel" and name in event["name"]]


@pytest.mark.parametrize(
    "job",
    [
        Job(tp=2, step_jitter=0.15),
        Job(dp=4, style="blocking", step_jitter=0.15, marks_steps=False),
        Job(tp=4, dp=2, layers=2, batch_jitter=0.15),
        Job(pp=2, dp=2, layers=1, batch_jitter=0.15),
    ],
    ids=["two ranks", "no step marks", "tensor ranks share a batch", "stages share a batch"],
)
def test_uneven_steps_accuse_nobody(job):
    facts = gathered({str(seed): traces_of(replace(job, seed=seed, steps=1 + seed % 4)) for seed in range(12)})
    tables = rolled_up(*facts)
    assert sum(share >= 0.1 for share in column(tables, "late_share")) > 2
    assert not named(tables)
    assert not named(rolled_up(*facts, from_summaries=True))


def test_a_late_host_stands_clear_of_uneven_batches():
    assert named(judge(traces_of(Job(dp=4, batch_jitter=0.15, late_host={2: 9000})))) == {2: "late_host"}


def test_slow_kernels_stand_clear_of_many_pauses():
    pauses = dict.fromkeys(((0, 1), (1, 3), (3, 0), (3, 4)), 9000)
    assert named(judge(traces_of(Job(tp=4, steps=6, slow_kernels={2: 1.4}, pauses=pauses)))) == {2: "slow_kernels"}


def test_two_pauses_running_are_no_fault():
    assert not named(judge(traces_of(Job(tp=8, steps=3, pauses={(3, 1): 16_000, (3, 2): 9000}))))


def test_two_pauses_among_many_are_no_fault():
    pauses = dict.fromkeys(((0, 0), (0, 1), (1, 0), (2, 1), (5, 1), (6, 0)), 9000)
    assert column(judge(traces_of(Job(tp=8, steps=2, pauses=pauses))), "is_straggler")[0] is None


def test_unlike_pauses_in_most_steps_are_no_fault():
    pauses = {(1, 0): 15_700, (3, 1): 16_600, (3, 2): 10_300, (3, 3): 7100, (3, 4): 12_700}
    assert column(judge(traces_of(Job(tp=4, steps=6, pauses=pauses))), "is_straggler")[3] is None


@pytest.mark.parametrize(
    "job",
    [
        Job(tp=2, steps=2, late_host={0: 23_000}, pauses={(1, 1): 6000}),
        Job(tp=4, steps=3, late_host={2: 22_000}, pauses={(2, 1): 11_000, (0, 2): 7000}),
        Job(tp=4, dp=4, style="blocking", steps=2, late_host={13: 5400}, slow_links={5: 1.8}, metadata="none"),
        Job(dp=2, steps=2, seed=1782, slow_kernels={1: 1.34}, jitter=0.02, step_jitter=0.02),
        Job(
            tp=2,
            seed=1818,
            slow_kernels={0: 1.78},
            jitter=0.06,
            step_jitter=0.03,
            late_starts={1: 0.09},
            early_ends={1: 0.03},
        ),
        Job(dp=2, steps=3, slow_kernels={0: 1.79}, jitter=0.09, early_ends={1: 0.15}),
        Job(dp=8, style="blocking", steps=3, slow_kernels={7: 1.35}, late_starts={1: 0.08}),
        Job(dp=16, steps=3, layers=2, slow_kernels=dict.fromkeys(range(8, 16), 1.32), late_starts={12: 0.19}),
        Job(tp=2, dp=8, is_one_job=False, steps=6, layers=2, late_host={5: 3500}, early_ends={4: 0.3}),
    ],
    ids=[
        "its only peer pauses",
        "it pauses too",
        "a slow link blurs the first step",
        "two ranks and two steps",
        "the shared window begins in mid-step",
        "two ranks share only part of the first of two steps",
        "a peer lacks half of the first step",
        "one capture of a slow node is short",
        "its replica's other capture is short",
    ],
)
def test_a_fault_is_named_although(job):
    assert named(judge(traces_of(job))).keys() == job.stragglers


TWO_BY_TWO = Job(tp=2, dp=2, layers=10)
MISLEADING_TOTALS = {
    "cut in mid-step": replace(
        TWO_BY_TWO, seed=70610, steps=2, jitter=0.09, late_host={1: 10_900}, early_ends={2: 0.73}, metadata="none"
    ),
    "waits for its slow tensor peer": replace(
        TWO_BY_TWO, seed=70745, steps=5, jitter=0.05, step_jitter=0.03, slow_kernels={1: 1.05}
    ),
    "part of a step": drawn_job(600_320)[1],
    "a pause in many buckets": drawn_job(700_661)[1],
    "peer of a late rank": drawn_job(700_430)[1],
    "uneven replicas": drawn_job(500_606)[1],
    "late only in its sends": drawn_job(4_000_335)[1],
    "slightly slower": drawn_job(400_118)[1],
}


@pytest.mark.parametrize("job", MISLEADING_TOTALS.values(), ids=MISLEADING_TOTALS)
def test_totals_name_no_innocent_rank(job):
    assert named(judge(traces_of(job), from_summaries=True)).keys() <= job.stragglers


def test_one_long_step_does_not_count_as_two():
    job = Job(tp=2, dp=2, layers=10, seed=1274, slow_kernels={0: 2.35}, step_jitter=0.13, batch_jitter=0.17)
    assert named(judge(traces_of(job))) == {0: "slow_kernels"}


@pytest.mark.parametrize("job", [Job(dp=4, style="fsdp"), Job(pp=3, dp=3, layers=1), Job(tp=4, marks_steps=False)])
def test_two_steps_are_enough(job):
    assert named(judge(traces_of(replace(job, steps=2, slow_kernels={1: 1.6})))) == {1: "slow_kernels"}
    assert named(judge(traces_of(replace(job, steps=2, late_host={1: 30_000})))) == {1: "late_host"}


def test_a_few_heavy_launches_name_nobody_in_a_short_capture():
    job = Job(dp=4, style="blocking", steps=2, slow_kernels={1: 1.5})

    def quicken_first_layer(rank, trace):
        for kernel in kernels(trace)[:7] + kernels(trace, "grad")[:3] + kernels(trace, "bwd")[:1] if rank == 1 else ():
            kernel["dur"] /= 1.5

    assert named(judge(traces_of(job))) == {1: "slow_kernels"}
    for from_summaries in (False, True):
        tables = judge(edited(job, quicken_first_layer), from_summaries=from_summaries)
        assert column(tables, "is_straggler") == [False, None, False, False]


def test_one_step_does_not_clear_a_late_host():
    assert column(judge(traces_of(Job(tp=4, steps=1, late_host={1: 9000}))), "is_straggler") == [
        False,
        None,
        False,
        False,
    ]


def test_kernels_that_start_inside_a_collective_are_waiting():
    job = Job(tp=4, late_host={2: 9000})
    plain, early = (judge(traces_of(replace(job, starts_early=each))) for each in (False, True))
    assert named(early) == {2: "late_host"}
    for name in ("compute_ratio", "compute_ns", "late_share"):
        assert column(early, name) == pytest.approx(column(plain, name), abs=0.01, rel=0.01)
    assert max(row["slowest_ratio"] for row in early["kernel_skew"].to_pylist() if row["category"] == "norm") < 1.1


@pytest.mark.parametrize(
    "names", [{"names": "generic", "metadata": "none"}, {"names": "generic", "records_sends": False}]
)
@pytest.mark.parametrize("job", [Job(pp=2, dp=2, layers=1), Job(pp=4, dp=2, layers=1, stage_work={2: 1.5})])
def test_stages_are_told_apart_whatever_their_sends_are_called(job, names):
    healthy, slow = (judge(traces_of(replace(job, slow_kernels=each, **names))) for each in ({}, {2: 1.6}))
    assert column(healthy, "peer_group") == [rank - rank % 2 for rank in range(job.world_size)]
    assert (named(healthy), named(slow)) == ({}, {2: "slow_kernels"})


def test_a_stage_that_fills_a_node_is_not_cleared_by_its_own_ranks():
    ranks, facts = gathered({"run": traces_of(Job(pp=2, tp=2, layers=2, slow_kernels={2: 1.6, 3: 1.6}))})
    spans = facts["timeline_spans"]
    nodes = [[f"node{rank // 2}" for rank in spans["rank"].to_pylist()]]
    facts["timeline_spans"] = spans.set_column(spans.schema.get_field_index("node"), "node", nodes)
    assert column(rolled_up(ranks, facts), "is_straggler") == [False, False, None, None]


def test_all_to_alls_do_not_make_unlike_ranks_into_stages():
    def pick_kernels(rank, trace):
        for kernel in kernels(trace, "embedding"):
            kernel["name"] = ("embedding_dense", "embedding_sparse")[rank // 2]

    tables = judge(edited(Job(dp=4, style="moe", metadata="none", late_host={3: 9000}), pick_kernels))
    assert (column(tables, "peer_group"), named(tables)) == ([0] * 4, {3: "late_host"})


@pytest.mark.parametrize("job", [Job(tp=2), Job(dp=4, style="fsdp"), Job(tp=2, dp=2, style="moe")])
@pytest.mark.parametrize("fault", [{}, {"slow_kernels": {1: 1.5}}, {"late_host": {1: 15_000}}])
def test_a_collective_is_recognised_by_its_behaviour(job, fault):
    job = replace(job, metadata="none", clock_offsets={1: 7e5}, **fault)
    known, unknown = (judge(traces_of(replace(job, names=names))) for names in ("nccl", "unknown"))
    assert named(unknown) == named(known) and named(known).keys() == job.stragglers
    assert column(unknown, "compute_ratio") == pytest.approx(column(known, "compute_ratio"), abs=0.03)


def test_a_kernel_that_is_only_slow_is_not_taken_for_a_collective():
    def rename(rank, trace):
        for kernel in kernels(trace, "mlp"):
            kernel["name"] = "acme::crunch_kernel"

    tables = judge(edited(Job(tp=4, slow_kernels={1: 1.8}), rename))
    assert named(tables) == {1: "slow_kernels"}
    assert set(tables["collective_calls"]["collective"].to_pylist()) == {"all_reduce"}


@pytest.mark.parametrize("fault", [{"slow_kernels": {1: 1.5}}, {"late_host": {1: 9000}}])
def test_totals_with_an_unknown_collective_neither_clear_the_late_rank_nor_name_the_waiting_one(fault):
    tables = judge(traces_of(Job(tp=2, names="unknown", **fault)), from_summaries=True)
    assert column(tables, "is_straggler")[1] is None and not named(tables)
    assert "acme::total_kernel" in column(tables, "evidence")[1]


@pytest.mark.parametrize("metadata", ["none", "groups"])
def test_a_slow_rank_among_independent_pairs_costs_only_its_partner(metadata):
    job = Job(tp=2, dp=16, is_one_job=False, layers=2, slow_kernels={5: 1.5}, metadata=metadata)
    tables = judge(traces_of(job))
    assert column(tables, "is_straggler") == [rank == 5 for rank in range(32)]
    assert column(tables, "cost_ns")[5] == pytest.approx(1000 * (job_us(job) - job_us(job.healthy())), rel=0.15)


def test_all_stages_pay_for_a_straggler():
    job = Job(pp=3, dp=2, layers=2, slow_kernels={5: 1.6})
    slowdown_ns = 1000 * (job_us(job) - job_us(job.healthy()))
    assert column(judge(traces_of(job)), "cost_ns")[5] == pytest.approx(5 * slowdown_ns, rel=0.15)


@pytest.mark.parametrize("job", [Job(tp=4), Job(tp=2, dp=2, style="blocking"), Job(pp=2, dp=2, layers=1)])
def test_waiting_for_a_profiler_to_start_is_not_lost_time(job):
    even, uneven = (judge(traces_of(replace(job, pauses=each))) for each in ({}, {(1, 0): 5e6}))
    assert sum(column(uneven, "wait_ns")) > 1e10
    assert sum(column(uneven, "exposed_wait_ns")) < 1.6 * sum(column(even, "exposed_wait_ns"))
    assert set(column(uneven, "is_straggler")) == {False}


@pytest.mark.parametrize(
    "recorded",
    [{"Collective name": "barrier"}, {"In msg nelems": 1, "Out msg nelems": 1, "dtype": "Byte"}],
    ids=["by name", "by size"],
)
def test_a_barrier_is_no_all_reduce(recorded):
    def add_barrier(rank, trace):
        last = kernels(trace, "AllReduce")[-1]
        trace["traceEvents"].append(last | {"ts": last["ts"] + 9000, "dur": 3e5, "args": last["args"] | recorded})

    def cv(traces):
        return allreduce_variance(collective_stats(gathered({"run": traces})[1]["kernel_times"]))["cv"].to_pylist()

    assert cv(edited(Job(tp=2), add_barrier)) == pytest.approx(cv(traces_of(Job(tp=2))))


def test_nccl_2_13_names_no_sends_or_all_to_alls():
    def rename(rank, trace):
        trace["distributedInfo"]["nccl_version"] = "2.13.4"
        for kernel in kernels(trace, "nccl"):
            kernel["name"] = "ncclKernel_SendRecv_RING_SIMPLE_Sum_int8_t"

    tables = judge(edited(Job(dp=4, metadata="none", late_host={1: 9000}), rename))
    assert set(tables["collective_calls"]["collective"].to_pylist()) == {"unknown"}
    assert named(tables) == {1: "late_host"}


def test_a_timeline_stored_without_launches_or_marks_is_judged():
    ranks, facts = gathered({"run": traces_of(Job(tp=4, marks_steps=False, late_host={3: 9000}))})
    spans = facts["timeline_spans"]
    facts["timeline_spans"] = TIMELINE_SPANS.table.conform(spans.drop_columns("cycle_count"))
    del facts["timeline_unknowns"]
    assert named(rolled_up(ranks, facts)) == {3: "late_host"}
