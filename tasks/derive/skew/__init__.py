"""Which rank holds a job back: from timelines where all ranks have them, else from kernel totals or a ledger."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....schemas.skew import KERNEL_SKEW, RANK_SKEW
from ....schemas.timelines import COLLECTIVE_CALLS, TIMELINE_CALLS, TIMELINE_SPANS
from ...options import Thresholds
from ...sql import sql
from .kernels import kernel_skew, times_by_rank, totals_by_rank
from .peers import peer_groups
from .summary import judge_summaries
from .timeline import judge_timelines
from .variance import with_call_variance
from .verdicts import NO_TIMES

__all__ = ["skew_tables", "with_call_variance"]

Row = dict[str, Any]

# A rank can be several processes or devices. Its timeline is that of the busiest.
_SPANS = """
    SELECT run_id, rank, report_id, pid, device, start_ns, duration_ns, overlap_ns, idle_ns, step_ns, step_count
    FROM spans WHERE rank IS NOT NULL
    QUALIFY row_number() OVER (PARTITION BY run_id, rank ORDER BY launches DESC, report_id, pid, device) = 1
"""
_TIMED_RUNS = """
    SELECT run_id FROM totals LEFT JOIN spans USING (run_id, rank)
    GROUP BY run_id HAVING bool_and(start_ns IS NOT NULL OR comm_ns = 0) AND max(comm_ns) > 0
"""
_SPAN_COLUMNS = ("overlap_ns", "idle_ns", "step_ns", "step_count")


def skew_tables(
    ranks: pa.Table,
    kernel_times: pa.Table,
    timelines: Mapping[str, pa.Table],
    graph_skew: pa.Table,
    thresholds: Thresholds,
) -> dict[str, pa.Table]:
    """`rank_skew`, `kernel_skew` and `collective_calls` of many runs. Leave replayed kernels out of `kernel_times`."""
    times = times_by_rank(kernel_times)
    totals, peers = totals_by_rank(times), peer_groups(times)
    spans = sql(_SPANS, spans=timelines.get(TIMELINE_SPANS.name, TIMELINE_SPANS.table.empty()))
    findings = [*_structure(graph_skew), *totals.to_pylist(), *map(_span_figures, spans.to_pylist())]
    findings += peers.select(["run_id", "rank", "peer_group"]).to_pylist()
    calls, timed_runs = [COLLECTIVE_CALLS.empty()], []
    spans_by_run, peers_by_run = _by_run(spans), _by_run(peers)
    for run_id, rows in _calls_by_run(timelines.get(TIMELINE_CALLS.name), spans, totals):
        judged, matched = judge_timelines(rows, spans_by_run[run_id], peers_by_run[run_id], thresholds)
        findings += [{"run_id": run_id, "rank": rank, **columns} for rank, columns in judged.items()]
        calls.append(matched)
        timed_runs.append(run_id)
    summarised = peers.filter(pc.invert(pc.is_in(peers["run_id"], pa.array(timed_runs, pa.string()))))
    findings += judge_summaries(times, totals, summarised, thresholds)
    return {
        RANK_SKEW.name: _rank_skew(ranks, findings),
        KERNEL_SKEW.name: kernel_skew(times, peers, ranks),
        COLLECTIVE_CALLS.name: pa.concat_tables(calls),
    }


def _structure(graph_skew: pa.Table) -> list[Row]:
    rows = graph_skew.select(["run_id", "rank", "matches_peers", "evidence"]).to_pylist()
    return [row | {"method": "structure"} for row in rows]


def _span_figures(span: Row) -> Row:
    return {name: span[name] for name in ("run_id", "rank", *_SPAN_COLUMNS)} | {"span_ns": span["duration_ns"]}


def _by_run(rows: pa.Table) -> dict[str, dict[int, Row]]:
    runs: dict[str, dict[int, Row]] = defaultdict(dict)
    for row in rows.to_pylist():
        runs[row["run_id"]][row["rank"]] = row
    return runs


def _calls_by_run(calls: pa.Table | None, spans: pa.Table, totals: pa.Table) -> Iterator[tuple[str, pa.Table]]:
    """The calls of each run in which every rank that communicates has a timeline."""
    if calls is None or not calls.num_rows:
        return
    same_process = " AND ".join(
        f"calls.{key} IS NOT DISTINCT FROM spans.{key}" for key in ("report_id", "pid", "device")
    )
    query = f"""
        SELECT position, run FROM calls
        JOIN (SELECT *, dense_rank() OVER (ORDER BY run_id) AS run FROM spans WHERE run_id IN ({_TIMED_RUNS})) spans
            ON calls.run_id = spans.run_id AND calls.rank = spans.rank AND {same_process}
        ORDER BY run, calls.rank, calls.start_ns, calls.duration_ns, stream, collective
    """
    numbered = calls.append_column("position", pa.array(np.arange(calls.num_rows)))
    order = sql(query, calls=numbered, spans=spans, totals=totals)
    runs = np.split(order["position"].to_numpy(), np.flatnonzero(np.diff(order["run"].to_numpy())) + 1)
    calls = calls.combine_chunks()
    for positions in filter(len, runs):
        rows = calls.take(positions)
        yield rows["run_id"][0].as_py(), rows


def _rank_skew(ranks: pa.Table, findings: list[Row]) -> pa.Table:
    rows = {(row["run_id"], row["rank"]): row | {"evidence": NO_TIMES} for row in ranks.to_pylist()}
    for finding in findings:
        rows.get((finding["run_id"], finding["rank"]), {}).update(finding)
    return RANK_SKEW.from_rows(rows.values()).sort_by([("run_id", "ascending"), ("rank", "ascending")])
