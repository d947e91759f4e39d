"""Hangs, late ranks and placements, from simulated jobs that are ingested together."""

import pytest

from support.job_logs import call, dump, inspector_lines, nccl_lines, timeout_line
from support.pipeline import ingest, select

WORLD = {"0": range(4)}
GRID = WORLD | {"tp0": [0, 1], "tp1": [2, 3], "dp0": [0, 2], "dp1": [1, 3]}
DONE, OPEN = [call("0", 1)], [call("0", 1), call("0", 2, True)]
# By job: its groups, each rank's entries, and each rank's verdict.
DUMPS = {
    "absent": (WORLD, [OPEN, OPEN, DONE, OPEN], [False, False, True, False]),
    "empty": (WORLD, [OPEN[1:], [], OPEN[1:], OPEN[1:]], [False, True, False, False]),
    # Rank 2 waits for rank 3, and so is missing from rank 0's collective.
    "spread": (
        GRID,
        [[call("dp0", 1, True)], [call("dp1", 1, True)], [call("tp1", 1, True)], []],
        [False, False, False, True],
    ),
    "receiving": (
        GRID,
        [[call("dp0", 1, True)], [call("dp1", 1, True)], [call("tp1", 0, True, "recv 0<-1")], []],
        [False, False, False, True],
    ),
    "stuck": (WORLD, [[call("0", 1, True), OPEN[1]], OPEN, OPEN, OPEN], [True, False, False, False]),
    "odd": (WORLD, [OPEN, OPEN, OPEN, [*DONE, call("0", 2, True, size=9)]], [False, False, False, True]),
    "uneven": (WORLD, [[call("0", 2, True, "all_to_all", size=size)] for size in (1, 1, 1, 9)], [None] * 4),
    "extra": (WORLD, [OPEN, DONE, DONE, DONE], [None] * 4),
    "network": (WORLD, [OPEN] * 4, [None] * 4),
    "died": (WORLD, [OPEN] * 3, [None] * 4),
    "stale": (WORLD, [OPEN, OPEN, OPEN, [call("0", 1, at=-9000)]], [None] * 4),
    "finished": (WORLD, [[call("0", 1, True)], DONE, DONE, DONE], []),
    "running": (WORLD, [DONE, *[[call("0", number, number == 9) for number in range(1, 10)]] * 3], []),
}


def issued(late_by, every=1.0):
    return [[call("0", n, at=n * every + late_by * (rank == 1)) for n in range(1, 12)] for rank in range(4)]


def sampled(rank, has_world):
    """Rank 3 is 3 ms late. Rank 2 waits for it, and is then late for rank 0."""
    waits = {"tp": 3000 * (rank == 2), "dp": 3000 * (rank < 2)}
    calls = [(f"tp{rank // 2}", rank % 2, 2, n, 100 + waits["tp"]) for n in range(30) if n % 7 != rank]
    calls += [(f"dp{rank % 2}", rank // 2, 2, n, 100 + waits["dp"]) for n in range(30) if n % 5 != rank]
    return inspector_lines(f"gpu-0{rank // 2}", 500 + rank, calls + [("all", rank, 4, 0, 50)] * has_world)


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("evidence")
    dumps = {name: (groups, entries) for name, (groups, entries, _) in DUMPS.items()}
    dumps |= {"late": (WORLD, issued(0.4)), "ahead": (WORLD, issued(0.4, 0.1)), "jitter": (WORLD, issued(0.004, 0.01))}
    files = {
        f"{job}/fr{rank}": dump(groups, own) for job, (groups, each) in dumps.items() for rank, own in enumerate(each)
    }
    for job in ("world", "groups"):
        files |= {f"{job}/gpu-0{rank // 2}-pid{500 + rank}.log": sampled(rank, job == "world") for rank in range(4)}
    hosts = ["gpu-01", "gpu-02"]
    files |= {
        "absent/train.log": nccl_lines(hosts, 2) + timeout_line(0),
        "watchdog/train.log": nccl_lines(["bert-worker-0", "bert-worker-1"], network="Socket") + timeout_line(1),
        "everyone/train.log": nccl_lines(hosts) + timeout_line(0) + timeout_line(1),
        "loopback/train.log": nccl_lines(["gpu-01", "gpu-01"], network="Socket"),
    }
    for name, content in files.items():
        path = folder / "in" / f"job={name}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    ingest(folder / "in", folder / "out")
    return folder / "out"


def of(out, job, columns, table):
    return select(out, f"SELECT {columns} FROM {table} WHERE job = '{job}' ORDER BY ALL")


@pytest.mark.parametrize("job", DUMPS)
def test_dumps_name_only_a_rank_that_waits_for_nobody(out, job):
    assert of(out, job, "rank, is_culprit", "hangs") == list(enumerate(DUMPS[job][2]))


def test_the_log_places_the_culprit_and_its_timeout_is_no_second_hang(out):
    assert select(out, "SELECT node, pci_bus_id FROM hangs WHERE job = 'absent' AND is_culprit") == [
        ("gpu-02", "0000:18:00.0")
    ]
    assert of(out, "absent", "format, report_count", "runs") == [("flight_recorder", 5)]


def test_a_log_names_no_culprit_and_never_clears_everyone(out):
    assert of(out, "watchdog", "rank, node, is_culprit", "hangs") == [(0, None, None), (1, None, False)]
    assert of(out, "everyone", "is_culprit", "hangs") == [(None,), (None,)]


def test_only_sockets_between_hosts_are_a_fallback(out):
    columns = "node, pod, transport, is_socket_fallback"
    assert of(out, "watchdog", columns, "rank_placements")[0] == ("bert-worker-0", "bert-worker-0", "Socket", True)
    assert of(out, "loopback", columns, "rank_placements")[0] == ("gpu-01", None, "Socket", False)
    assert of(out, "everyone", columns, "rank_placements")[0] == ("gpu-01", None, "IB", False)


def test_issue_times_name_a_late_host_only_if_its_peers_waited_by_more_than_clocks_err(out):
    assert of(out, "late", "rank, is_straggler", "rank_skew") == list(enumerate([False, True, False, False]))
    assert (
        of(out, "ahead", "is_straggler", "rank_skew") == of(out, "jitter", "is_straggler", "rank_skew") == [(None,)] * 4
    )


@pytest.mark.parametrize(("job", "origin"), [("world", "content"), ("groups", "inferred")])
def test_a_sample_names_the_late_rank_and_not_the_one_that_it_delays_and_gives_no_total(out, job, origin):
    assert of(out, job, "rank, is_straggler, rank_origin", "rank_skew") == [(n, n == 3, origin) for n in range(4)]
    assert of(out, job, "rank_count, total_ns, basis", "allreduce_variance") == [(4, None, "sampled")]
    assert of(out, job, "kernel_ns, comm_ns", "runs") == [(None, None)]
