"""What each chart shows. The page holds a chart as a table, which is its text alternative and which scripts draw."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from ..query.database import Row
from .wording import metric_name

_MAX_BARS = 32
_LINES = ("blue", "orange", "green", "purple", "red", "brown", "pink", "grey")
_STEP_PARTS = {
    "compute_ns": ("Compute", "blue"),
    "exposed_comm_ns": ("Exposed communication", "amber"),
    "exposed_memory_ns": ("Exposed copies", "green"),
    "idle_ns": ("Idle", "grey"),
}
_LAYER_PARTS = {
    "attention_bytes": ("Attention", "blue"),
    "mlp_bytes": ("MLP", "green"),
    "norm_bytes": ("Norm", "amber"),
    "other_bytes": ("Other", "grey"),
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
    axis: Literal["Date", "Rank", "Layer"]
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
        Series(name, color, {label: own[part] for label, own in parts.items()}, () if part else late)
        for part, (name, color) in enumerate(names)
    ]
    title, metric = ("Kernel time", "total_ns") if is_timeline else ("Share of kernel time", "share")
    return Chart(f"{title} by rank{_some(shown, timed)}", "bars", "Rank", list(shown), series, metric, "late")


def step_chart(ranks: Sequence[Row]) -> Chart | None:
    if not (shown := _telling(ranks)):
        return None
    title = f"The mean step by rank{_some(shown, ranks)}"
    return Chart(title, "bars", "Rank", list(shown), _stacked(shown, _STEP_PARTS), "step_ns")


def layer_chart(layers: Sequence[Row], top: float | None = None) -> Chart:
    has_towers = len({layer["tower"] for layer in layers}) > 1
    rows = {f"{(row['tower'] or '') * has_towers} {row['layer_index']}".strip(): row for row in layers}
    return Chart("Bytes by layer", "bars", "Layer", list(rows), _stacked(rows, _LAYER_PARTS), "size_bytes", top=top)


def metric_chart(days: Sequence[Row], baseline: float | None = None) -> Chart | None:
    """Of one metric of one series."""
    if not days:
        return None
    values, metric = {day["run_date"]: day["value"] for day in days}, days[0]["metric"]
    marked = {day["run_date"] for day in days if day["is_evidence"]}
    series = [Series("Median run", "blue", values, marked)]
    title = f"Daily {metric_name(metric)}"
    return Chart(title, "lines", "Date", list(values), series, metric, "evidence of a finding", baseline)


def allreduce_chart(title: str, metric: str, jobs: Mapping[str, Sequence[Row]]) -> Chart:
    series = [
        Series(
            f"{job}{' (estimated)' * any(day['is_estimated'] for day in days)}",
            color,
            {day["run_date"]: day[metric] for day in days},
            {day["run_date"] for day in days if day["has_outlier"]},
        )
        for color, (job, days) in zip(_LINES, jobs.items(), strict=False)
    ]
    dates = sorted({day for own in series for day in own.values})
    return Chart(title, "lines", "Date", dates, series, metric, "one launch is over half of a run's variance")


def file_chart(counts: Sequence[Row]) -> Chart:
    series = [
        Series(status, color, values)
        for status, color in _STATUSES.items()
        if (values := {row["run_date"]: row["files"] for row in counts if row["status"] == status})
    ]
    dates = sorted({row["run_date"] for row in counts})
    return Chart("Files by run date and status", "bars", "Date", dates, series, "file_count")


def _telling(ranks: Sequence[Row]) -> dict[str, Row]:
    """By label: the late ones, and an even sample of the others to compare them with."""
    late = [rank for rank in ranks if rank["is_straggler"]][: _MAX_BARS // 2]
    others = [rank for rank in ranks if not rank["is_straggler"]]
    shown = late + others[:: len(others) // (_MAX_BARS - len(late) + 1) + 1][: _MAX_BARS - len(late)]
    in_order = sorted(shown, key=lambda rank: rank["rank"] or 0)
    return {"all" if rank["rank"] is None else str(rank["rank"]): rank for rank in in_order}


def _some(shown: Collection[object], ranks: Collection[object]) -> str:
    return f", for {len(shown)} of them" * (len(shown) < len(ranks))


def _stacked(rows: Mapping[str, Row], parts: Mapping[str, tuple[str, str]]) -> list[Series]:
    return [
        Series(name, color, {label: row[column] for label, row in rows.items()})
        for column, (name, color) in parts.items()
        if any(row[column] for row in rows.values())
    ]
