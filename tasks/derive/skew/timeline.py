"""Judges one run from its timelines."""

from collections import defaultdict
from statistics import median
from typing import Any

import numpy as np
import pyarrow as pa

from ....schemas.timelines import COLLECTIVE_CALLS
from ...intervals import Busy, Integers
from ...options import Thresholds
from ..classify import COLLECTIVES
from .calls import ALL_REDUCE, Calls
from .lateness import Steps, judge_peers, medians_of_others
from .matching import Matches
from .progress import Progress
from .verdicts import NO_CALLS, NO_PEERS, POOR_MATCH, costs, lone_stage_verdict

Row = dict[str, Any]


def judge_timelines(
    rows: pa.Table, spans: dict[int, Row], peers: dict[int, Row], thresholds: Thresholds
) -> tuple[dict[int, Row], pa.Table]:
    """Columns of `rank_skew` by rank, and `collective_calls`. `rows` are `timeline_calls` by rank and start."""
    calls = Calls(rows)
    groups = defaultdict(list)
    for rank in calls.by_rank:
        groups[peers[rank]["peer_group"]].append(rank)
    peer_group = np.concatenate([np.full(len(own), peers[rank]["peer_group"]) for rank, own in calls.by_rank.items()])
    is_pipeline = any(row["is_pipeline"] for row in peers.values())
    matches = Matches(calls, peer_group, is_pipeline)
    judged = {rank: _waits(calls, matches, own, len(peers) > 1) for rank, own in calls.by_rank.items()}
    for ranks in groups.values():
        for rank, columns in _judge_group(calls, matches, {rank: spans[rank] for rank in ranks}, judged, thresholds):
            judged[rank] |= columns
    if is_pipeline:
        _clear_lone_stages(judged, spans, {ranks[0] for ranks in groups.values() if len(ranks) == 1}, thresholds)
    silent = {rank: {"method": "timeline", "evidence": NO_CALLS} for rank in peers if rank not in judged}
    return judged | silent, _collective_calls(rows, calls, matches)


def _waits(calls: Calls, matches: Matches, rows: Integers, has_company: bool) -> Row:
    collectives = rows[~matches.is_send[rows]]
    columns: Row = {"method": "timeline", "evidence": NO_PEERS, "peer_count": 0}
    if has_company and len(collectives):
        columns["matched_share"] = float(matches.is_matched[collectives].mean())
    if has_company and ((matches.is_matched[rows] & matches.is_sync[rows]) | matches.is_send[rows]).any():
        wait_end = calls.start[rows] + matches.wait[rows]
        columns["wait_ns"] = int(matches.wait[rows].sum())
        columns["exposed_wait_ns"] = Busy(wait_end - matches.exposed_wait[rows], wait_end).total
    return columns


def _judge_group(
    calls: Calls, matches: Matches, spans: dict[int, Row], waits: dict[int, Row], thresholds: Thresholds
) -> list[tuple[int, Row]]:
    if len(spans) < 2:
        return []
    progress = Progress(calls, matches, list(spans), {rank: span["start_ns"] for rank, span in spans.items()})
    judged, delay_shares = judge_peers(progress, _steps(spans), thresholds)
    for rank in spans:
        if rank not in judged or "wait_ns" not in waits[rank]:
            judged[rank] = {"evidence": POOR_MATCH}
            delay_shares.pop(rank, None)
    span_ns = median(span["duration_ns"] for span in spans.values())
    exposed = {rank: waits[rank]["exposed_wait_ns"] for rank in spans if "wait_ns" in waits[rank]}
    for rank, cost_ns in costs({rank: share * span_ns for rank, share in delay_shares.items()}, exposed).items():
        judged[rank]["cost_ns"] = cost_ns
    return list(judged.items())


def _steps(spans: dict[int, Row]) -> Steps | None:
    marked = [span for span in spans.values() if span["step_ns"]]
    if not marked:
        return None
    # The last step may have no mark after it to measure it by.
    return Steps(median(span["step_ns"] for span in marked), max(span["step_count"] for span in marked) + 1)


def _clear_lone_stages(judged: dict[int, Row], spans: dict[int, Row], lone: set[int], thresholds: Thresholds) -> None:
    """A stage with no peer may simply have more work, so it is never named. But one that waits holds nobody back."""
    ranks = [rank for rank in judged if "exposed_wait_ns" in judged[rank] and spans[rank]["duration_ns"]]
    if len(ranks) < 2:
        return
    shares = np.array([judged[rank]["exposed_wait_ns"] / spans[rank]["duration_ns"] for rank in ranks])
    for rank, own, others in zip(ranks, shares, medians_of_others(shares), strict=True):
        if rank in lone:
            judged[rank] |= lone_stage_verdict(own, others, thresholds)


def _collective_calls(rows: pa.Table, calls: Calls, matches: Matches) -> pa.Table:
    unknown_wait = ~matches.is_sync
    columns = dict(
        {name: rows[name] for name in COLLECTIVE_CALLS.schema.names if name in rows.column_names}
        | {"collective": pa.array(COLLECTIVES).take(matches.collective)},
        call_index=matches.index,
        is_group_inferred=calls.group < 0,
        matched_ranks=matches.rank_count,
        cycle_position=pa.array(matches.cycle_position, mask=matches.cycle_position < 0),
        wait_ns=pa.array(matches.wait, mask=unknown_wait),
        exposed_wait_ns=pa.array(matches.exposed_wait, mask=unknown_wait),
        transfer_ns=pa.array(matches.transfer, mask=unknown_wait),
        busbw_gbps=_bus_bandwidth(calls, matches),
    )
    return COLLECTIVE_CALLS.conform(pa.table(columns).filter(matches.is_matched))


def _bus_bandwidth(calls: Calls, matches: Matches) -> pa.Array:
    ranks = np.maximum(calls.group_size, 1)
    factor = np.where(matches.collective == ALL_REDUCE, 2, 1) * (ranks - 1) / ranks
    is_known = (calls.size > 0) & (ranks > 1) & (matches.transfer > 0) & matches.is_sync
    is_known &= matches.rank_count <= ranks  # else peers stood in for several groups, and the transfer is the best's
    return pa.array(calls.size * factor / np.maximum(matches.transfer, 1), mask=~is_known)
