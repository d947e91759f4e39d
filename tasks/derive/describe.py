"""The rows that describe reports and runs."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

import msgspec
import pyarrow as pa

from ...schemas.common import OWNERS
from ...schemas.runs import REPORTS, RUN_LABELS, RUN_REPORTS, RUNS, STATED_RUNS
from ..extract.report import ARCHIVE
from ..identity.advice import is_by_product, notes_on
from ..identity.hosts import node_named
from ..identity.placed import Placed
from ..identity.runs import Run
from ..options import HostMaps
from .derivation import Tables
from .gather import Captures

Value = TypeVar("Value")


def describe_reports(
    reports: Sequence[Placed], first_runs: Mapping[str, str], failures: Mapping[str, str], maps: HostMaps
) -> pa.Table:
    """By URI, `first_runs` has each report's run, and `failures` why one that was read has no rows after all."""
    rows = []
    for placed in (placed for placed in reports if placed.report.status != ARCHIVE):
        report = placed.report
        status, message = report.status, report.message
        if placed.duplicate_of:
            status, message = "duplicate", f"the same report as {placed.duplicate_of}"
        elif report.uri in failures:
            status, message = "failed", failures[report.uri]
        weighed = (position for position, outline in enumerate(report.captures) if outline.weights)
        rows.append(
            {
                "report_id": placed.report_id,
                "uri": report.uri,
                "format": report.format,
                "status": status,
                "message": message,
                "notes": "; ".join(filter(None, [report.notes, *notes_on(placed)])) or None,
                "is_by_product": is_by_product(report),
                "run_id": first_runs.get(report.uri),
                "node": node_named(placed.label("node"), placed.label("pod"), maps, placed.run_date),
                "model": placed.label("model") or _sole(map(placed.model_of, weighed)),
                "size_bytes": report.size,
                "content_hash": report.content_hash,
                "modified_at": int(report.modified * 1000),
                "reader_version": report.reader_version,
                "labels": _json({key: label.value for key, label in placed.labels.items()}),
                "label_origins": _json({key: label.origin for key, label in placed.labels.items()}),
            }
        )
    return REPORTS.from_rows(rows)


def first_runs(runs: Sequence[Run]) -> dict[str, str]:
    in_file_order = ((own.position, own.placed.uri, run.run_id) for run in runs for own in run.renderings)
    return {uri: run_id for _, uri, run_id in sorted(in_file_order, reverse=True)}


def describe_runs(runs: Sequence[Run], captures: Captures) -> Tables:
    return {
        STATED_RUNS: RUNS.from_rows(_run_row(run, captures) for run in runs),
        OWNERS.name: OWNERS.from_rows(map(_owner, runs)),
        RUN_REPORTS.name: _run_reports(runs),
        RUN_LABELS.name: _run_labels(runs),
    }


def _owner(run: Run) -> dict[str, str | None]:
    labels = {key: _sole(own.placed.label(key) for own in run.renderings) for key in ("team", "cluster")}
    return {"run_id": run.run_id, "job": run.job if run.is_of_job else None, **labels}


def _run_reports(runs: Sequence[Run]) -> pa.Table:
    return RUN_REPORTS.from_rows(
        {"run_id": run.run_id, "report_id": rendering.placed.report_id, "is_counted": rendering is capture.richest}
        for run in runs
        for capture in run.captures
        for rendering in capture.renderings
    )


def _run_labels(runs: Sequence[Run]) -> pa.Table:
    origins: dict[tuple[str, str, str], str] = {}
    for run in runs:
        for rendering in run.renderings:
            for key, (value, origin) in rendering.placed.labels.items():
                if key not in ("rank", "date"):
                    origins.setdefault((run.run_id, key, value), origin)
    return RUN_LABELS.from_rows(
        {"run_id": run_id, "label": key, "value": value, "origin": origin}
        for (run_id, key, value), origin in origins.items()
    )


def _run_row(run: Run, captures: Captures) -> dict[str, object]:
    compared = [capture for capture in run.captures if capture.is_compared] or run.own_captures
    renderings = [rendering for capture in run.own_captures for rendering in capture.renderings]
    abouts = [captures[rendering.placed.report.facts][rendering.position].about for rendering in renderings]
    ranks = [rank for capture in compared for rank in run.ranks[capture]]
    nodes = {rank.node for rank in ranks} - {None}
    labels = _agreed({key: label.value for key, label in r.placed.labels.items()} for r in renderings)
    steps = sorted(about.step_ns for about in abouts if about.step_ns is not None)
    steps = steps or [own.about.step_ns for own in run.renderings if own.about.step_ns][:1]
    weighed = next((about for about in abouts if about.weight_bytes is not None), None)
    return {
        "run_id": run.run_id,
        "run_name": run.name,
        "job": run.job if run.is_of_job else None,
        "format": compared[0].richest.placed.report.format,
        "node": _sole(nodes),
        "model": _sole(capture.model for capture in run.captures),
        "gpu_name": " + ".join(sorted({rank.gpu_name for rank in ranks if rank.gpu_name})) or None,
        "captured_at": min((about.captured_at for about in abouts if about.captured_at), default=None),
        "node_count": len(nodes) or None,
        "rank_count": len({rank.rank for rank in ranks} - {None}) or None,
        "world_size": _sole(about.world_size for about in abouts),
        "report_count": len({rendering.placed.uri for rendering in run.renderings}),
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
