"""What each chart shows. The page holds a chart as a table, which is its text alternative and which scripts draw."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Literal

from ...display import job_titles
from ...groups import grouped
from ..breakdown import ALL_PARTS, MeanStep
from ..query.database import Row
from .wording import metric_name

MAX_LINES = 8
_MAX_BARS = 32
_EVIDENCE = "evidence of a finding"
_LINES = ("blue", "orange", "green", "purple", "red", "brown", "pink", "grey")
_STEP_COLORS = ("blue", "amber", "green", "purple", "grey", "brown")
_STEP_PARTS = {
    column: (name[0].upper() + name[1:], color)
    for (column, name), color in zip(ALL_PARTS.items(), _STEP_COLORS, strict=True)
}
_LAYER_PARTS = {
    "attention_bytes": ("Attention", "blue"),
    "mlp_bytes": ("MLP", "green"),
    "norm_bytes": ("Norm", "amber"),
    "other_bytes": ("Other", "grey"),
}
HOUR_PARTS = {
    "productive": ("Productive", "green"),
    "startup": ("Start-up", "sky"),
    "slowed": ("Slowed", "amber"),
    "redone": ("Redone", "purple"),
    "stalled": ("Stalled", "red"),
    "unobserved": ("Unobserved", "grey"),
}
_STATUSES = {
    "ok": "green",
    "duplicate": "sky",
    "unrecognized": "grey",
    "empty": "brown",
    "partial": "amber",
    "failed": "red",
}


@dataclass(frozen=True)
class Series:
    name: str
    color: str  # a custom property of theme.css
    values: Mapping[str, float | None]  # by label
    marked: Collection[str] = ()


@dataclass(frozen=True)
class Chart:
    title: str
    kind: Literal["bars", "lines"]
    axis: str  # what the labels are; those of "Date" are drawn on a time scale
    labels: Sequence[str]
    series: Sequence[Series]
    metric: str  # its ending gives the unit
    mark: str = ""  # what a marked value is
    baseline: float | None = None
    top: float | None = None  # of the scale, where charts share one


def rank_chart(ranks: Sequence[Row]) -> Chart | None:
    timed = [rank for rank in ranks if (rank["compute_ns"] or 0) + (rank["comm_ns"] or 0) > 0]
    if len(timed) < 2:
        return None
    # In summaries the ranks may cover different numbers of steps, so only shares compare.
    is_timeline = all(rank["method"] == "timeline" for rank in timed)
    shown, parts = _telling(timed), {}
    for label, rank in shown.items():
        compute, comm, wait = (rank[name] or 0 for name in ("compute_ns", "comm_ns", "wait_ns"))
        parts[label] = [time if is_timeline else time / (compute + comm) for time in (compute, comm - wait, wait)]
    late = {label for label, rank in shown.items() if rank["is_straggler"]}
    names = (("Compute", "blue"), ("Communication", "sky"), ("Waiting", "amber"))
    series = [
        Series(name, color, {label: times[part] for label, times in parts.items()}, () if part else late)
        for part, (name, color) in enumerate(names)
    ]
    title, metric = ("Kernel time", "total_ns") if is_timeline else ("Share of kernel time", "share")
    return Chart(f"{title} by rank{_some(shown, timed)}", "bars", "Rank", list(shown), series, metric, "late")


def step_chart(steps: Mapping[int, MeanStep], late: Collection[int]) -> Chart | None:
    """By rank. One rank's parts are in the run's answers already."""
    if len(steps) < 2:
        return None
    shown = _telling([{**step.parts, "rank": rank, "is_straggler": rank in late} for rank, step in steps.items()])
    series = _stacked(shown, _STEP_PARTS)
    series[:1] = [replace(first, marked={str(rank) for rank in late}) for first in series[:1]]
    return Chart(f"The mean step by rank{_some(shown, steps)}", "bars", "Rank", list(shown), series, "step_ns", "late")


def layer_charts(layers: Sequence[Row]) -> list[Chart]:
    """One for each tower, such as a vision encoder and a text decoder, on one scale."""
    top = max(sum(layer[part] or 0 for part in _LAYER_PARTS) for layer in layers)
    towers, charts = grouped(layers, lambda layer: layer["tower"]), []
    for tower in towers:
        rows = {str(layer["layer_index"]): layer for layer in tower}
        title = f"Bytes by layer of {tower[0]['tower'] or 'the rest'}" if len(towers) > 1 else "Bytes by layer"
        charts.append(Chart(title, "bars", "Layer", list(rows), _stacked(rows, _LAYER_PARTS), "size_bytes", top=top))
    return charts


def regression_chart(days: Sequence[Row], baseline: float | None) -> Chart | None:
    if not days:
        return None
    line, metric = _daily("Median run", "blue", days), days[0]["metric"]
    title = f"Daily {metric_name(metric)}"
    return Chart(title, "lines", "Date", list(line.values), [line], metric, _EVIDENCE, baseline)


def job_charts(days: Sequence[Row], unmeasured: Collection[str]) -> list[Chart]:
    """One for each metric, with a line for each setup. `unmeasured` are days of evidence with no figure."""
    charts: list[Chart] = []
    for of_metric in grouped(days, lambda day: day["metric"]):
        setups = grouped(of_metric, lambda day: tuple(day["setup"] or ()))
        names = _what_differs([setup[0]["setup"] for setup in setups])
        lines = [_daily(*line) for line in zip(names, _LINES, setups, strict=False)]
        if unmeasured and not charts:
            lines.append(Series("Run with no figure", "red", dict.fromkeys(unmeasured), unmeasured))
        metric, dates = of_metric[0]["metric"], _dates(lines)
        if len(dates) > 1:
            charts.append(Chart(f"Daily {metric_name(metric)}", "lines", "Date", dates, lines, metric, _EVIDENCE))
    return charts


def bandwidth_chart(sizes: Sequence[Row]) -> Chart | None:
    if len(sizes) < 2:
        return None
    line = Series("Bus bandwidth", "blue", {size["size"]: size["busbw_gbps"] for size in sizes})
    return Chart("Bus bandwidth by message size", "lines", "Size", list(line.values), [line], "busbw_gbps")


def hours_chart(weeks: Sequence[Row]) -> Chart:
    rows = {week["week"]: week for week in weeks}
    return Chart("GPU-hours by week", "bars", "Week of", list(rows), _stacked(rows, HOUR_PARTS), "gpu_hours")


def allreduce_chart(title: str, metric: str, jobs: Mapping[str, Sequence[Row]]) -> Chart | None:
    titles = job_titles(jobs)
    lines = [
        Series(f"{titles[job]} (estimated)" if any(day["is_estimated"] for day in days) else titles[job], color, values)
        for color, (job, days) in zip(_LINES, jobs.items(), strict=False)
        if (values := {day["run_date"]: day[metric] for day in days if day[metric] is not None})
    ]
    dates = _dates(lines)
    return Chart(title, "lines", "Date", dates, lines, metric) if len(dates) > 1 else None


def file_chart(counts: Sequence[Row]) -> Chart:
    series = [
        Series(status, color, values)
        for status, color in _STATUSES.items()
        if (values := {row["period"]: row["files"] for row in counts if row["status"] == status})
    ]
    axis = "Month" if any(row["is_monthly"] for row in counts) else "Date"
    return Chart(f"Files by {axis.lower()} and status", "bars", axis, _dates(series), series, "file_count")


def _daily(name: str, color: str, days: Sequence[Row]) -> Series:
    marked = {day["run_date"] for day in days if day["is_evidence"]}
    return Series(name, color, {day["run_date"]: day["value"] for day in days}, marked)


def _dates(series: Sequence[Series]) -> list[str]:
    return sorted({day for line in series for day in line.values})


def _what_differs(setups: Sequence[Sequence[str | None] | None]) -> list[str]:
    """A name for each setup, from the parts in which they differ. None stands for all further setups."""
    differs = [len(set(parts)) > 1 for parts in zip(*filter(None, setups), strict=True)]
    return [
        ", ".join(filter(None, compress(setup, differs))) or "Median run" if setup else "Other setups"
        for setup in setups
    ]


def _telling(ranks: Sequence[Row]) -> dict[str, Row]:
    """By label: the late ones, and an even sample of the others to compare them with."""
    late = [rank for rank in ranks if rank["is_straggler"]][: _MAX_BARS // 2]
    others = [rank for rank in ranks if not rank["is_straggler"]]
    shown = late + others[:: len(others) // (_MAX_BARS - len(late) + 1) + 1][: _MAX_BARS - len(late)]
    in_order = sorted(shown, key=lambda rank: rank["rank"] or 0)
    return {"all" if rank["rank"] is None else str(rank["rank"]): rank for rank in in_order}


def _some(shown: Collection[object], ranks: Collection[object]) -> str:
    return f", for {len(shown)} of them" if len(shown) < len(ranks) else ""


def _stacked(rows: Mapping[str, Row], parts: Mapping[str, tuple[str, str]]) -> list[Series]:
    return [
        Series(name, color, {label: row[column] for label, row in rows.items()})
        for column, (name, color) in parts.items()
        if any(row[column] for row in rows.values())
    ]
