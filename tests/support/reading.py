"""Reads one report as the pipeline does, without a cluster."""

from dataclasses import replace
from pathlib import Path
from zoneinfo import ZoneInfo

from fleetprof.tasks.derive.interpret import interpreted
from fleetprof.tasks.readers.content import Content
from fleetprof.tasks.readers.dispatch import read_report


def read(report, limits=None, timezone="UTC"):
    """The outcome for a path, bytes or text, with its kernels classified."""
    if isinstance(report, Path):
        report = report.read_bytes()
    data = report.encode() if isinstance(report, str) else report
    outcome = read_report(Content.of(data, limits, ZoneInfo(timezone)))
    return replace(outcome, captures=[interpreted(capture) for capture in outcome.captures])


def rows(outcome, table):
    """One fact table's rows, of all captures, as dictionaries."""
    return [row for capture in outcome.captures if table in capture.tables for row in capture.tables[table].to_pylist()]
