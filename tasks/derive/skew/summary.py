"""Judges ranks from kernel totals alone. Ranks capture different numbers of steps, so times are taken per launch."""

from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from ...options import Thresholds
from ...sql import sql
from .comparison import Comparison, costs
from .summary_rules import Totals, cause_of, deciding_rule, is_suspect
from .wording import NO_PEERS, WAIT_ALONE, verdict

# One common launch mix: each kernel that most of a group runs, as often as its median rank runs it.
_MIX = """
    WITH placed AS (
        SELECT *, total_ns / launches AS mean_ns,
            CASE WHEN collective IS NULL THEN 'compute' WHEN collective IN ('broadcast', 'reduce') THEN 'rooted'
                WHEN collective = 'send_recv' AND is_pipeline THEN 'send' ELSE 'sync' END AS kind,
            -- The mean with the longest launch left out: a pause or a late start is one launch.
            if(launches > 1, (total_ns - coalesce(max_ns, mean_ns)) / (launches - 1), NULL) AS usual_ns
        FROM times JOIN (SELECT *, count(*) OVER (PARTITION BY run_id, peer_group) AS group_size FROM peers)
            USING (run_id, rank)
        WHERE group_size > 1),
    mix AS (
        SELECT run_id, peer_group, kernel, collective, any_value(kind) AS kind, median(launches) AS weight,
            median(mean_ns) AS typical_ns, min(mean_ns) AS least_ns, median(usual_ns) AS typical_usual_ns
        FROM placed
        GROUP BY run_id, peer_group, kernel, collective
        HAVING 2 * count(*) > any_value(group_size))
"""
# A rank that lacks one of those kernels is taken to be typical in it, so each sum is the mix's plus the rank's offsets.
_RANKS = f"""{_MIX},
    typical AS (
        SELECT run_id, peer_group, stable_sum(weight * typical_ns) AS captured,
            stable_sum(if(kind = 'compute', weight * typical_ns, NULL)) AS compute,
            stable_sum(if(kind IN ('sync', 'send'), weight * (typical_ns - least_ns), NULL)) AS wait
        FROM mix GROUP BY run_id, peer_group),
    offsets AS (
        SELECT placed.*, weight, least_ns, weight * (mean_ns - typical_ns) AS offset_ns,
            coalesce(weight * (usual_ns - typical_usual_ns), 0) AS usual_offset_ns,
            least(coalesce(m2_ns2, 0) * pow(weight / launches, 2), 1e27) AS variance_ns2,
            placed.kind IN ('sync', 'send') AS waits, placed.kind = 'compute' AS computes
        FROM placed JOIN mix ON (placed.run_id, placed.peer_group, placed.kernel, coalesce(placed.collective, ''))
            = (mix.run_id, mix.peer_group, mix.kernel, coalesce(mix.collective, ''))),
    ranks AS (
        SELECT run_id, rank, peer_group, any_value(group_size) - 1 AS peer_count,
            any_value(evenness) AS evenness,
            any_value(captured) + stable_sum(offset_ns) AS captured,
            any_value(compute) + stable_sum(if(computes, offset_ns, 0)) AS compute,
            any_value(wait) + stable_sum(if(waits, offset_ns, 0)) AS wait,
            stable_sum(if(computes, usual_offset_ns, 0)) AS usual_compute,
            stable_sum(if(waits, usual_offset_ns, 0)) AS usual_wait,
            stable_sum(if(kind = 'sync', offset_ns, 0)) AS sync_wait,
            stable_sum(if(kind = 'rooted', offset_ns, 0)) AS rooted_wait,
            -- Steps that vary make every kernel vary, so the steadier of the heavy kernels bound them.
            quantile_cont(ratio(sqrt(m2_ns2 / (launches - 1)), mean_ns), 0.25)
                FILTER (computes AND launches > 1 AND weight * mean_ns >= 0.02 * compute) AS step_cv,
            -- The rarest kernel that matters runs once a step.
            coalesce(min(launches) FILTER (computes AND weight * mean_ns >= captured / 1000), min(launches)) AS steps,
            sqrt(2 * stable_sum(if(waits, variance_ns2, 0))) AS wait_noise,
            round(stable_sum(if(waits, launches * (mean_ns - least_ns), NULL))) AS wait_ns,
            -- Every rank runs as many collectives a step, so they measure how much of the job it captured.
            ratio(stable_sum(if(waits, weight, NULL)), sum(launches) FILTER (waits)) AS shortness,
            -- A far shorter capture may be part of a step, with more than its share of the compute.
            if(shortness <= 2, shortness * any_value(compute_ns), NULL) AS work
        FROM offsets JOIN typical USING (run_id, peer_group) JOIN totals USING (run_id, rank)
        GROUP BY run_id, rank, peer_group)
    SELECT *, min(wait) OVER others AS least_wait, {{medians}}
    FROM ranks
    WINDOW others AS (
        PARTITION BY run_id, peer_group ORDER BY rank
        ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING EXCLUDE CURRENT ROW)
    ORDER BY run_id, peer_group, rank
"""
_COMPARED = ("captured", "compute", "wait", "usual_compute", "usual_wait", "sync_wait", "rooted_wait", "work")

Row = dict[str, Any]


def judge_summaries(times: pa.Table, totals: pa.Table, peers: pa.Table, thresholds: Thresholds) -> list[Row]:
    """Columns of `rank_skew` for every rank in `peers`."""
    judged = {
        (row["run_id"], row["rank"]): row | {"method": "summary", "peer_count": 0, "evidence": NO_PEERS}
        for row in peers.select(["run_id", "rank", "peer_group"]).to_pylist()
    }
    if len(judged) == len({(row["run_id"], row["peer_group"]) for row in judged.values()}):
        return list(judged.values())
    medians = ", ".join(f"median({name}) OVER others AS peer_{name}" for name in _COMPARED)
    rows = sql(_RANKS.format(medians=medians), times=times, totals=totals, peers=peers).to_pylist()
    for run_id, run in groupby(rows, lambda row: row["run_id"]):
        for rank, columns in _judge_run([row for row in run if row["peer_captured"]], thresholds).items():
            judged[run_id, rank] |= columns
    return list(judged.values())


def _judge_run(rows: list[Row], thresholds: Thresholds) -> dict[int, Row]:
    judged, delays = {}, {}
    for _, members in groupby(rows, lambda row: row["peer_group"]):
        group = list(members)
        figures = {name: np.array([row[name] for row in group], float) for name in ("compute", "wait", "step_cv")}
        for row in group:
            rank = Totals(_comparison(row, thresholds), row, figures)
            columns = _verdict(rank) | {"wait_ns": None if row["wait_ns"] is None else int(row["wait_ns"])}
            judged[row["rank"]] = columns
            if columns["is_straggler"]:
                delays[row["rank"]] = rank.found.delay_ns
    waits = {rank: columns["wait_ns"] for rank, columns in judged.items() if columns["wait_ns"] is not None}
    for straggler, cost_ns in costs(delays, waits).items():
        judged[straggler]["cost_ns"] = cost_ns
    return judged


def _verdict(rank: Totals) -> Row:
    rule, cause = deciding_rule(rank), cause_of(rank) if is_suspect(rank) else None
    return verdict(rank.found, rule, cause, *([WAIT_ALONE] if cause and not rule and not rank.found.is_slow else []))


def _comparison(row: Row, thresholds: Thresholds) -> Comparison:
    ratio, excess = None, None
    if row["peer_compute"]:
        ratio, excess = row["compute"] / row["peer_compute"], row["compute"] - row["peer_compute"]
        if row["work"] is not None and row["peer_work"] is not None:  # extra launches are slow kernels too
            excess = max(excess, row["work"] - row["peer_work"])
    own_wait, peer_wait = (None, None) if row["wait"] is None else (max(row["wait"], 0), max(row["peer_wait"], 0))
    delay = max(0 if row["wait"] is None else row["peer_wait"] - row["wait"], excess or 0)
    figures = own_wait, peer_wait, delay, ratio, excess
    return Comparison(row["peer_count"], row["peer_captured"], *figures, thresholds, row["evenness"])
