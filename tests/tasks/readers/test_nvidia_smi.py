from datetime import UTC, datetime

import pytest

from support.fuzzing import fuzzed
from support.reading import read, rows
from support.shared import FIXTURES, SHARED, needs_shared

FILES = sorted((FIXTURES / "nvidia_smi").iterdir())
TEXT, XML, CSV = (file.read_text() for file in FILES)
each_file = pytest.mark.parametrize("file", FILES, ids=lambda file: file.name)


def samples(report):
    return [
        {key: value for key, value in row.items() if value is not None} for row in rows(read(report), "gpu_samples")
    ]


@each_file
def test_every_rendering_gives_the_same_rows(file):
    common = {"process": 0, "sampled_at": datetime(2026, 10, 1, 2, tzinfo=UTC), "driver_version": "550.00.01"}
    braked, failing = samples(file)
    assert braked == common | {
        "pci_bus_id": "0000:07:00.0",
        "gpu_uuid": "GPU-11111111-2222-3333-4444-555555555555",
        "is_slowed": True,
        "slowdown_reasons": "power brake",
        "is_power_capped": False,
        "sm_clock_mhz": 495,
        "max_sm_clock_mhz": 1980,
        "memory_clock_mhz": 2600,
        "temperature_celsius": 63,
        "power_watts": 212.5,
        "power_limit_watts": 700,
        "utilization_pct": 99,
        "used_memory_bytes": 1 << 30,
        "total_memory_bytes": 80 << 30,
        "has_memory_fault": False,
        "corrected_errors": 7,
        "uncorrected_errors": 0,
        "lifetime_uncorrected_errors": 2,
        "is_repair_pending": False,
        "has_repair_failed": False,
    }
    flags = {"is_slowed": False, "is_power_capped": True, "is_repair_pending": True, "has_memory_fault": True}
    assert failing == common | {"pci_bus_id": "0000:0a:00.0"} | flags


@each_file
def test_snapshots_may_follow_each_other(file):
    later = file.read_text().replace("02:00:00", "03:00:00")
    assert [row["sampled_at"].hour for row in samples(file.read_text() + later)] == [2, 2, 3, 3]


@pytest.mark.parametrize(
    ("bits", "reasons"),
    [(0x5, None), (0x8, "hardware slowdown"), (0x20, "overheating"), (0xC8, "power brake, overheating")],
)
def test_only_heat_and_hardware_slow_a_gpu(bits, reasons):
    (row,) = samples(f"index, clocks_throttle_reasons.active\n0, 0x{bits:016X}\n")
    assert (row["is_slowed"], row.get("slowdown_reasons")) == (bool(reasons), reasons)


def test_what_is_not_stated_is_not_healthy():
    assert samples("index, temperature.gpu\n3, 50\n") == [{"process": 0, "gpu_index": 3, "temperature_celsius": 50}]


def test_a_logs_lines_are_no_gpus():
    outcome = read("name, temperature.gpu, power.draw [W]\nSimulated GPU, 50, 70.5\nstarting\nloss, lr, step\n")
    assert (outcome.status, len(rows(outcome, "gpu_samples"))) == ("ok", 1)


@pytest.mark.parametrize("text", [XML, CSV], ids=["xml", "csv"])
def test_a_cut_file_keeps_its_whole_gpus(text):
    outcome = read(text[: text.index("0A:00.0") + 40])
    assert (outcome.status, rows(outcome, "gpu_samples")) == ("partial", rows(read(text), "gpu_samples")[:1])


def test_no_entity_is_resolved(tmp_path):
    (secret := tmp_path / "secret").write_text("hunter2")
    for declaration in (f'SYSTEM "{secret.as_uri()}"', '"hunter2"'):
        hostile = XML.replace('SYSTEM "nvsmi_device_v12.dtd"', f"[<!ENTITY name {declaration}>]")
        outcome = read(hostile.replace("Simulated GPU", "&name;"))
        assert not outcome.captures
        assert "malformed" in outcome.message


def test_endless_gpus_are_refused():
    assert "over 1,000 GPUs" in read("<nvidia_smi_log>" + "<gpu>" * 2000).message


def test_a_lost_gpu_is_reported():
    lost = "Unable to determine the device handle for GPU0000:0B:00.0: Unknown Error\n"
    assert [read(text).status for text in (lost, TEXT + lost)] == ["empty", "partial"]
    assert "could not reach a GPU" in read(lost).message


def test_several_nodes_output_is_not_given_to_one():
    outcome = read("".join(f"{node}: {line}\n" for node in ("gpu-01", "gpu-02") for line in TEXT.splitlines()))
    assert (outcome.status, "a file of its own" in outcome.message) == ("empty", True)


@each_file
def test_damage_gives_rows_or_a_refusal(file):
    found = [row for outcome in fuzzed(file) for row in rows(outcome, "gpu_samples")]
    assert len(found) > 10
    assert all(row["is_slowed"] == bool(row["slowdown_reasons"]) for row in found if row["is_slowed"] is not None)


@needs_shared
def test_real_text_and_csv_of_one_gpu_agree():
    (text,), (csv,) = (
        samples(SHARED / f"evidence/nvidia_smi/h200_{name}") for name in ("driver590.txt", "query_gpu.csv")
    )
    moving = {"sampled_at", "power_watts", "memory_temperature_celsius"}
    assert len(text) == 22
    assert {key for key in text if text[key] != csv[key]} == moving
