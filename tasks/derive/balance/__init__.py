"""How long a run's step would be with its work spread evenly, and what repairing each straggler would recover."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from ....schemas.runs import BALANCE, STATED_RUNS
from ....schemas.skew import RANK_SKEW, VERDICTS
from ....schemas.timelines import COLLECTIVE_CALLS, TIMELINE_CALLS, TIMELINE_SPANS
from ...sql import sql
from ..derivation import Derivation, Tables
from .estimate import Estimate, estimate
from .work import work_of

# As in the verdicts, a rank's timeline is that of its busiest process.
_RANKS = """
WITH busiest AS (
    FROM spans QUALIFY row_number() OVER (PARTITION BY run_id, rank ORDER BY launches DESC, report_id, pid, device) = 1
)
SELECT run_id::VARCHAR AS run_id, rank, report_id, busiest.pid, busiest.device, start_ns, duration_ns, compute_busy_ns,
    coalesce(busiest.step_count, 0) AS step_count, busiest.step_ns, peer_group, is_straggler, cause,
    coalesce(world_size, 0) AS world_size, count(*) OVER run >= coalesce(world_size, 0) AS has_all_ranks,
    dense_rank() OVER (ORDER BY run_id) AS run
FROM verdicts JOIN busiest USING (run_id, rank) JOIN runs USING (run_id)
WHERE method = 'timeline' AND peer_group IS NOT NULL
WINDOW run AS (PARTITION BY run_id)
QUALIFY count(is_straggler) OVER run > 0 AND max(busiest.step_count) OVER run > 1
ORDER BY run, rank
"""
_CALLS = """
SELECT run, calls.rank, calls.start_ns, calls.duration_ns, compute_before_ns, stall_ns,
    coalesce(call_index, -1) AS call_index, coalesce(transfer_ns, 0) AS transfer_ns,
    call_index IS NULL AND coalesce(calls.collective = 'send_recv', false) AS is_send,
    call_index IS NOT NULL AND coalesce(matched_ranks >= calls.group_size, has_all_ranks) AS is_complete
FROM calls
JOIN ranks ON calls.run_id = ranks.run_id AND calls.rank = ranks.rank
    AND calls.report_id IS NOT DISTINCT FROM ranks.report_id
    AND calls.pid IS NOT DISTINCT FROM ranks.pid AND calls.device IS NOT DISTINCT FROM ranks.device
LEFT JOIN matched ON calls.run_id = matched.run_id AND calls.rank = matched.rank AND calls.start_ns = matched.start_ns
    AND calls.duration_ns = matched.duration_ns
ORDER BY run, calls.rank, calls.start_ns, calls.duration_ns, call_index
"""
_PRICED = """
SELECT verdicts.* REPLACE (
    share AS recoverable_share, share * greatest(world_size, count(*) OVER (PARTITION BY run_id)) AS recoverable_gpus)
FROM verdicts LEFT JOIN prices USING (run_id, rank) LEFT JOIN runs USING (run_id) ORDER BY run_id, rank
"""
_PRICES = pa.schema({"run_id": pa.string(), "rank": pa.int64(), "share": pa.float64()})


def balance(verdicts: pa.Table, matched: pa.Table, calls: pa.Table, spans: pa.Table, runs: pa.Table) -> Tables:
    runs = runs.select(["run_id", "world_size"])
    estimates = dict(_estimates(verdicts, matched, calls, spans, runs)) if calls else {}
    prices = [
        {"run_id": run_id, "rank": rank, "share": share}
        for run_id, run in estimates.items()
        for rank, share in run.recoverable_shares.items()
    ]
    if prices:
        verdicts = sql(_PRICED, verdicts=verdicts, prices=pa.Table.from_pylist(prices, _PRICES), runs=runs)
    rows = (
        {"run_id": run_id, "balanced_step_ns": run.balanced_step_ns, "imbalance_cause": run.imbalance_cause}
        for run_id, run in estimates.items()
    )
    return {RANK_SKEW.name: verdicts, BALANCE.name: BALANCE.from_rows(rows)}


def _estimates(
    verdicts: pa.Table, matched: pa.Table, calls: pa.Table, spans: pa.Table, runs: pa.Table
) -> Iterator[tuple[str, Estimate]]:
    ranks = sql(_RANKS, verdicts=verdicts, spans=spans, runs=runs)
    if not ranks:
        return
    calls_by_run = _by_run(sql(_CALLS, calls=calls, ranks=ranks, matched=matched))
    matched_counts = {row["values"]: row["counts"] for row in matched["run_id"].value_counts().to_pylist()}
    for run, run_ranks in _by_run(ranks).items():
        run_id, run_calls = run_ranks["run_id"][0].as_py(), calls_by_run.get(run)
        # A collective that only the verdicts recognised is compute in the timeline, and its waits with it.
        if run_calls is None or (run_calls["call_index"].to_numpy() >= 0).sum() != matched_counts.get(run_id, 0):
            continue
        if (work := work_of(run_ranks, run_calls)) and (found := estimate(work, run_ranks)):
            yield run_id, found


def _by_run(rows: pa.Table) -> dict[int, pa.Table]:
    runs, firsts, counts = np.unique(rows["run"].to_numpy(), return_index=True, return_counts=True)
    return {int(run): rows.slice(first, count) for run, first, count in zip(runs, firsts, counts, strict=True)}


DERIVATION = Derivation(
    "balance",
    "run",
    (VERDICTS.name, COLLECTIVE_CALLS.name, TIMELINE_CALLS.name, TIMELINE_SPANS.name, STATED_RUNS),
    (RANK_SKEW, BALANCE),
    balance,
    version=2,
)
