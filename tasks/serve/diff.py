"""What changed between two runs: their settings, their work, and time by step part, category, operator and kernel."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from ..derive.steps.means import MEAN_STEPS
from ..derive.work.comparison import work_verdict
from ..display import duration, printable
from ..sql import sql
from ..storage.store import Store
from .breakdown import IDLE_CAUSES, PARTS
from .query.database import blaming_files, open_database

_TABLES = ("runs", "steps", "operator_kernels", "kernel_stats")
_SETTINGS = ("format", "gpu_name", "model", "world_size", "rank_count", "node_count", "bottleneck", "idle_cause")
_STEP_ROWS = {"duration_ns": "step on the host", **PARTS, "overlap_ns": "overlapped communication"}
_STEP_ROWS |= {column: f"idle: {name}" for column, name in IDLE_CAUSES.items()}
_TEXTS, _TIMES = ("section", "name", "operator", "status", "a", "b", "per"), ("a_ns", "b_ns", "change_ns")
_SCHEMA = pa.schema([*((name, pa.string()) for name in _TEXTS), *((name, pa.int64()) for name in _TIMES)])
_TITLES = {"step": "Step", "category": "Kinds of kernel", "operator": "Operators", "kernel": "Kernels"}
_ROWS_SHOWN, _NAME_CELLS = 12, 72

_PER_GPU = """
SELECT {operator} AS operator, kernel, category,
    {time} / (SELECT count(DISTINCT (report_id, rank, pid, device)) FROM kernels WHERE {time} IS NOT NULL) AS ns
FROM kernels WHERE {time} > 0
"""
_CHANGES = """
WITH times AS (
    SELECT * EXCLUDE (ns), ns AS a_ns FROM a UNION ALL BY NAME SELECT * EXCLUDE (ns), ns AS b_ns FROM b
), kernels AS (
    SELECT operator, kernel, min(category) AS category, sum(a_ns) AS a_ns, sum(b_ns) AS b_ns,
        kernel IN (SELECT kernel FROM a) AND kernel IN (SELECT kernel FROM b) AS is_kept
    FROM times GROUP BY operator, kernel
), swapped AS (
    -- Libraries name their kernels differently. Those that go and come under one operator do the same work.
    SELECT *, count(a_ns) OVER same_work > 0 AND count(b_ns) OVER same_work > 0 AS is_replaced
    FROM kernels WHERE NOT is_kept WINDOW same_work AS (PARTITION BY coalesce(operator, category))
), changes (place, section, name, operator, a, b, a_ns, b_ns) AS (
    SELECT 1, 'category', category, NULL, NULL, NULL, sum(a_ns), sum(b_ns) FROM times GROUP BY category
    UNION ALL SELECT 2, 'operator', operator, NULL, NULL, NULL, sum(a_ns), sum(b_ns) FROM times GROUP BY operator
        HAVING (SELECT count(operator) > 0 FROM times)
    UNION ALL SELECT 3, 'kernel', kernel, sole(operator), NULL, NULL, sum(a_ns), sum(b_ns)
        FROM (FROM kernels WHERE is_kept UNION ALL BY NAME FROM swapped WHERE NOT is_replaced) GROUP BY kernel
    UNION ALL SELECT 3, 'kernel', arg_max(kernel, b_ns), min(operator),
        string_agg(kernel, '; ' ORDER BY a_ns DESC, kernel) FILTER (a_ns IS NOT NULL),
        string_agg(kernel, '; ' ORDER BY b_ns DESC, kernel) FILTER (b_ns IS NOT NULL), sum(a_ns), sum(b_ns)
        FROM swapped WHERE is_replaced GROUP BY coalesce(operator, category)
)
SELECT section, name, operator, a, b,
    CASE WHEN a IS NOT NULL THEN 'replaced' WHEN a_ns IS NULL THEN 'new' WHEN b_ns IS NULL THEN 'gone' END AS status,
    a_ns::BIGINT AS a_ns, b_ns::BIGINT AS b_ns, coalesce(b_ns::BIGINT, 0) - coalesce(a_ns::BIGINT, 0) AS change_ns
FROM changes ORDER BY place, abs(change_ns) DESC, name
"""

Row = dict[str, Any]


class RunTables(NamedTuple):
    runs: pa.Table
    steps: pa.Table
    operator_kernels: pa.Table
    kernel_stats: pa.Table


def runs_with_kernels(store: Store, run_id: str | None = None) -> list[Row]:
    query = "SELECT run_id, run_name, run_date FROM runs WHERE kernel_ns > 0 AND run_id = coalesce($id, run_id)"
    with blaming_files(store):
        found = open_database(store, needed=["runs"]).sql(f"{query} ORDER BY ALL", params={"id": run_id})
        return list(found.to_arrow_table().to_pylist())


def run_tables(store: Store, run: Row) -> RunTables:
    with blaming_files(store):
        database = open_database(store, [str(run["run_date"])], needed=_TABLES)
        rows = (database.sql(f"FROM {name} WHERE run_id = ?", params=[run["run_id"]]) for name in _TABLES)
        return RunTables(*(found.to_arrow_table() for found in rows))


def changes(a: RunTables, b: RunTables) -> pa.Table:
    """Times are per GPU; and per step if both runs have steps with times, else per capture."""
    means: list[Row] = [next(iter(sql(MEAN_STEPS, steps=run.steps).to_pylist()), {}) for run in (a, b)]
    has_operators, per = bool(a.operator_kernels and b.operator_kernels), "step" if all(means) else "capture"
    time = "per_step_ns" if per == "step" else "total_ns"
    query = _PER_GPU.format(time=time, operator="operator" if has_operators else "NULL::VARCHAR")
    before, after = (sql(query, kernels=run.operator_kernels if has_operators else run.kernel_stats) for run in (a, b))
    timed = [*_work_change((a, b), means), *_step_changes(*means), *sql(_CHANGES, a=before, b=after).to_pylist()]
    return pa.Table.from_pylist([*_setting_changes(a, b), *(row | {"per": per} for row in timed)], _SCHEMA)


def _setting_changes(*runs: RunTables) -> Iterator[Row]:
    a, b = (
        {name: row[name] for name in _SETTINGS}
        | json.loads(row["attributes"] or "{}")
        | json.loads(row["batch_settings"] or "{}")
        for run in runs
        for row in run.runs.to_pylist()
    )
    for name in a | b:
        values = {side: str(stated[name]) for side, stated in (("a", a), ("b", b)) if stated.get(name) is not None}
        if values.get("a") != values.get("b"):
            yield {"section": "setting", "name": name, **values}


def _work_change(runs: tuple[RunTables, RunTables], mean_steps: list[Row]) -> Iterator[Row]:
    before, after = (run.runs["step_flops"][0].as_py() for run in runs)
    if before and after:
        before_ns, after_ns = (max(step["duration_ns"], step["span_ns"]) for step in mean_steps)
        verdict = work_verdict(after / before, after_ns / before_ns)
        yield {"section": "work", "name": "step_flops", "status": verdict, "a": f"{before:.0f}", "b": f"{after:.0f}"}


def _step_changes(a: Row, b: Row) -> Iterator[Row]:
    for column, name in _STEP_ROWS.items() if a and b else ():
        before, after = round(a[column]), round(b[column])
        if before or after:
            yield {"section": "step", "name": name, "a_ns": before, "b_ns": after, "change_ns": after - before}


def change_lines(table: pa.Table) -> Iterator[str]:
    """The largest changes, for a terminal."""
    rows = table.to_pylist()
    for row in (row for row in rows if row["section"] == "setting"):
        yield printable(f"{row['name']}: {row['a'] or 'not stated'} -> {row['b'] or 'not stated'}")
    for row in (row for row in rows if row["section"] == "work"):
        before, after = (f"{float(row[side]) / 1e9:,.1f}" for side in "ab")
        yield f"B does {row['status']}: {before} -> {after} GFLOP per GPU and step."
    if any(row["per"] == "capture" for row in rows):
        yield "A run has no steps with times, so these are whole captures, which may differ in length."
    for section, title in _TITLES.items():
        if listed := [row for row in rows if row["section"] == section]:
            yield f"\n{'A':>10} {'B':>10} {'change':>10}  {title}, per GPU and {listed[0]['per']}"
            yield from (line for row in listed[:_ROWS_SHOWN] for line in _lines_of(row))
            if hidden := listed[_ROWS_SHOWN:]:
                rest = _signed(sum(row["change_ns"] for row in hidden))
                yield f"{'':22}{rest}  {len(hidden):,} more: see --format csv"


def _lines_of(row: Row) -> Iterator[str]:
    a, b = (duration(row[side]) if row[side] is not None else "-" for side in ("a_ns", "b_ns"))
    start, name = f"{a:>10} {b:>10} {_signed(row['change_ns'])}  ", _short(row["name"] or "(none)")
    if row["status"] != "replaced":
        yield start + (f"{row['status']}: {name}" if row["status"] else name)
        return
    yield start + "replaced" + (f" in {_short(row['operator'])}" if row["operator"] else "")
    yield from (f"{'':36}{side.upper()}: {_short(row[side])}" for side in "ab")


def _signed(nanoseconds: int) -> str:
    return f"{('+' if nanoseconds > 0 else '') + duration(nanoseconds):>10}"


def _short(name: str) -> str:
    text = printable(name.removeprefix("void ").replace("at::native::", "").replace("(anonymous namespace)::", ""))
    return text if len(text) <= _NAME_CELLS else text[: _NAME_CELLS - 1] + "…"
