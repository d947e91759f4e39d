"""What the benchmarks share: their options, the commands that they time, and the table that they print."""

import argparse
import shutil
import subprocess
from functools import cache
from statistics import median

from measure import Measured, measure

from support.servers import BIN
from support.shared import ROOT

OPTIONS = argparse.Namespace()
LAUNCHES = "SELECT sum(launches) FROM kernel_stats"
_FIRST_RELEASE = "9ac1e99"


def ingest(source, out, workers=2, env=None, program=BIN / "fleetprof"):
    return measure(program, "ingest", source, "--out", out, "--workers", workers, env=env)


@cache
def first_release():
    """Its command, in an environment of its own."""
    folder = OPTIONS.work / "first-release"
    if not folder.exists():
        subprocess.run(["git", "clone", "--quiet", "--no-checkout", ROOT, folder], check=True)
    subprocess.run(["git", "checkout", "--quiet", _FIRST_RELEASE], cwd=folder, check=True)
    subprocess.run(["uv", "sync", "-q", "--frozen", "--no-dev", "--no-editable"], cwd=folder, check=True)
    return folder / ".venv/bin/fleetprof"


def fresh(name="out"):
    shutil.rmtree(OPTIONS.work / name, ignore_errors=True)
    return OPTIONS.work / name


def medians(attempt):
    """`attempt` returns several measurements."""
    columns = zip(*(attempt() for _ in range(OPTIONS.repeats)), strict=True)
    return [Measured(*map(median, zip(*(run[:-1] for run in runs), strict=True))) for runs in columns]


def show(what, figure, target="", detail=""):
    print(f"| {what} | {figure} | {target} | {detail} |", flush=True)


def compare(what, ours, baseline, target="", field="seconds"):
    one, other, unit = getattr(ours, field), getattr(baseline, field), "MB" if field.endswith("mb") else "s"
    digits = int(unit == "s")
    show(what, f"{one / other:.2f}×", target, f"{one:.{digits}f} {unit} against {other:.{digits}f} {unit}")


def megabytes(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) / 1e6
