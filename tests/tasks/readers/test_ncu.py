import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetprof.tasks.options import Limits
from fleetprof.tasks.readers.contract import Process
from fleetprof.tasks.readers.formats.ncu.units import base_unit
from support.reading import read, rows
from support.shared import FIXTURES, SHARED, needs_shared

TEXTS = {path.name: path.read_text() for path in sorted((FIXTURES / "ncu").iterdir())}
SUMMARIES = ["summary.csv", "summary.txt"]
PER_LAUNCH = [name for name in TEXTS if name not in SUMMARIES]
GEMM, NORM = "void tiled_gemm<float, 128>(const float *, float *, int)", "rms_norm_kernel(float *, int)"
DURATIONS = [1_250_500, 4_610, 1_249_500]


def column(outcome, name, table="kernel_launches"):
    return [row[name] for row in rows(outcome, table)]


@pytest.mark.parametrize("name", PER_LAUNCH)
def test_every_layout_gives_the_same_launches(name):
    outcome = read(TEXTS[name])
    assert (outcome.status, outcome.captures[0].about.is_replayed) == ("ok", True)
    assert column(outcome, "kernel") == [GEMM, NORM, GEMM]
    assert column(outcome, "category") == ["gemm", "norm", "gemm"]
    assert column(outcome, "duration_ns") == column(outcome, "total_ns", "kernel_times") == DURATIONS
    assert column(outcome, "compute_throughput_pct") == [81.25, 12, 80.75]


def test_the_raw_page_gives_dram_bytes_and_the_gpu():
    outcome = read(TEXTS["raw.csv"])
    assert column(outcome, "dram_bytes") == [200_500_000, 1_502_000, 200_500_000]
    assert column(outcome, "dram_gbps")[1] == pytest.approx(1_502_000 / 4_610)
    assert outcome.captures[0].about.processes == [Process(None, "gpu-07", 4410, 0, "Simulated H100")]
    assert read(TEXTS["raw.csv"].replace("gpu-07", "127.0.0.1")).captures[0].about.processes[0].node is None


@pytest.mark.parametrize("name", ["details.csv", "details.txt", "details_2021_decimal_comma.txt"])
def test_details_are_in_base_units(name):
    outcome = read(TEXTS[name])
    first = [(row["metric"], row["value"], row["unit"], row["text_value"]) for row in rows(outcome, "kernel_metrics")]
    assert first[:8] == [
        ("SM Frequency", 1.75e9, "hz", None),
        ("Memory Throughput", 64, "%", None),
        ("Duration", 1_250_500, "ns", None),
        ("Compute (SM) Throughput", 81.25, "%", None),
        ("Memory Throughput", 160.25e9, "byte/s", None),
        ("L2 Compression Ratio", 0, None, None),
        ("Function Cache Configuration", None, None, "CachePreferNone"),
        ("Achieved Occupancy", 48.5, "%", None),
    ]
    assert (column(outcome, "memory_throughput_pct")[0], column(outcome, "dram_gbps")[0]) == (64, 160.25)


@pytest.mark.parametrize("name", ["details.csv", "details.txt"])
def test_advice_is_kept(name):
    (finding,) = rows(read(TEXTS[name]), "kernel_findings")
    assert (finding["launch_id"], finding["severity"], finding["speedup_pct"]) == (0, "OPT", 37.5)
    assert finding["description"].startswith("Few warps") and finding["description"].endswith("128 registers.")


@pytest.mark.parametrize("name", SUMMARIES)
def test_a_summary_gives_estimated_totals(name):
    times = rows(read(TEXTS[name]), "kernel_times")
    assert [(row["launches"], row["total_ns"], row["min_ns"], row["max_ns"], row["basis"]) for row in times] == [
        (2, 2_500_000, 1_249_500, 1_250_500, "estimated"),
        (1, 4_610, 4_610, 4_610, "estimated"),
    ]


@pytest.mark.parametrize("facts", [", Invocations 1,024", ", Block Size 256, Grid Size 64, 1024 invocations"])
def test_other_spellings_of_a_summary(facts):
    text = TEXTS["summary.txt"].replace(" (64, 2, 1)x(256, 1, 1), Device 0, CC 9.0, Invocations 2", facts)
    assert [(row["kernel"], row["launches"]) for row in rows(read(text), "kernel_times")] == [(GEMM, 1024), (NORM, 1)]


def test_a_value_is_read_without_its_instances():
    assert column(read(TEXTS["gui_transposed.csv"]), "value", "kernel_metrics")[7] == 81_920


@pytest.mark.parametrize("failed", ["nan", "(!) nan", "n/a"])
def test_a_failed_launch_counts_and_has_no_time(failed):
    outcome = read("==ERROR== LaunchFailed\n" + TEXTS["details.csv"].replace("4,610", failed))
    assert column(outcome, "duration_ns") == [1_250_500, None, 1_249_500]
    assert column(outcome, "basis", "kernel_times") == ["exact", "estimated", "exact"]
    assert outcome.status == "partial"
    assert "failed to launch" in outcome.message and "no duration for 1 of 3" in outcome.message


def test_a_duration_without_a_unit_is_not_guessed():
    outcome = read("\n".join(line for line in TEXTS["raw.csv"].split("\n") if not line.startswith('""')))
    assert column(outcome, "duration_ns") == [None] * 3
    assert "no unit" in outcome.message


def test_metrics_under_a_lost_kernel_line_go_to_no_other_launch():
    outcome = read(TEXTS["details.txt"].replace("(512, 1, 1)x(256, 1, 1), Context", "garbled"))
    assert (outcome.status, column(outcome, "duration_ns")) == ("partial", [1_250_500, 1_249_500])


def test_ids_that_pandas_saved_as_floats():
    outcome = read(TEXTS["raw.csv"].replace('","4410"', '.0","4410.0"'))
    assert (column(outcome, "launch_id"), outcome.captures[0].about.processes[0].pid) == ([0, 1, 2], 4410)


def test_text_that_went_through_grep():
    kept = [line for line in TEXTS["details.txt"].splitlines(True) if "Context" in line or "Duration" in line]
    assert column(read("".join(kept)), "duration_ns") == DURATIONS


def test_the_innermost_nvtx_range_is_kept():
    ranges = '"4410 ""<default domain>:step:none:none""  ""train:mlp:up:none:none"" ",'
    text = TEXTS["details.csv"].replace('"Host Name",', '"Host Name","thread Domain:Push/Pop_Range",')
    assert set(column(read(text.replace('"gpu-07",', f'"gpu-07",{ranges}')), "nvtx_range")) == {"train:mlp:up"}


@pytest.mark.parametrize("name", ["raw.csv", "details.txt"])
def test_two_runs_in_a_log_are_two_captures(name):
    assert [capture.about.name for capture in read(TEXTS[name] * 2).captures] == ["capture 1", "capture 2"]


def test_a_log_without_results_gives_the_export_command():
    outcome = read("==PROF== Connected to process 1 (app)\n==PROF== Report: /tmp/a.ncu-rep\n")
    assert outcome.status == "empty" and "ncu --import" in outcome.message


def test_a_log_that_only_speaks_of_kernels_is_not_claimed():
    assert read("Kernel Name: gemm, ID 4\ncache@1 served 12 keys, 10 invocations\n").status == "unrecognized"


@pytest.mark.parametrize(
    ("printed", "base"),
    [
        ("msecond", ("ns", 1e6)),
        ("Kbyte/block", ("byte/block", 1e3)),
        ("Tbyte/second", ("byte/s", 1e12)),
        ("sector/us", ("sector/s", 1e6)),
        ("Ghz", ("hz", 1e9)),
        ("inst/cycle", ("inst/cycle", 1)),
        ("", (None, 1)),
    ],
)
def test_base_units(printed, base):
    assert base_unit(printed) == base


@pytest.mark.parametrize("name", TEXTS)
@given(data=st.data())
def test_a_cut_file_gives_no_wrong_value(name, data):
    def values(text):
        found = rows(read(text), "kernel_metrics")
        return {(row["launch_id"], row["metric"], row["value"]) for row in found if row["value"] is not None}

    text = TEXTS[name]
    assert values(text[: data.draw(st.integers(0, len(text)))]) <= values(text)


@needs_shared
def test_the_real_sample():
    outcome = read(SHARED / "samples/ncu_raw_one_line.txt")
    durations = column(outcome, "duration_ns")
    assert (outcome.status, len(durations), sum(durations)) == ("ok", 41, 481_611_200)
    metrics = rows(outcome, "kernel_metrics")
    assert [row["value"] for row in metrics if row["metric"] == "gpu__time_duration.sum"] == durations


@needs_shared
def test_real_reports():
    for case in json.loads((SHARED / "corpus/cases.json").read_text()):
        if case["file"].startswith(("ncu/", "rocprof/")):
            times = rows(read(SHARED / "corpus" / case["file"]), "kernel_times")
            assert {name: sum(row[name] or 0 for row in times) for name in case["expect"]} == case["expect"], case[
                "file"
            ]


def test_an_error_line_is_not_quoted():
    outcome = read("==ERROR== Cannot open /home/ada/run?token=hunter2\n" + TEXTS["details.csv"])
    assert (outcome.status, "ncu reported an error" in outcome.message, "ada" in outcome.message) == (
        "partial", True, False
    )  # fmt: skip


def test_the_raw_page_gives_the_gpus_address():
    parts = ",".join(f"device__attribute_pci_{part}_id" for part in ("domain", "bus", "device"))
    outcome = read(f"ID,Process ID,Kernel Name,{parts}\n0,7,gemm,1,203,0\n1,7,gemm,nan,nan,nan\n")
    assert [process.pci_bus_id for process in outcome.captures[0].about.processes] == ["0001:cb:00.0"]


def test_metrics_past_the_limit_are_left_out_and_launches_are_not():
    outcome = read(TEXTS["raw.csv"], Limits(in_memory_bytes=len(TEXTS["raw.csv"])))
    assert (outcome.status, column(outcome, "duration_ns"), rows(outcome, "kernel_metrics")) == (
        "partial",
        DURATIONS,
        [],
    )
    assert "limits.in_memory_bytes" in outcome.message


@pytest.mark.parametrize("label", ["{}: ", "[1,{}]<stdout>:", "[{}] ", "gpu-{}: "])
@pytest.mark.parametrize("name", ["raw.csv", "details.csv", "details.txt"])
def test_ranks_that_printed_at_once_are_read_apart_by_their_labels(name, label):
    lines = ("==PROF== Connected to process 4410\n" + TEXTS[name]).splitlines(True)
    outcome = read("".join(label.format(rank) + line for line in lines for rank in (0, 1)))
    assert (outcome.status, len(outcome.captures)) == ("ok", 2)
    assert (column(outcome, "kernel"), column(outcome, "duration_ns")) == ([GEMM, NORM, GEMM] * 2, DURATIONS * 2)
