"""How fast a model answers, and where its time is beside its bytes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import ceil
from statistics import fmean, median

from ...display import byte_size, counted, duration, listed, percent
from ...groups import grouped
from ..query.database import Row
from .answer import ASKED, Answer, AnswerTable, AskedRuns, Columns, figure, label, table_of

_MOST_LAYER_ROWS = 12  # of one tower
_MOST_MODULES = 10
_SLOW_LAYER = 1.1  # times the median layer, before it is worth naming
_PHASES = ("prefill", "decode", "forward", "backward", "step")  # The last is for a report that names none.

_TOKENS = f"""
WITH tokens AS (
    SELECT run_id, count(*) AS token_count, median(interval_ns) AS median_ns,
        quantile_disc(interval_ns, 0.95) AS p95_ns, max(interval_ns) AS slowest_ns
    FROM token_times WHERE {ASKED} GROUP BY run_id
), passes AS (
    SELECT run_id, median(gpu_ns) FILTER (phase = 'decode') AS decode_ns,
        median(gpu_ns) FILTER (phase = 'prefill') AS prefill_ns
    FROM inference_passes WHERE {ASKED} GROUP BY run_id
)
FROM tokens FULL JOIN passes USING (run_id) JOIN runs USING (run_id)
"""
_LAYERS = f"""
SELECT run_id, coalesce(phase, 'step') AS phase, tower, layer_index, gpu_ns, attention_ns, mlp_ns, weight_bytes
FROM layer_profile WHERE {ASKED} AND gpu_ns IS NOT NULL ORDER BY tower, layer_index
"""
# A module's time is that of its kernels and not of its children. Its weights' names end in its class and their own.
_MODULES = rf"""
WITH nodes AS (
    SELECT * REPLACE (coalesce(phase, 'step') AS phase), split_part(name, '(', 1) AS class
    FROM module_times WHERE {ASKED}
), steps AS (
    SELECT run_id, phase, count(DISTINCT (report_id, step_index)) AS step_count FROM nodes GROUP BY ALL
), times AS (
    SELECT node.run_id, node.phase, node.component, sum(node.self_ns) AS total_ns,
        if(node.kind = 'module', node.class, coalesce(parent.class, '(no module)')) AS class
    FROM nodes AS node LEFT JOIN nodes AS parent
        ON (parent.run_id, parent.report_id, parent.phase, parent.step_index, parent.position)
        = (node.run_id, node.report_id, node.phase, node.step_index, node.parent_position)
    GROUP BY ALL
), weights AS (
    SELECT run_id, component, regexp_extract(name, '([^.#]+)(#\d+)?\.[^.]+$', 1) AS class,
        sum(size_bytes) / count(DISTINCT report_id) AS weight_bytes
    FROM model_tensors WHERE {ASKED} GROUP BY ALL
)
SELECT run_id, phase, component, class, total_ns / step_count AS gpu_ns, weight_bytes
FROM times JOIN steps USING (run_id, phase) LEFT JOIN weights USING (run_id, component, class)
WHERE total_ns > 0 ORDER BY component, class
"""


def tokens(runs: AskedRuns) -> Iterator[tuple[str, Answer]]:
    measures: Columns = {
        "Time to the first token": ("first_token_ns", duration),
        "Tokens a second after that": ("tokens_per_second", figure),
        "Token latency, median": ("median_ns", duration),
        "Token latency, 95th percentile": ("p95_ns", duration),
        "Token latency, slowest": ("slowest_ns", duration),
        "GPU time of the prefill pass": ("prefill_ns", duration),
        "GPU time of a decode pass": ("decode_ns", duration),
        "Weights read in a decode pass": ("weight_bytes", byte_size),
        "Weight bandwidth": ("weight_bandwidth_gbps", _bandwidth),
    }
    for run_id, run in runs.row(_TOKENS).items():
        if rows := [(name, show(run[key])) for name, (key, show) in measures.items() if run[key] is not None]:
            sentence = f"The client received {counted(run['token_count'] or 0, 'token')}."
            yield run_id, Answer("Tokens", [sentence], [AnswerTable(("Measure", "Value"), rows)])


def layers(runs: AskedRuns) -> Iterator[tuple[str, Answer]]:
    modules = runs.rows(_MODULES)
    for run_id, rows in runs.rows(_LAYERS).items():
        phases = [phase for phase in _PHASES if any(row["phase"] == phase for row in rows)]
        sentences = [text for phase in phases for text in _phase_sentences([r for r in rows if r["phase"] == phase])]
        in_layers = [row for row in rows if row["layer_index"] is not None]
        tables = [_module_table(modules[run_id], phases)] if modules[run_id] else []
        if in_layers:
            tables.append(_layer_table(in_layers, phases))
        yield run_id, Answer("Layers", sentences, tables)


def _phase_sentences(rows: Sequence[Row]) -> Iterator[str]:
    total = sum(row["gpu_ns"] for row in rows)
    in_layers = [row for row in rows if row["layer_index"] is not None]
    parts = [
        f"{percent(ns / total)} in {name}"
        for name, column in (("attention", "attention_ns"), ("MLPs", "mlp_ns"))
        if (ns := sum(row[column] or 0 for row in in_layers))
    ]
    yield f"{rows[0]['phase'].capitalize()} takes {duration(total)} of GPU time{f': {listed(parts)}' if parts else ''}."
    if in_layers:
        slowest = max(in_layers, key=lambda row: row["gpu_ns"])
        usual_ns = median(row["gpu_ns"] for row in in_layers if row["tower"] == slowest["tower"])
        if slowest["gpu_ns"] > _SLOW_LAYER * usual_ns:
            yield (
                f"Layer {slowest['layer_index']} is the slowest, at {duration(slowest['gpu_ns'])} "
                f"against a median of {duration(usual_ns)}."
            )


def _module_table(rows: Sequence[Row], phases: Sequence[str]) -> AnswerTable:
    """The modules that take most of any phase."""
    totals: dict[str, float] = defaultdict(float)
    for row in rows:
        totals[row["phase"]] += row["gpu_ns"]
    modules = grouped(rows, lambda row: (row["component"], row["class"]))
    modules.sort(key=lambda module: -max(row["gpu_ns"] / totals[row["phase"]] for row in module))
    shown = [module[0] | _by_phase(module) for module in modules[:_MOST_MODULES]]
    for module in shown:
        module["share"] = module.get(phases[-1], 0) / (totals[phases[-1]] or 1)
    shown.sort(key=lambda module: -module["share"])
    columns: Columns = {"Module": ("class", label), "In": ("component", str), **_phase_columns(phases)}
    columns[f"Of {phases[-1]}"] = ("share", percent)
    return table_of(shown, columns, "share", text_columns=2)


def _layer_table(rows: Sequence[Row], phases: Sequence[str]) -> AnswerTable:
    """A deep model's neighbouring layers share a row, which gives their mean."""
    towers, shown = grouped(rows, lambda row: row["tower"]), []
    for tower in towers:
        for band in _bands(tower):
            first, last = band[0]["layer_index"], band[-1]["layer_index"]
            name = str(first) if first == last else f"{first}-{last} (mean)"
            if len(towers) > 1:
                name = f"{label(str(band[0]['tower']).rpartition('.')[2])} {name}"
            shown.append({"name": name} | _by_phase(band))
    return table_of(shown, {"Layer": ("name", str), **_phase_columns(phases)})


def _bands(tower: Sequence[Row]) -> list[list[Row]]:
    width = ceil((tower[-1]["layer_index"] + 1) / _MOST_LAYER_ROWS)
    return grouped(tower, lambda row: row["layer_index"] // width)


def _by_phase(rows: Sequence[Row]) -> Row:
    """The rows' mean time in each phase, and their mean weights."""
    times = {same[0]["phase"]: fmean(row["gpu_ns"] for row in same) for same in grouped(rows, lambda row: row["phase"])}
    sizes = [row["weight_bytes"] for row in rows]
    return times | {"weight_bytes": None if None in sizes else fmean(sizes)}


def _phase_columns(phases: Sequence[str]) -> Columns:
    return {"Weights": ("weight_bytes", byte_size), **{phase.capitalize(): (phase, duration) for phase in phases}}


def _bandwidth(gbps: float) -> str:
    return f"{figure(gbps)} GB/s"
