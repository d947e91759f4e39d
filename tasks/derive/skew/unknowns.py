"""Recognises a collective that no rule knows by name, from how it behaves."""

from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....schemas.timelines import TIMELINE_CALLS
from ...intervals import Busy, Integers
from ...options import Thresholds
from ...sql import sql
from ..classify import may_wait
from .align import Series, best_pairing
from .matching import split

_LEAST_SHARE = 0.01  # A kernel with less of every rank's capture hides no wait that matters.
_OUT_OF_PROPORTION = 1.5  # A slow GPU slows all kernels alike. One that is slower by this factor more may be waiting.
_LAUNCHES_TO_TRUST = 4  # Fewer could end together by chance.
_LEAST_WAIT_OF_FEW = 0.1  # So few must also differ in length by this share of the kernel's time.
# How many times closer the ends must be than the starts: on average, in the median, and in only a few launches.
_CLOSER_IN_MEAN, _CLOSER_IN_MEDIAN, _CLOSER_IN_FEW = 4, 10, 40
_TRIED_RANKS = _TRIED_STREAMS = 8

# The kernel that holds most time which no known collective accounts for, and is out of proportion with the others.
_HIDDEN_WAITS = """
    WITH means AS (
        SELECT run_id, peer_group, rank, kernel, collective IS NOT NULL AS is_call,
            collective = 'send_recv' AND is_pipeline AS is_send,
            -- Without the longest launch, which may be a warm-up.
            coalesce(if(launches > 2, (total_ns - max_ns) / (launches - 1), NULL), total_ns / launches)
                * median(launches) OVER alike AS ns,
            count(*) OVER alike AS rank_count
        FROM times JOIN peers USING (run_id, rank)
        WINDOW alike AS (PARTITION BY run_id, peer_group, kernel, collective)),
    ranks AS (
        SELECT run_id, rank, stable_sum(ns) AS captured, stable_sum(if(is_call AND NOT is_send, ns, 0)) AS comm,
            stable_sum(if(is_call, 0, ns)) AS compute
        FROM means WHERE rank_count > 1 GROUP BY run_id, rank),
    kernels AS (
        SELECT run_id, peer_group, kernel,
            first({'ns': ns, 'comm': comm, 'rest': compute - ns} ORDER BY ns, rank) AS low,
            last({'captured': captured, 'ns': ns, 'comm': comm, 'rest': compute - ns} ORDER BY ns, rank) AS high
        FROM means JOIN ranks USING (run_id, rank) SEMI JOIN candidates USING (kernel)
        WHERE NOT is_call AND rank_count > 1 GROUP BY run_id, peer_group, kernel),
    hidden AS (
        SELECT *, high.ns - low.ns AS gap FROM kernels
        WHERE gap >= $late_share / 2 * high.captured AND abs(high.comm - low.comm) < gap / 2
            AND high.ns * low.rest > $out_of_proportion * low.ns * high.rest
        QUALIFY row_number() OVER (PARTITION BY run_id, peer_group ORDER BY gap DESC, kernel) = 1)
    SELECT run_id, rank, kernel, ns > low.ns + gap / 2 AS waits
    FROM hidden JOIN means USING (run_id, peer_group, kernel)
"""


def hidden_waits(times: pa.Table, peers: pa.Table, thresholds: Thresholds) -> pa.Table:
    """From totals alone: a `kernel` that may hold a peer group's waiting, and whether each rank `waits` in it."""
    names = [name for name in pc.unique(times["kernel"]).to_pylist() if may_wait(name)]
    candidates = pa.table({"kernel": pa.array(names, pa.string())})
    parameters = {"late_share": thresholds.late_share, "out_of_proportion": _OUT_OF_PROPORTION}
    return sql(_HIDDEN_WAITS, parameters, times=times, peers=peers, candidates=candidates)


def collectives_among(unknowns: pa.Table, span_ns: float, comm_ns: Mapping[int, int]) -> Iterator[str]:
    """The kernels that start apart on two ranks and end together. `unknowns` are one run's, by rank and start."""
    kernels = pc.dictionary_encode(unknowns["kernel"].combine_chunks())
    rank, start, duration, before = (
        unknowns[name].to_numpy() for name in ("rank", "start_ns", "duration_ns", "compute_before_ns")
    )
    stream = pc.fill_null(unknowns["stream"], -1).to_numpy()

    def by_stream(rows: Integers) -> list[Series]:
        return [
            Series(start[part], start[part] + duration[part], np.full(len(part), -1), before[part])
            for part in split(rows, stream[rows])[:_TRIED_STREAMS]
        ]

    kernel = kernels.indices.to_numpy()
    for rows in split(np.arange(len(unknowns)), kernel):
        ranks = sorted(split(rows, rank[rows]), key=lambda launches: duration[launches].sum())
        if len(ranks) < 2 or duration[ranks[-1]].sum() < _LEAST_SHARE * span_ns:
            continue
        # Whoever waits most does so for a rank that waits little, or else for a neighbour in its group.
        # A rank that makes up the difference in known collectives was waiting for the kernel, not in it.
        waiter, most = ranks[-1], duration[ranks[-1]].sum()
        others = [
            launches
            for launches in ranks[:-1]
            if 2 * (comm_ns.get(rank[launches[0]], 0) - comm_ns.get(rank[waiter[0]], 0))
            < most - duration[launches].sum()
        ]
        neighbours = sorted(others, key=lambda launches: abs(rank[launches[0]] - rank[waiter[0]]))
        pairs = (
            zip(by_stream(waiter), by_stream(launches), strict=False)
            for launches in others[:_TRIED_RANKS] + neighbours[:2]
        )
        if any(_end_together(*pair) for pair in chain.from_iterable(pairs)):
            yield kernels.dictionary[kernel[rows[0]]].as_py()


def _end_together(one: Series, other: Series) -> bool:
    pairing = best_pairing(one, other)
    starts, ends = pairing.differences()
    # The median serves where the ranks share only some of the calls.
    tests: list[tuple[int, Callable[[Integers], Any]]] = [(_CLOSER_IN_MEAN, np.mean), (_CLOSER_IN_MEDIAN, np.median)]
    if pairing.count < _LAUNCHES_TO_TRUST:
        waits = abs(starts - ends).sum() >= _LEAST_WAIT_OF_FEW * (one.end - one.start).sum()
        if not (waits and len(one) == len(other) == pairing.count):
            return False
        tests = [(_CLOSER_IN_FEW, np.mean)]
    # Where the clocks differ, the changes in the differences tell.
    return any(
        margin * typical(abs(ends_apart)) < typical(abs(starts_apart))
        for starts_apart, ends_apart in ((starts, ends), (np.diff(starts), np.diff(ends)))[: pairing.count]
        for margin, typical in tests
    )


def with_calls(calls: pa.Table, unknowns: pa.Table, kernels: list[str]) -> pa.Table:
    """`calls`, joined by the launches of those unknown `kernels`, whose time no longer counts as compute."""
    is_found = pc.is_in(unknowns["kernel"], pa.array(kernels)).to_numpy()
    launches = unknowns.drop_columns("kernel").append_column("collective", pa.repeat("unknown", len(unknowns)))
    rows = pa.concat_tables(map(TIMELINE_CALLS.table.conform, (calls, launches)))
    was_call, is_found = np.arange(len(rows)) < len(calls), np.r_[np.zeros(len(calls), bool), is_found]
    names = ("rank", "start_ns", "duration_ns", "overlap_ns", "compute_before_ns")
    rank, start, duration, overlap, before = (rows[name].to_numpy() for name in names)
    order, corrected = np.lexsort((duration, start, rank)), before.copy()
    for part in split(order, rank[order]):
        known, found, rest = part[was_call[part]], part[is_found[part]], part[~was_call[part] & ~is_found[part]]
        corrected[found] += Busy(start[rest], start[rest] + duration[rest]).until(start[found])
        if len(found):
            corrected[known] -= _exposed_until(
                start[known], start[found], duration[found], before[found], overlap[found]
            )
    rows = rows.set_column(rows.schema.get_field_index("compute_before_ns"), "compute_before_ns", [corrected])
    return rows.take(order[(was_call | is_found)[order]])


def _exposed_until(
    moments: Integers, start: Integers, duration: Integers, before: Integers, overlap: Integers
) -> Integers:
    """The time before each moment in which those launches, which may overlap each other, ran with no compute."""
    edges, first = np.unique(np.r_[start, start + duration], return_index=True)
    covered, compute = (
        np.diff(Busy(start, start + duration).until(edges)),
        np.diff(np.r_[before, before + overlap][first]),
    )
    exposed = np.r_[0, np.cumsum(np.where(covered > 0, covered - compute, 0))]
    until: Integers = np.interp(moments - edges[0], edges - edges[0], exposed).astype(np.int64)
    return until
