"""The rows that describe reports and runs."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

import msgspec
import pyarrow as pa

from ...schemas.common import OWNERS
from ...schemas.runs import REPORTS, RUN_LABELS, RUN_REPORTS, RUNS, STATED_RUNS
from ..identity.advice import is_by_product, unmatched_layout
from ..identity.entries import Entry
from ..identity.hosts import node_named
from ..identity.reports import ARCHIVE
from ..identity.runs import Run
from ..options import HostMaps
from .derivation import Tables
from .gather import Captures

Value = TypeVar("Value")


def describe_reports(
    entries: Sequence[Entry], first_runs: Mapping[str, str], failures: Mapping[str, str], maps: HostMaps
) -> pa.Table:
    """By key, `first_runs` has each report's run, and `failures` why one that was read has no rows after all."""
    rows = []
    for entry in (entry for entry in entries if entry.report.status != ARCHIVE):
        report = entry.report
        status, message = report.status, report.message
        if entry.duplicate_of:
            status, message = "duplicate", f"the same report as {entry.duplicate_of}"
        elif entry.key in failures:
            status, message = "failed", failures[entry.key]
        notes = [report.notes, "its file has since been overwritten" if entry.is_overwritten else None]
        if layout := unmatched_layout(report):
            notes.append(f"its path does not match the layout {layout}")
        weighed = (position for position, outline in enumerate(report.captures) if outline.weights)
        rows.append(
            {
                "report_id": entry.report_id,
                "uri": report.uri,
                "format": report.format,
                "status": status,
                "message": message,
                "notes": "; ".join(filter(None, notes)) or None,
                "is_by_product": is_by_product(report),
                "run_id": first_runs.get(entry.key),
                "node": node_named(entry.label("node"), entry.label("pod"), maps, entry.run_date),
                "model": entry.label("model") or _sole(map(entry.model_of, weighed)),
                "size_bytes": report.size,
                "content_hash": report.content_hash,
                "modified_at": int(report.modified * 1000),
                "reader_version": report.reader_version,
                "labels": _json({key: label.value for key, label in entry.labels.items()}),
                "label_origins": _json({key: label.origin for key, label in entry.labels.items()}),
            }
        )
    return REPORTS.from_rows(rows)


def first_runs(runs: Sequence[Run]) -> dict[str, str]:
    in_file_order = ((r.position, r.entry.key, run.run_id) for run in runs for r in run.renderings)
    return {key: run_id for _, key, run_id in sorted(in_file_order, reverse=True)}


def describe_runs(runs: Sequence[Run], captures: Captures) -> Tables:
    return {
        STATED_RUNS: RUNS.from_rows(_run_row(run, captures) for run in runs),
        OWNERS.name: OWNERS.from_rows(map(_owner, runs)),
        RUN_REPORTS.name: _run_reports(runs),
        RUN_LABELS.name: _run_labels(runs),
    }


def _owner(run: Run) -> dict[str, str | None]:
    labels = {key: _sole(entry.label(key) for entry in run.entries) for key in ("team", "cluster")}
    return {"run_id": run.run_id, "job": run.job if run.is_of_job else None, **labels}


def _run_reports(runs: Sequence[Run]) -> pa.Table:
    return RUN_REPORTS.from_rows(
        {"run_id": run.run_id, "report_id": rendering.entry.report_id, "is_counted": rendering is capture.richest}
        for run in runs
        for capture in run.captures
        for rendering in capture.renderings
    )


def _run_labels(runs: Sequence[Run]) -> pa.Table:
    origins: dict[tuple[str, str, str], str] = {}
    for run in runs:
        for rendering in run.renderings:
            for key, (value, origin) in rendering.entry.labels.items():
                if key not in ("rank", "date"):
                    origins.setdefault((run.run_id, key, value), origin)
    return RUN_LABELS.from_rows(
        {"run_id": run_id, "label": key, "value": value, "origin": origin}
        for (run_id, key, value), origin in origins.items()
    )


def _run_row(run: Run, captures: Captures) -> dict[str, object]:
    compared = [capture for capture in run.captures if capture.is_compared] or run.main_captures
    renderings = [rendering for capture in run.main_captures for rendering in capture.renderings]
    abouts = [captures[rendering.entry.report.facts][rendering.position].about for rendering in renderings]
    ranks = [rank for capture in compared for rank in run.ranks[capture]]
    nodes = {rank.node for rank in ranks} - {None}
    labels = _agreed({key: label.value for key, label in r.entry.labels.items()} for r in renderings)
    steps = sorted(about.step_ns for about in abouts if about.step_ns is not None)
    steps = steps or [r.about.step_ns for r in run.renderings if r.about.step_ns][:1]
    weighed = next((about for about in abouts if about.weight_bytes is not None), None)
    return {
        "run_id": run.run_id,
        "run_name": run.name,
        "job": run.job if run.is_of_job else None,
        "format": compared[0].richest.entry.report.format,
        "node": _sole(nodes),
        "model": _sole(capture.model for capture in run.captures),
        "gpu_name": " + ".join(sorted({rank.gpu_name for rank in ranks if rank.gpu_name})) or None,
        "captured_at": min((about.captured_at for about in abouts if about.captured_at), default=None),
        "node_count": len(nodes) or None,
        "rank_count": len({rank.rank for rank in ranks} - {None}) or None,
        "world_size": _sole(about.world_size for about in abouts),
        "report_count": len(run.entries),
        "is_replayed": all(capture.lead.about.is_replayed for capture in compared),
        "step_ns": (steps[len(steps) // 2] + steps[(len(steps) - 1) // 2]) // 2 if steps else None,
        "weight_bytes": weighed and weighed.weight_bytes,
        "weight_bandwidth_gbps": weighed and weighed.weight_bandwidth_gbps,
        "batch_settings": _json(_agreed(about.batch_settings for about in abouts)),
        "attributes": _json(_agreed(about.attributes for about in abouts)),
        "scheduler_id": run.scheduler_id if run.is_of_job else None,
        "labels": _json(labels | {"date": run.run_date}),
    }


def _sole(values: Iterable[Value | None]) -> Value | None:
    known = set(values) - {None}
    return known.pop() if len(known) == 1 else None


def _agreed(mappings: Iterable[Mapping[str, str]]) -> dict[str, str]:
    values: dict[str, str | None] = {}
    for mapping in mappings:
        for key, value in mapping.items():
            values[key] = value if values.get(key, value) == value else None
    return {key: value for key, value in values.items() if value is not None}


def _json(values: Mapping[str, str]) -> str | None:
    return msgspec.json.encode(values, order="sorted").decode() if values else None
