"""The readers of what a job leaves: its log, its flight recorder dumps and NCCL Inspector's samples."""

import json
import pickle
import random

import pytest

from fleetprof.tasks.options import Limits
from fleetprof.tasks.readers import log_text
from fleetprof.tasks.readers.formats.flight_recorder import plain_pickle
from support.job_logs import megatron_lines, nccl_lines, timeout_line
from support.reading import read, rows
from support.shared import FIXTURES

FORMATS = ("job_log", "nccl_log", "training_log", "flight_recorder", "nccl_inspector")
NCCL_LOG = FIXTURES / "nccl_log/sockets_and_timeout.log"
SAMPLE = FIXTURES / "nccl_inspector/gpu-01-pid4001.log"


def places(outcome):
    return [(process.rank, process.node, process.pci_bus_id) for process in outcome.captures[0].about.processes]


def seconds(outcome):
    return {row["step"]: row["duration_ns"] / 1e9 for row in rows(outcome, "logged_steps")}


def test_ranks_are_those_of_the_largest_communicator_and_a_timeout_has_the_global_one():
    outcome = read(NCCL_LOG)
    assert places(outcome)[1:3] == [(1, "gpu-01", "0000:2a:00.0"), (2, "gpu-02", "0000:18:00.0")]
    assert [row["transport"] for row in rows(outcome, "rank_links")] == ["P2P", "Socket"] * 2
    assert [(row["global_rank"], row["timeout_ns"]) for row in rows(outcome, "watchdog_timeouts")] == [(3, 600e9)]
    assert (outcome.captures[0].about.world_size, outcome.captures[0].about.scheduler_id) == (4, "4812345")


@pytest.mark.parametrize("prefix", ["[1,0]<stdout>:", "[default0]:", "(Worker pid=1) ", "\x1b[0m", "50%|##\r"])
def test_a_launchers_prefix_changes_no_place(prefix):
    clean = nccl_lines(["a100-1", "a100-2"], 2)
    assert places(read("".join(prefix + line for line in clean.splitlines(True)))) == places(read(clean))


@pytest.mark.parametrize(("old", "new"), [("\n", "  \n"), (" ", "\xa0"), ("START\n", "START\n\0\0\0")])
def test_trailing_spaces_hard_spaces_and_zeros_change_no_link(old, new):
    assert rows(read(NCCL_LOG.read_text().replace(old, new)), "rank_links") == rows(read(NCCL_LOG), "rank_links")


@pytest.mark.parametrize("damaged", ["via P2P/Cgpu-host-2", "host-2"])
def test_a_cut_line_invents_no_host(damaged):
    clean = nccl_lines(["gpu-host-1", "gpu-host-2"])
    before, _, after = clean.rpartition("gpu-host-2")
    assert places(read(before + damaged + after)) == places(read(clean))


def test_a_rank_that_moved_in_a_restart_has_no_place():
    outcome = read(nccl_lines(["gpu-01", "gpu-02"]) + nccl_lines(["gpu-01", "gpu-09"], first_pid=7000))
    assert places(outcome) == [(0, "gpu-01", "0000:18:00.0"), (1, None, None)]


def test_megatrons_first_step_is_not_in_the_median_and_only_listed_settings_are_kept():
    outcome = read(FIXTURES / "training_log/megatron.out")
    about = outcome.captures[0].about
    assert seconds(outcome) == {1: 9, 2: 2, 3: 2.1, 4: 2.05}
    assert (about.step_ns, about.world_size, f"{about.captured_at:%F %T}") == (2.05e9, 8, "2026-10-03 02:00:09")
    assert about.batch_settings == {"global_batch_size": "32", "seq_length": "2048"}


def test_a_repeated_step_counts_once_and_a_cut_one_not_at_all():
    log = megatron_lines([1000, 1100, 1200]) + megatron_lines([1300, 1400, 1567.8], first_step=3)
    assert seconds(read(log[: log.index("1567.8") + 2])) == {1: 1, 2: 1.1, 3: 1.3, 4: 1.4}


def test_torchtitans_steps_are_timed_between_lines_but_not_across_a_restart():
    log = (FIXTURES / "training_log/torchtitan.log").read_text()
    resumed = "INFO - Training starts at step 21\n2026-10-03 03:00:00,000 - root - INFO - step: 21  loss: 7\n"
    assert seconds(read(log + resumed)) == {10: 1, 20: 1.5}


def test_of_primuss_two_figures_the_first_is_the_steps():
    assert seconds(read(megatron_lines([900, 400]).replace("400.0", "400.0/650.0"))) == {1: 0.9, 2: 0.4}


@pytest.mark.parametrize(
    "mesh",
    [
        "Building 2-D device mesh with ['dp_shard', 'tp'], [6, 4]",
        "Building device mesh with parallelism: pp=1, dp_replicate=1, dp_shard=6, cp=1, tp=4, ep=1, etp=1",
    ],
)
def test_torchtitans_mesh_gives_the_jobs_size_and_layout(mesh):
    about = read(f"{mesh}\n" + (FIXTURES / "training_log/torchtitan.log").read_text()).captures[0].about
    assert (about.world_size, about.batch_settings["mesh"]) == (24, "dp_shard=6, tp=4")


def test_a_job_that_died_as_it_started_is_placed():
    lines = [line for line in nccl_lines(["gpu-01", "gpu-02"]).splitlines(True) if "START" in line]
    assert [node for _, node, _ in places(read("".join(lines).replace("INFO", "INFO [Rank 0]")))] == [
        "gpu-01",
        "gpu-02",
    ]


def test_a_launchers_local_rank_is_not_taken_for_the_global_one():
    repeated = "[rank1]:  what():  " + timeout_line(9).partition("616] ")[2]
    assert [row["global_rank"] for row in rows(read("[rank1]:" + timeout_line(9) + repeated), "watchdog_timeouts")] == [
        9
    ]


@pytest.mark.parametrize(("sender", "rank"), [(" rank 6", 6), ("this local rank", 2)])
def test_a_dump_signal_shows_its_senders_timeout(sender, rank):
    start = "[rank2]:[E1003 02:20:00.1 ProcessGroupNCCL.cpp:9] [PG ID 0 PG GUID 0(default_pg) Rank 2]"
    log = f"{start} Received a dump signal due to a collective timeout from {sender} and we will try our best\n"
    assert [row["global_rank"] for row in rows(read(log), "watchdog_timeouts")] == [rank]


def test_nemos_lines_and_its_progress_bar():
    assert seconds(read("iteration 0/9 | global_step: 19 | loss: 9.1 | train_step_timing in s: 4.25\n")) == {19: 4.25}
    bar = "Epoch 0: {}/9000 [10:00<50:00, global_step={}, consumed_samples=64.0, train_step_timing in s={}]\r"
    log = bar.format(1995, "1994.0", "1.500") + bar.format(2003, "2e+3", "1.600")
    assert seconds(read(log)) == {1994: 1.5, 2002: 1.6}


def test_one_file_gives_ranks_steps_and_timeouts_wherever_its_blocks_end_and_whatever_its_size(monkeypatch):
    monkeypatch.setattr(log_text, "_BLOCK_BYTES", 300)
    monkeypatch.setattr("fleetprof.tasks.readers.content.HEAD_BYTES", 500)
    log = nccl_lines(["gpu-01", "gpu-02"]) + megatron_lines([1000] * 5) + timeout_line(1)
    outcome = read(log, Limits(in_memory_bytes=1000))
    assert (outcome.status, outcome.reader.format, len(seconds(outcome))) == ("ok", "training_log", 5)
    assert len(places(outcome)) == 2 and len(rows(outcome, "watchdog_timeouts")) == 1


def test_a_benchmark_with_nccls_lines_stays_a_benchmark_and_gains_its_links():
    benchmark = (FIXTURES / "nccl_tests/two_collectives.log").read_text()
    plain = read(benchmark)
    first = plain.captures[0].about.processes[0]
    outcome = read(nccl_lines([first.node], first_pid=first.pid) + benchmark)
    assert (outcome.status, outcome.reader.format) == ("ok", "nccl_tests")
    assert rows(outcome, "collective_benchmarks") == rows(plain, "collective_benchmarks")
    assert [(row["process"], row["transport"]) for row in rows(outcome, "rank_links")] == [(0, "P2P")]


def test_a_log_that_quotes_a_nodes_record_stays_the_jobs_and_says_so():
    xid = "[4711.25] NVRM: Xid (PCI:0000:18:00): 79, pid=4000, GPU has fallen off the bus.\n"
    outcome = read(nccl_lines(["gpu-01", "gpu-02"]) + megatron_lines([1000] * 5) + xid)
    assert (outcome.status, outcome.reader.format, len(places(outcome))) == ("partial", "training_log", 2)
    assert "also holds kernel_log" in outcome.message


def test_a_dump_reads_the_same_in_any_protocol_and_as_json():
    data = (FIXTURES / "flight_recorder/dump_0.pickle").read_bytes()
    calls = rows(read(data), "recorded_calls")
    assert [(row["operation"], row["is_p2p"], row["is_pending"]) for row in calls] == [
        ("all_reduce", False, False),
        ("send", True, False),
        ("all_reduce", False, True),
    ]
    for other in (FIXTURES / "flight_recorder/dump_0.json", pickle.dumps(plain_pickle.plain_data(data), protocol=5)):
        assert rows(read(other), "recorded_calls") == calls


def test_a_pickle_that_names_code_is_refused_and_not_run(tmp_path):
    class Touches:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    outcome = read(pickle.dumps({"pg_config": Touches()}, protocol=2))
    assert outcome.status == "failed" and "more than plain data" in outcome.message
    assert not (tmp_path / "ran").exists()


def test_a_pickle_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(plain_pickle, "MOST_OPERATIONS", 50)
    assert "over 50 operations" in read(FIXTURES / "flight_recorder/dump_0.pickle").message


def test_the_inspectors_rank_is_that_of_its_widest_communicator_and_lines_may_inherit():
    lines = [json.loads(line) for line in SAMPLE.read_text().splitlines()]
    inheriting = [
        part
        for line in lines
        for part in ({**line, "coll_perf": None, "dump_stats": {}}, {"coll_perf": line["coll_perf"]})
    ]
    enqueue = {"coll_perf": lines[0]["coll_perf"] | {"coll_timing_source": "collective_cpu"}}
    plain, newer = read(SAMPLE), read("\n".join(map(json.dumps, [*inheriting, enqueue])) + '\n{"coll_perf": {"co')
    assert [(process.rank, process.pid) for process in plain.captures[0].about.processes] == [(1, 4001)]
    assert [row["duration_ns"] for row in rows(plain, "sampled_calls")] == [90_000, 700_000, 900_000]
    assert (newer.status, rows(newer, "sampled_calls")) == ("partial", rows(plain, "sampled_calls"))


@pytest.mark.parametrize(
    "file", [file for name in FORMATS for file in sorted((FIXTURES / name).iterdir())], ids=lambda file: file.name
)
def test_fuzzed_it_gives_rows_or_a_named_refusal(file):
    whole, chance = file.read_bytes(), random.Random(file.name)
    for attempt in range(150):
        data = whole
        for _ in range(chance.randint(1, 4)):
            at, other = chance.randrange(len(data)), chance.randrange(len(whole))
            junk = [whole[other : other + 150], b"9" * 25, b"-", b"e99", b"\r", b"\xed\xa0\x80", chance.randbytes(2)]
            data = data[:at] + chance.choice(junk) + data[at + chance.choice([0, 1, 3, 60]) :]
        outcome = read(data)
        assert "reader broke" not in (outcome.message or ""), attempt
        assert outcome.status == "ok" or outcome.message, attempt
        timed = rows(outcome, "logged_steps") + rows(outcome, "sampled_calls")
        assert all(row["duration_ns"] >= 0 for row in timed), attempt
