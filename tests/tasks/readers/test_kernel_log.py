from datetime import UTC, datetime

import pytest

from fleetprof.tasks.readers.formats import kernel_log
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
        *(
            (f"{month} 01 02:03:04 gpu-01 kernel:", "gpu-01", NO_YEAR, None)
            for month in ("oct.", "Okt", "ott", "out", "окт", "paź", "10月", "10월")
        ),
        ("juil. 01 02:03:04 gpu-01 kernel:", "gpu-01", NO_YEAR.replace(month=7), None),
        ("[mar. déc.  1 02:03:04 2026]", None, MOMENT.replace(month=12), None),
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
    (capture,), (alone,) = outcome.captures, read(log).captures
    assert (capture.about, capture.tables["rank_links"]) == (alone.about, alone.tables["rank_links"])
    assert "also holds kernel_log output" in outcome.message


@pytest.mark.parametrize(
    ("message", "found"),
    [
        ("NVRM: Xid (PCI:0000:3b:00 GPU-I:02 GPU-CI:00): 95, pid=1, name=a$b, simulated", (95, None, None)),
        ("NVRM: GPU 0000:3b:00.0: RmInitAdapter failed! (0x1:0x2:3)", (None, None, "failed_to_start")),
        ("NVRM: GPU 0000:3b:00.0: rm_init_adapter failed, device minor number 0", (None, None, "failed_to_start")),
        ("NVRM: BAR0 is 0M @ 0x0 (PCI:0000:3b:00.0)", (None, None, "failed_to_start")),
        ("NVRM: GPU 0000:3b:00.0: GPU does not have the necessary power cables.", (None, None, "no_power")),
        ("NVRM: Xid (PCI:0000:3b:00): 154, from 0x0 (None) to 0x4 (Drain and Reset)", (154, None, "needs_reset")),
        ("NVRM: Xid (PCI:0000:3b:00): 154, from 0x2 (Node Reboot Required) to 0x0 (None)", (154, None, "recovered")),
        ("nvidia-nvswitch2: SXid (PCI:0000:3b:00.0): 10004, OVERT. Shutting Down", (None, 10004, "overheated")),
        ("nvidia-nvswitch2: SXid (PCI:0000:3b:00.0): 26008, SOE Watchdog error", (None, 26008, None)),
    ],
)
def test_each_wording_gives_its_error(message, found):
    assert errors(f"[ 1.000000] {message}\n", "pci_bus_id", "xid", "sxid", "condition") == [("0000:3b:00.0", *found)]


@pytest.mark.parametrize(
    "line",
    [
        'printk("NVRM: Xid (PCI:%04x:%02x:%02x): %d, simulated");',
        'print(f"{when} {host} kernel: NVRM: Xid (PCI:0000:3b:00): 79, simulated")',
        "echo Oct 1 02:03:04 gpu-01 kernel: NVRM: Xid (PCI:0000:3b:00): 79, pid=$PID",
        '"NVRM: fallen off the bus and is silent"',
    ],
)
def test_a_template_gives_no_fault_and_no_host(line):
    outcome = read(f"{line}\n")
    assert outcome.row_count == 0
    assert not any(process.node for capture in outcome.captures for process in capture.about.processes)


def test_a_date_that_cannot_be_read_is_reported():
    outcome = read(xid_line("Xyz 01 02:03:04 gpu-01 kernel:", 79))
    assert (outcome.status, outcome.row_count, "short-iso" in outcome.message) == ("partial", 1, True)


@pytest.mark.parametrize(
    ("later", "ended_by", "boot_hours"),
    [
        ("Oct  1 05:00:00 gpu-01 kernel: Linux version 6.1.0", "restart", [5]),
        ("-- Reboot --\nOct  1 05:00:00 gpu-01 systemd[1]: starting", "restart", [5]),
        ("Oct  1 06:00:00 gpu-01 kernel: [ 3600.000000] NVRM: loading", "restart", [5]),
        ("Oct  1 02:03:05 gpu-01 kernel: [ 8999.000000] NVRM: out of order", None, []),
        ("Oct  1 01:00:00 gpu-01 kernel: Linux version 6.1.0", None, [1]),
        ("Oct  1 05:00:00 gpu-02 kernel: Linux version 6.1.0", None, [5]),
        ("Oct  1 05:00:00 gpu-01 agent[7]: Linux version 6.1.0", None, []),
        ("Linux version 6.1.0", None, []),
    ],
)
def test_only_a_later_boot_of_its_host_ends_an_error(later, ended_by, boot_hours):
    text = xid_line("Oct  1 02:03:04 gpu-01 kernel: [ 9000.000000]", 79) + later + "\n"
    assert errors(text, "ended_by") == [(ended_by,)]
    assert [row["restarted_at"].hour for row in rows(read(text), "logged_restarts")] == boot_hours


def test_a_second_dump_of_one_boot_is_no_restart():
    dump = "[ 0.000000] Linux version 6.1.0\n" + xid_line("[ 50.000000]", 79)
    assert errors(dump + dump, "line_count", "ended_by") == [(1, None)]


@pytest.mark.parametrize("filler_lines", [0, 1000])
def test_a_bug_report_gives_its_errors_and_its_snapshot(filler_lines):
    snapshot = min((FIXTURES / "nvidia_smi").iterdir()).read_text()
    outcome = read(xid_line("Oct  1 01:00:00 gpu-01 kernel:", 48) + "a setting\n" * filler_lines + snapshot)
    (capture,) = outcome.captures
    assert (outcome.status, capture.about.node) == ("ok", "gpu-01")
    assert [row["xid"] for row in rows(outcome, "logged_gpu_errors")] == [48]
    assert [row["has_memory_fault"] for row in rows(outcome, "gpu_samples")] == [False, True]
    assert capture.about.processes[rows(outcome, "gpu_samples")[0]["process"]].gpu_name == "Simulated GPU"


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
