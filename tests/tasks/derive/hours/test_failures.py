"""Findings from how jobs end, and from what their GPUs were used for."""

import random

import pytest

from support.allocations import allocation, at, log, tables_of
from support.nights import columns_of, night


def found(allocations=(), logs=(), columns=("kind", "subject", "severity"), **given):
    return columns_of(tables_of(allocations, logs, **given)["findings"], *columns)


@pytest.mark.parametrize(
    ("endings", "expected"),
    [
        (["gpu_out_of_memory"], []),
        (["gpu_out_of_memory"] * 2, ["watch"]),
        (["gpu_out_of_memory"] * 3, ["act"]),
        (["gpu_out_of_memory", "storage_error", "cancelled", "cancelled"], []),
        (["crash", "completed", "completed", "completed", "crash"], []),
    ],
)
def test_a_job_must_keep_failing_for_one_reason(endings, expected):
    logs = [log(day + 1, 24 * day, 24 * day + 1, outcome) for day, outcome in enumerate(endings)]
    assert found(logs=logs) == [("failing_job", "train", severity) for severity in expected]


def test_different_exceptions_are_different_reasons():
    logs = [log(n, n, n + 1, "program_error", error_type=name) for n, name in ((1, "KeyError"), (2, "TypeError"))]
    assert found(logs=logs) == []


def test_timeouts_after_another_ranks_error_are_no_hang():
    run, ending = log(1, 0, 1, "gpu_out_of_memory")
    waiting = {"run_date": night(0), "run_id": run["run_id"], "rank": 1, "node": "a", "is_culprit": True}
    assert found(logs=[(run, ending)], hangs=[waiting]) == []


def busy_month(seed, fails, node_count=60, hours=lambda hosts: 6):
    """Each night, the nodes are split anew into jobs of four."""
    draw, nodes, allocations = random.Random(seed), [f"n{number}" for number in range(node_count)], []
    for day in range(20):
        draw.shuffle(nodes)
        for hosts in (nodes[start : start + 4] for start in range(0, node_count, 4)):
            state = "NODE_FAIL" if fails(hosts, draw) else "COMPLETED"
            allocations.append(allocation(len(allocations), 24 * day, 24 * day + hours(hosts), state, ",".join(hosts)))
    return allocations


@pytest.mark.parametrize("seed", range(3))
def test_the_node_that_jobs_fail_with_is_named_and_its_partners_are_not(seed):
    allocations = busy_month(seed, lambda hosts, draw: draw.random() < (0.6 if "n7" in hosts else 0.01))
    assert found(allocations) == [("failing_node", "n7", "watch")]


@pytest.mark.parametrize("seed", range(3))
def test_node_failures_that_fall_anywhere_name_no_node(seed):
    assert found(busy_month(seed, lambda hosts, draw: draw.random() < 0.1)) == []


def test_a_node_that_does_most_of_the_work_may_have_most_of_the_failures():
    busy = [allocation(day, 24 * day, 24 * day + 23, "NODE_FAIL" if day % 4 == 0 else "COMPLETED") for day in range(20)]
    others = [allocation(100 + n, 0, 1, hosts=f"n{n}") for n in range(30)]
    assert found(busy + others) == []


@pytest.mark.parametrize(
    ("outcome", "nodes", "expected"),
    [("network_error", "aa", ["a"]), ("network_error", "ab", []), ("network_error", "a", []), ("numerics", "aa", [])],
)
def test_a_node_that_is_first_to_fail_twice_is_watched(outcome, nodes, expected):
    logs = [log(n + 1, 24 * n, 24 * n + 1, outcome, job=f"job {n}", node=node) for n, node in enumerate(nodes)]
    assert found(logs=logs) == [("failing_node", node, "watch") for node in expected]


def snapshots(busy, hours=(1, 4, 7)):
    row = {"run_date": night(0), "run_id": "smi", "node": "a"}
    return [
        row | {"gpu_index": gpu, "sampled_at": at(hour), "utilization_pct": 90 if busy(gpu, hour) else 0}
        for hour in hours
        for gpu in range(8)
    ]


@pytest.mark.parametrize(
    ("gpus", "samples", "lost"),
    [
        (8, snapshots(lambda gpu, hour: gpu < 2), [36]),
        (4, snapshots(lambda gpu, hour: gpu < 4), []),
        (4, snapshots(lambda gpu, hour: gpu == 7), [18]),
        (8, snapshots(lambda gpu, hour: hour == 4), []),
        (8, snapshots(lambda gpu, hour: False, (1, 4, 9, 12)), []),
    ],
    ids=["six unused", "others' GPUs are idle", "shared node", "used once", "too few within it"],
)
def test_gpus_are_unused_only_if_no_snapshot_of_the_allocation_shows_them_at_work(gpus, samples, lost):
    rows = found([allocation(1, 0, 8, gpus=gpus)], gpu_samples=samples, columns=("kind", "lost_gpu_hours", "team"))
    assert rows == [("unused_gpus", hours, "research") for hours in lost]
