from datetime import UTC, datetime

import pytest

from fleetprof.tasks.readers import kernel_log
from support.fuzzing import fuzzed
from support.hardware import xid_line
from support.reading import read, rows
from support.shared import FIXTURES

JOURNAL = FIXTURES / "kernel_log/journal.log"
MOMENT = datetime(2026, 10, 1, 2, 3, 4, tzinfo=UTC)
NO_YEAR = MOMENT.replace(year=2000)


def errors(report, *columns):
    outcome = read(report)
    hosts = outcome.captures[0].about.processes
    found = (row | {"node": hosts[row["process"]].node} for row in rows(outcome, "logged_gpu_errors"))
    return [tuple(row[column] for column in columns) for row in found]


def test_lines_make_bursts_by_host_gpu_and_code():
    assert errors(JOURNAL, "node", "pci_bus_id", "xid", "sxid", "line_count", "gpu_uuid") == [
        ("gpu-01", "0000:07:00.0", 119, None, 3, "GPU-11111111-2222-3333-4444-555555555555"),
        ("gpu-01", "0000:07:00.0", 119, None, 1, "GPU-11111111-2222-3333-4444-555555555555"),
        ("gpu-02", "0000:07:00.0", 31, None, 1, None),
        ("gpu-02", "0000:c1:00.0", None, 20034, 1, None),
    ]
    outcome = read(JOURNAL)
    assert outcome.captures[0].about.captured_at == datetime(2026, 10, 1, 5, tzinfo=UTC)
    assert "hunter2" not in repr((outcome, rows(outcome, "logged_gpu_errors")))


@pytest.mark.parametrize(
    ("prefix", "node", "moment", "uptime_ns"),
    [
        ("", None, None, None),
        ("[   12.000345]", None, None, 12_000_345_000),
        ("\x1b[32m[   12.000345] \x1b[0m", None, None, 12_000_345_000),
        ("[    1.000000] cut\n" + "\0" * 2000 + "[   12.000345]", None, None, 12_000_345_000),
        ("4,901,12000345,-;", None, None, 12_000_345_000),
        ("[Thu Oct  1 02:03:04 2026]", None, MOMENT, None),
        ("kern  :warn  : 2026-10-01T04:03:04,000000+02:00", None, MOMENT, None),
        ("gpu-01: [   12.000345]", "gpu-01", None, 12_000_345_000),
        ("Oct  1 02:03:04 gpu-01 kernel: [   12.000345]", "gpu-01", NO_YEAR, 12_000_345_000),
        ("Oct 01 02:03:04 kernel:", None, NO_YEAR, None),
        ("Oct 01 02:03:04 localhost kernel:", None, NO_YEAR, None),
        ("Thu 2026-10-01 02:03:04 UTC gpu-01.example kernel:", "gpu-01.example", MOMENT, None),
        ("<4>1 2026-10-01T02:03:04Z gpu-01 kernel - - -", "gpu-01", MOMENT, None),
        (f"{MOMENT.timestamp():.6f} gpu-01 kernel:", "gpu-01", MOMENT, None),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_each_prefix_gives_what_it_states(prefix, node, moment, uptime_ns):
    assert errors(xid_line(prefix, 79), "node", "occurred_at", "uptime_ns") == [(node, moment, uptime_ns)]


@pytest.mark.parametrize(
    "message",
    [
        "NVRM: Xid (0000:3B:00): 79, simulated",
        "NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus.",
        "NVRM: GPU at 0000:3b:00.0 has fallen off the bus.",
        "NVRM: The NVIDIA GPU 0000:3b:00.0\n   NVRM: (simulated) has\n   NVRM: fallen off the bus and is silent",
    ],
)
def test_a_lost_gpu_is_one_error_however_it_is_worded(message):
    found = errors(f"Oct  1 02:03:04 gpu-01 kernel: {message}\n", "node", "pci_bus_id", "xid", "occurred_at")
    assert found == [("gpu-01", "0000:3b:00.0", 79, NO_YEAR)]


@pytest.mark.parametrize(
    "text",
    [
        "[    1.000000] eth0: XID 641\n[    2.000000] eth0: up\n",
        "Oct  1 02:03:04 gpu-01 kernel: eth0: up\n",
        "[Thu Oct  1 02:03:04 2026] NVRM: loading a simulated driver\n",
    ],
)
def test_a_healthy_log_is_no_problem(text):
    outcome = read(text)
    assert (outcome.status, outcome.reader.format, outcome.row_count) == ("ok", "kernel_log", 0)


def test_a_jobs_log_that_quotes_the_kernel_stays_the_jobs():
    log = min((FIXTURES / "nccl_log").iterdir())
    outcome = read(xid_line("[ 1.000000]", 79) + log.read_text())
    assert [(own.about, own.tables) for own in outcome.captures] == [
        (own.about, own.tables) for own in read(log).captures
    ]
    assert "also holds kernel_log output" in outcome.message


def test_a_cut_code_is_no_other_code():
    outcome = read(xid_line("[ 1.000000]", 31) + "[ 2.000000] NVRM: Xid (PCI:0000:17:00): 11")
    assert [row["xid"] for row in rows(outcome, "logged_gpu_errors")] == [31]
    assert (outcome.status, "line 2" in outcome.message) == ("partial", True)


def test_too_many_incidents_are_refused(monkeypatch):
    monkeypatch.setattr(kernel_log, "_MOST_BURSTS", 3)
    assert "over 3 incidents" in read(JOURNAL).message


def test_damage_gives_rows_or_a_refusal():
    found = [row for outcome in fuzzed(JOURNAL, 300) for row in rows(outcome, "logged_gpu_errors")]
    assert len(found) > 300
    assert all(row["line_count"] > 0 and (row["xid"] is None) != (row["sxid"] is None) for row in found)
