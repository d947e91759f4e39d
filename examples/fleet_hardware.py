"""The simulated fleet's GPU snapshots, kernel log and sacct dumps, and one profile from an AMD node."""

from datetime import UTC, date, datetime, time, timedelta

from fleet_allocations import records

from support.hardware import SACCT_HEADER, allocation, rocpd, rocpd_process, snapshot, xid_line
from support.simulator_traces import GPU_NAME

FIRST_NIGHT = date(2026, 10, 1)
BAD_ACCESS = datetime(2026, 10, 3, 1, 12, 40, tzinfo=UTC)


def snapshots(night):
    """The slow node, and a healthy one beside it."""
    for node, braked in (("gpu-05", ()), ("gpu-06", (0,) if night.slowdown > 1 else ())):
        yield f"node={node}/nvidia-smi.csv", snapshot(datetime.combine(night.day, time(2)), GPU_NAME, 4, braked)


def kernel_log(night):
    """One application's fault, which dmesg then repeats for some nights."""
    if 0 <= (night.day - BAD_ACCESS.date()).days < 3:
        yield "node=gpu-03/kernel.log", xid_line(f"[{BAD_ACCESS:%a %b %d %H:%M:%S %Y}]", 31, bus="12")


def scheduler(night):
    """`pretrain` runs from 01:00 to 21:00, and the dump is taken at 06:00."""

    def pretrain(day, state, end, hours):
        job = 4812000 + 37 * (day - FIRST_NIGHT).days
        return allocation(job, state, f"{day}T01:00:00", end, 3600 * hours, "gpu-[05-08]")

    before = night.day - timedelta(1)
    ended = pretrain(before, "COMPLETED", f"{before}T21:00:00", 20) if before >= FIRST_NIGHT else ""
    yield "sacct.txt", SACCT_HEADER + ended + records(before) + pretrain(night.day, "RUNNING", "Unknown", 5)


def hardware(night):
    for source in (snapshots, kernel_log, scheduler):
        yield from ((name, text.encode()) for name, text in source(night))
    if night.day == FIRST_NIGHT:
        starts = range(10**12, 10**12 + 20 * 500_000, 500_000)
        launches = [("Cijk_simulated_gemm", 0, start, start + 420_000) for start in starts]
        yield "run=amd-trial/mi-01/700_results.db.gz", rocpd(rocpd_process(launches))
