import json
import re
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.pipeline import ingest, select
from support.reading import read, rows
from support.reports import put
from support.shared import FIXTURES, SHARED, needs_shared

TEXTS = {path.name: path.read_text() for path in sorted((FIXTURES / "nccl_tests").iterdir())}
ALL_REDUCE = TEXTS["two_collectives.log"].split("\n\n")[0] + "\n"
OPENING = "".join(ALL_REDUCE.splitlines(True)[2:9])  # names no test
MEASURED = [
    (1_048_576, False, 50_000, 31.46),
    (1_048_576, True, 52_000, 30.25),
    (16_777_216, False, 200_000, 125.83),
    (16_777_216, True, 202_500, 124.28),
    (268_435_456, False, 2_000_000, 201.33),
    (268_435_456, True, 2_010_000, 200.32),
]


def values(outcome, *names):
    return [tuple(row[name] for name in names) for row in rows(outcome, "collective_benchmarks")]


def measured(outcome):
    return values(outcome, "size_bytes", "in_place", "time_ns", "busbw_gbps")


@pytest.mark.parametrize("name", TEXTS)
def test_every_layout_gives_the_same_rows(name):
    outcome = read(TEXTS[name])
    assert (outcome.status, measured(outcome)[:6]) == ("ok", MEASURED)
    facts = values(outcome, "collective", "rank_count", "node_count", "is_failed", "has_wrong_values", "root_rank")
    assert set(facts[:6]) == {("all_reduce", 4, 2, False, False, None)}
    assert "simulated-secret" not in repr(outcome)


def test_each_run_is_a_whole_job_with_its_ranks():
    outcome = read(TEXTS["two_collectives.log"] + ALL_REDUCE)
    assert [capture.about.name for capture in outcome.captures] == ["all_reduce", "all_gather", "all_reduce 2"]
    about = outcome.captures[0].about
    assert (about.is_whole_job, about.world_size, about.node, about.gpu_name) == (True, 4, None, "Simulated H100")
    assert [(process.rank, process.node, process.device) for process in about.processes[1:3]] == [
        (1, "gpu-10", 1),
        (2, "gpu-9", 0),
    ]
    assert set(values(outcome, "hosts")) == {("gpu-9,gpu-10",)}
    assert read(ALL_REDUCE.replace("gpu-10", "gpu-9")).captures[0].about.node == "gpu-9"


@pytest.mark.parametrize("prefix", [" 0: ", "[1,0]<stdout>:", "[prterun-a-1@1,0]<stdout>: ", "2026-03-04T09:30:00Z "])
@pytest.mark.parametrize("name", ["two_collectives.log", "debug_in_rows.log"])
def test_launchers_prefixes_change_nothing(name, prefix):
    assert measured(read("".join(prefix + line for line in TEXTS[name].splitlines(True))))[:6] == MEASURED


@pytest.mark.parametrize(
    ("count", "operation", "root", "busbw", "check", "collective"),
    [
        (1000, "sum", -1, 150, "0", "all_reduce"),
        (250, "sum", -1, 75, "0", "reduce_scatter"),
        (250, "none", -1, 75, "0", "all_gather"),
        (250, "none", -1, 75, "N/A", "all_to_all"),
        (1000, "none", 0, 100, "0", "broadcast"),
        (1000, "sum", 0, 100, "0", "reduce"),
        (1000, "sum", -1, 100, "N/A", "send_recv"),
        (250, "none", 0, 75, "0", "unknown"),
    ],
)
def test_an_unnamed_collective_is_told_from_its_table(count, operation, root, busbw, check, collective):
    row = f"4000 {count} float {operation} {root} 0.04 100.00 {busbw}.00 0 0.04 100.00 {busbw}.00 {check}\n"
    assert set(values(read(OPENING + row), "collective")) == {(collective,)}


def test_a_command_line_settles_only_what_the_table_leaves_open():
    log = OPENING + "4000 250 float none -1 0.04 100.00 75.00 N/A 0.04 100.00 75.00 N/A\n"
    for command, collective in (("", "unknown"), ("alltoall", "all_to_all"), ("all_reduce", "unknown")):
        assert values(read(f"+ srun {command}_perf -c 0\n{log}"), "collective")[0] == (collective,)


def test_debug_output_of_an_unlisted_host_costs_only_the_check():
    outcome = read(TEXTS["debug_in_rows.log"].replace("4gpu-10:700", "7other:700"))
    assert (measured(outcome), values(outcome, "wrong_count")[:2]) == (MEASURED, [(None,), (0,)])


def test_wrong_values_fail_the_whole_run():
    outcome = read(ALL_REDUCE.replace("31.46       0", "31.46 1.6e+07").replace("0 OK", "1 FAILED"))
    assert values(outcome, "wrong_count")[:2] == [(16_000_000,), (0,)]
    assert set(values(outcome, "is_failed", "has_wrong_values")) == {(True, True)}


@pytest.mark.parametrize(
    ("ending", "cause"),
    [("", "it hung"), ("gpu-9: Test NCCL failure common.cu:7 'remote error / '\n", "network failed")],
)
def test_a_run_that_stops_is_failed_and_keeps_its_rows(ending, cause):
    outcome = read(ALL_REDUCE.partition("   268435456")[0] + ending)
    assert (outcome.status, measured(outcome), set(values(outcome, "is_failed"))) == (
        "partial",
        MEASURED[:4],
        {(True,)},
    )
    assert cause in outcome.message
    assert "common.cu" not in outcome.message


@pytest.mark.parametrize("ending", ["", "gpu-9: Test NCCL failure common.cu:7 'see /home/ada/secret'\n"])
def test_a_run_that_dies_before_its_first_row_has_one_failed_row_with_its_hosts(ending):
    outcome = read(OPENING + ending)
    assert values(outcome, "hosts", "is_failed", "size_bytes", "time_ns") == [("gpu-9,gpu-10", True, None, None)]
    assert outcome.status == "partial" and "secret" not in outcome.message
    assert read(OPENING.partition("#  Rank")[0]).status == "empty"


def test_a_later_failure_does_not_fail_a_finished_run():
    outcome = read(ALL_REDUCE + "gpu-9: Test CUDA failure common.cu:7 'out of memory'\n")
    assert outcome.status == "partial"
    assert values(outcome, "hosts", "is_failed") == [("gpu-9,gpu-10", False)] * 6 + [("gpu-9", True)]


def on_host(host, slower=False):
    log = ALL_REDUCE.replace("gpu-9", host).replace("gpu-10", host)
    return (log.replace("201.33", "100.66") if slower else log).splitlines(True)


@pytest.mark.parametrize(
    "label", ["{}: ", " {}: ", "[{}] ", "[1,{}]<stdout>:", "n{}: ", "[pod/n{}/test] ", "2026-03-04T09:30:00Z {}: "]
)
@given(order=st.permutations([0, 1, 2] * ALL_REDUCE.count("\n")))
def test_labelled_runs_that_printed_at_once_are_read_apart(label, order):
    logs = [iter(on_host(f"n{task}", slower=task == 1)) for task in range(3)]
    outcome = read("".join(label.format(task) + next(logs[task]) for task in order))
    found = values(outcome, "hosts", "busbw_gbps", "size_bytes", "in_place")
    largest = sorted(row[:2] for row in found if row[2:] == (268_435_456, False))
    assert (outcome.status, len(found), largest) == ("ok", 18, [("n0", 201.33), ("n1", 100.66), ("n2", 201.33)])


def test_another_ranks_error_fails_the_run_of_its_host():
    first, second = (["0: " + line for line in on_host("n0")], ["2: " + line for line in on_host("n1")])
    error = "1: n0: Test NCCL failure common.cu:7 'remote error'\n"
    outcome = read("".join([*first[:-4], *second[:-4], error, *second[-4:]]))
    assert set(values(outcome, "hosts", "is_failed")) == {("n0", True), ("n1", False)}


def test_a_prefix_that_changes_with_each_line_is_no_label():
    outcome = read("".join(f"[{n}.25] {line}" for n, line in enumerate((ALL_REDUCE * 2).splitlines(True))))
    assert (outcome.status, measured(outcome)) == ("ok", MEASURED * 2)


@pytest.mark.parametrize("tag", ["[0] ", "[12] ", "[1,0]<stdout>:", "0: ", " 0: "])
@pytest.mark.parametrize("debug", ["", "gpu-10:700:700 [0] NCCL INFO 64 Bytes -> Algo 1 proto 0 time 6.50\n"])
def test_a_tag_before_each_piece_of_a_row_changes_nothing(tag, debug):
    between = tag + debug + tag if debug else tag
    pieces = r"(.* -1)( +\S+ +\S+ +\S+ +0)( .*)"
    lines = [re.sub(pieces, lambda row: between.join(row.groups()), line) for line in ALL_REDUCE.splitlines(True)]
    outcome = read("".join(tag + line for line in lines))
    assert (outcome.status, measured(outcome), set(values(outcome, "wrong_count"))) == ("ok", MEASURED, {(0,)})


@pytest.mark.parametrize(
    "report", [ALL_REDUCE.replace("   time", "cputime"), TEXTS["document.json"].replace('"time"', '"cpu_time"')]
)
def test_the_hosts_time_is_not_the_operations(report):
    outcome = read(report)
    assert (outcome.status, set(values(outcome, "time_ns", "is_failed"))) == ("ok", {(None, False)})
    assert values(outcome, "size_bytes", "in_place", "cpu_time_ns", "busbw_gbps") == MEASURED


@pytest.mark.parametrize(
    "report",
    [
        TEXTS["document.json"],
        ALL_REDUCE.replace("0\n", "0  2026-03-04 09:30:00\n"),
        "".join(f"2026-03-04T10:30:00+01:00 {line}" for line in ALL_REDUCE.splitlines(True)),
    ],
)
def test_a_stated_time_is_the_runs(report):
    assert read(report).captures[0].about.captured_at == datetime(2026, 3, 4, 9, 30, tzinfo=UTC)


@pytest.mark.parametrize(("printed", "address"), [("0000:1B:00", "0000:1b:00.0"), ("0x1b", None)])
def test_a_gpus_address_needs_its_domain(printed, address):
    assert read(re.sub(r"\[\S+\]", f"[{printed}]", ALL_REDUCE)).captures[0].about.processes[0].pci_bus_id == address


def test_the_file_of_a_killed_run_keeps_its_hosts_and_whole_results():
    text = TEXTS["document.json"]
    late, early = read(text[: text.index("268435456") + 40]), read(text[: text.index('"results"') + 5])
    assert (late.status, measured(late), set(values(late, "is_failed"))) == ("partial", MEASURED[:4], {(True,)})
    assert values(early, "hosts", "is_failed") == [("gpu-9,gpu-10", True)]


def test_runs_that_printed_at_once_blame_no_host():
    outcome = read(ALL_REDUCE.replace("Rank  2", "Rank  0").replace("Rank  3", "Rank  1"))
    assert (outcome.status, set(values(outcome, "hosts"))) == ("partial", {(None,)})


def test_split_communicators_count_their_own_ranks():
    outcome = read(ALL_REDUCE.replace("2 Group  0", "2 Group  1").replace("3 Group  0", "3 Group  1"))
    assert (set(values(outcome, "rank_count")), outcome.captures[0].about.world_size) == ({(2,)}, 4)
    document = json.loads(TEXTS["document.json"])
    for device in document["config"]["devices"]:
        device["group"] = device["rank"] // 2
    assert set(values(read(json.dumps(document)), "rank_count")) == {(2,)}


def test_extra_columns_do_not_shift_the_in_place_half():
    header = "# size count type redop root" + " time algbw busbw #wrong i_min i_max i_p99 i_cv%" * 2 + " timestamp\n"
    row = "8 2 float sum -1 5.00 0.00 0.00 0 1.0 2.0 3.0 4.0 6.00 0.00 0.00 0 1.0 2.0 3.0 4.0 2026-03-04 09:30:00\n"
    assert values(read(header + row), "time_ns") == [(5_000,), (6_000,)]


def test_the_first_version_printed_milliseconds():
    log = "#  bytes  N  type  op  time  algbw  busbw  res\n  4000000  1000000  float  sum  0.400  10.00  15.00  0e+00\n"
    assert values(read(log), "time_ns", "max_error") == [(400_000, 0)]


def test_rccl_records_are_read_as_an_array_and_split_into_runs():
    records = [json.loads(line) for line in TEXTS["rccl_lines.json"].splitlines()]
    outcome = read(json.dumps(records * 2, indent=2))
    assert (len(outcome.captures), measured(outcome)) == (2, MEASURED * 2)
    assert len(read(json.dumps(records[:2] * 3)).captures) == 3


def test_sizes_that_round_to_the_same_are_one_run():
    records = [json.loads(line) for line in TEXTS["rccl_lines.json"].splitlines()]
    sweep = [record | {"size": 0} for record in records[:2] * 3] + records
    assert [len(capture.tables["collective_benchmarks"]) for capture in read(json.dumps(sweep * 2)).captures] == [
        12,
        12,
    ]


def test_rccl_csv_with_or_without_mpi():
    text = TEXTS["rccl.csv"]
    assert measured(read(text.replace("ranks, rankspernode", "nodes, ranks, rankspernode"))) == MEASURED
    assert measured(read(text.replace(",", ";").replace(".", ","))) == MEASURED
    alone = read(text.replace("ranks, rankspernode, gpusperrank", "gpus").replace(" 2, 4, 2, 1,", " 4,"))
    assert (measured(alone), set(values(alone, "rank_count", "node_count"))) == (MEASURED, {(4, 1)})


@pytest.mark.parametrize("name", [name for name in TEXTS if name != "document.json"])
@given(data=st.data())
def test_a_cut_file_gives_no_wrong_value(name, data):
    outcome = read(TEXTS[name][: data.draw(st.integers(0, len(TEXTS[name])))])
    assert outcome.status != "failed"
    assert set(measured(outcome)) <= {*measured(read(TEXTS[name])), (None,) * 4}


@needs_shared
def test_real_logs():
    for case in json.loads((SHARED / "corpus/cases.json").read_text()):
        if case["file"].startswith("nccl_tests/"):
            found = values(read(SHARED / "corpus" / case["file"]), "busbw_gbps", "in_place", "collective")
            bandwidths = [
                busbw for busbw, in_place, collective in found if in_place is False and collective != "unknown"
            ]
            assert len(bandwidths) == case["expect"]["benchmark_rows"], case["file"]
            assert max(bandwidths, default=None) == case["expect"].get("peak_busbw_gbps")


_OPENING = """\
# nThread 1 nGpus 1 minBytes 8 maxBytes 8 step: 2(factor) warmup iters: 5 iters: 20 agg iters: 1 validation: 1 graph: 0
# Using devices
#  Rank  0 Group  0 Pid 10 on node-a device  0 [0x07] NVIDIA H100
#  Rank  1 Group  0 Pid 11 on node-b device  0 [0x07] NVIDIA H100
"""
_TABLE = """\
       size  count   type  redop  root   time  algbw  busbw #wrong   time  algbw  busbw #wrong
    1048576 262144  float    sum    -1  50.00  20.97  20.97      0  50.00  20.97  20.97      0
"""
_CLOSING = "# Out of bounds values : 0 OK\n"


def stated(tmp_path, text, columns):
    ingest(put(tmp_path / "in/test.log", text), tmp_path / "out")
    return select(tmp_path / "out", f"SELECT DISTINCT {columns} FROM collective_benchmarks ORDER BY ALL")


def test_the_gravest_failure_is_stored_with_its_host_though_its_echo_comes_first(tmp_path):
    echo = "node-a: Test NCCL failure common.cu:1 'remote process exited or there was a network error'\n"
    fault = "node-b: Test CUDA failure common.cu:2 'uncorrectable ECC error encountered'\n"
    assert stated(tmp_path, _OPENING + echo + fault, "failed_host, failure_cause") == [
        ("node-b", "uncorrectable ECC error")
    ]


def test_each_run_has_the_version_and_the_tuning_stated_before_it_but_no_value(tmp_path):
    def run(version, value):
        debug = f"node-a:10:10 [0] NCCL INFO NCCL version {version}+cuda12.4\n"
        return f"+ export NCCL_ALGO={value} NCCL_DEBUG=INFO TOKEN=s3cret\n{_OPENING}{debug}{_TABLE}{_CLOSING}"

    first, second = stated(tmp_path, run("2.22.3", "Ring") + run("2.23.4", "Tree"), "libraries, tuning")
    assert (first[0], second[0], first[1] == second[1]) == ("NCCL 2.22.3", "NCCL 2.23.4", False)
    assert re.fullmatch(r"NCCL_ALGO#\w{4}", first[1])


def test_a_table_cut_out_of_a_log_is_no_failed_run(tmp_path):
    assert stated(tmp_path, _TABLE, "is_failed, busbw_gbps") == [(None, 20.97)]
    assert select(tmp_path / "out", "SELECT status FROM reports") == [("ok",)]


def test_dated_tags_inside_a_row_are_passed_over(tmp_path):
    tag = "Tue Jan  6 08:00:01 2026[1,0]<stdout>:"
    noise = f"{tag}node-a:10:10 [0] NCCL INFO AllReduce: opCount 0\n{tag}"
    table = _TABLE.replace("-1  50.00", f"-1{noise}  50.00").replace("0  50.00", f"0{noise}  50.00")
    text = "".join(
        f"{line}\n" if line.startswith(tag) else f"{tag}{line}\n" for line in (_OPENING + table + _CLOSING).splitlines()
    )
    assert stated(tmp_path, text, "in_place, busbw_gbps, wrong_count") == [(False, 20.97, 0), (True, 20.97, 0)]
