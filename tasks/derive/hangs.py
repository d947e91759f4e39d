"""The runs that hung, and who is to blame: from flight recorder dumps, else from the watchdog's lines."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from ...schemas.job_evidence import ALL_RANKS, HANGS, RECORDED_CALLS, RECORDED_GROUPS, WATCHDOG_TIMEOUTS
from ..display import counted, duration
from ..identity.captures import grouped
from ..sql import sql
from .blame import Job, Progress, Verdict, verdicts_on
from .derivation import Derivation

Row = dict[str, Any]

# Each hang overwrites the dumps of the last, but not that of a rank which died first.
_DUMPS = """
WITH dumps AS (
    SELECT run_id::VARCHAR AS run_id, rank, max(created_ns) AS latest_ns, coalesce(bool_or(is_pending), false) AS waits
    FROM (
        SELECT run_id, rank, created_ns, is_pending FROM calls
        UNION ALL SELECT run_id, rank, NULL, NULL FROM groups
    ) WHERE rank IS NOT NULL GROUP BY ALL
)
FROM dumps QUALIFY (latest_ns < max(latest_ns) OVER (PARTITION BY run_id) - 3600e9) IS NOT TRUE
"""
_PROGRESS = """
WITH numbered AS (
    -- Coalesced calls share a number. Only these operations need the same input on every rank.
    SELECT run_id::VARCHAR AS run_id, rank, group_name, sequence_number AS number,
        bool_or(is_pending) AS is_pending, max(created_ns) AS created_ns,
        bool_or(regexp_matches(operation, 'all_?(reduce|gather)|reduce_scatter|all_?to_?all|barrier')) AS is_mutual,
        if(count(*) > 1, 'a batch', min(concat_ws(' of ', operation, CASE WHEN operation IN (
            'all_reduce', 'broadcast', 'reduce', '_all_gather_base', '_reduce_scatter_base') THEN inputs END))) AS call
    FROM calls WHERE NOT is_p2p GROUP BY run_id, rank, group_name, sequence_number
)
SELECT run_id, rank, group_name, max(number), arg_max(call, number), max(number) FILTER (NOT is_pending),
    min(number) FILTER (is_pending), arg_min(call, number) FILTER (is_pending),
    min(number) FILTER (is_pending AND is_mutual), coalesce(max(created_ns) = any_value(latest_ns), false)
FROM numbered JOIN dumps USING (run_id, rank) GROUP BY run_id, rank, group_name ORDER BY run_id, group_name, rank
"""
_MEMBERS = """
SELECT run_id::VARCHAR AS run_id, group_name, min(members) AS members FROM groups SEMI JOIN dumps USING (run_id, rank)
GROUP BY ALL
"""
_TIMEOUTS = """
SELECT run_id::VARCHAR AS run_id, global_rank, operation, sequence_number, timeout_ns FROM timeouts
QUALIFY row_number() OVER (PARTITION BY run_id, global_rank ORDER BY sequence_number, operation, timeout_ns) = 1
"""


def hangs(calls: pa.Table, groups: pa.Table, timeouts: pa.Table, all_ranks: pa.Table) -> pa.Table:
    if not (calls or groups or timeouts):
        return HANGS.empty()
    ranks = {run_id: {row["rank"]: row for row in rows} for run_id, rows in _by_run(all_ranks).items()}
    verdicts: dict[str, dict[Any, Verdict]] = {
        run_id: _from_timeouts(rows, set(ranks.get(run_id, ())))
        for run_id, rows in _by_run(sql(_TIMEOUTS, timeouts=timeouts)).items()
    }
    verdicts |= {run_id: found for run_id, job in _jobs(calls, groups) if (found := verdicts_on(job))}
    rows = (
        {"run_id": run_id, "rank": rank, **verdict._asdict(), **{key: place.get(key) for key in ("node", "pci_bus_id")}}
        for run_id, by_rank in verdicts.items()
        for rank, verdict in by_rank.items()
        for place in [ranks.get(run_id, {}).get(rank, {})]
    )
    return HANGS.from_rows(rows).sort_by([("run_id", "ascending"), ("rank", "ascending")])


def _jobs(calls: pa.Table, groups: pa.Table) -> Iterator[tuple[str, Job]]:
    dumps = sql(_DUMPS, calls=calls, groups=groups)
    members = _by_run(sql(_MEMBERS, groups=groups, dumps=dumps))
    progress: dict[str, list[Progress]] = defaultdict(list)
    for run_id, *figures in zip(*(own.to_pylist() for own in sql(_PROGRESS, calls=calls, dumps=dumps)), strict=True):
        progress[run_id].append(Progress(*figures))
    for run_id, own in _by_run(dumps).items():
        listed = {row["group_name"]: _ranks_in(row["members"]) for row in members.get(run_id, ())}
        dumped, pending = {row["rank"] for row in own}, {row["rank"] for row in own if row["waits"]}
        yield run_id, Job(grouped(progress[run_id], lambda each: each.group), listed, dumped, pending)


def _ranks_in(members: str) -> list[int]:
    return [int(rank) for rank in members.strip("[]").split(",")]


def _from_timeouts(timeouts: list[Row], ranks: set[int]) -> dict[int | None, Verdict]:
    """A log names no culprit: the launcher kills the ranks that have not timed out yet."""
    advice = "flight recorder dumps can tell"
    is_numbered = any(row["global_rank"] is not None for row in timeouts)
    silent = ranks - {row["global_rank"] for row in timeouts} if is_numbered else set()
    why = f"it is one of {counted(len(silent), 'rank')} that reported no timeout, and may only have been killed early"
    verdicts: dict[int | None, Verdict] = dict.fromkeys(silent, Verdict(None, f"Cannot tell: {why}; {advice}."))
    for row in (row for row in timeouts if not is_numbered or row["global_rank"] is not None):
        call = f"{row['operation']} {row['sequence_number'] or ''}".strip()
        waited = f"timed out{' after ' + duration(row['timeout_ns']) if row['timeout_ns'] else ''} in {call}"
        if silent:
            verdicts[row["global_rank"]] = Verdict(False, f"Not named: it was waiting, and {waited}.")
        else:
            who = "it" if is_numbered else "a rank"
            verdicts[row["global_rank"]] = Verdict(None, f"Cannot tell: {who} {waited}, and none stands out; {advice}.")
    return verdicts


def _by_run(rows: pa.Table) -> dict[str, list[Row]]:
    return {own[0]["run_id"]: own for own in grouped(rows.to_pylist(), lambda row: row["run_id"])}


_INPUTS = (RECORDED_CALLS.name, RECORDED_GROUPS.name, WATCHDOG_TIMEOUTS.name, ALL_RANKS)
DERIVATION = Derivation("hangs", "run", _INPUTS, (HANGS,), hangs)
