"""Which ranks do the same work, and so can be compared."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise

import pyarrow as pa

from ...sql import sql

_UNEVEN = 1.4  # A pipeline's inner stages send about twice as often as its ends.
# The share of their kernel families that peers have in common. Ranks that communicate are of one job, so less will do.
_ALIKE_IN_ONE_JOB, _ALIKE_OTHERWISE = 0.5, 0.8
# Libraries pick matrix, attention and sorting kernels by the data's shape, and number generated ones as they go.
_FAMILIES = r"""
    WITH names AS (
        SELECT kernel, hash(regexp_replace(kernel, '\d+', '', 'g')) AS family,
            regexp_matches(kernel, '^[^(<]*(cub|thrust|rocprim)::|[sS]ort') AS follows_data
        FROM (SELECT DISTINCT kernel FROM times))
    SELECT run_id, rank,
        list_sort(list(DISTINCT if(category IN ('gemm', 'attention'), hash(category), family))
            FILTER (collective IS NULL AND NOT follows_data)) AS families,
        count(collective) > 0 AS communicates,
        2 * sum(launches) < max(sum(launches)) OVER (PARTITION BY run_id) AS is_short,
        sum(if(collective IN ('send_recv', 'unknown'), launches, 0))::DOUBLE AS sends,
        sends / sum(launches) AS send_share
    FROM times JOIN names USING (kernel)
    GROUP BY run_id, rank
"""
_KINDS = f"""
    SELECT run_id, list(rank ORDER BY rank) AS ranks, coalesce(families, []) AS families, communicates,
        bool_and(is_short) AS is_short, median(sends) AS sends, median(send_share) AS send_share
    FROM (
        -- A pipeline has two ends. One rank alone that sends less was cut short.
        SELECT *, coalesce(
            sends > {_UNEVEN} * (min(if(is_short, NULL, sends), 2) OVER alike)[2]
            AND send_share > {_UNEVEN} * (min(if(is_short, NULL, send_share), 2) OVER alike)[2], false) AS sends_more
        FROM ({_FAMILIES}) WINDOW alike AS (PARTITION BY run_id, families))
    GROUP BY run_id, families, communicates, sends_more
    ORDER BY run_id, count(*) DESC, min(rank)
"""
_SCHEMA = pa.schema({"run_id": pa.string(), "rank": pa.int64(), "peer_group": pa.int64(), "is_pipeline": pa.bool_()})


@dataclass
class _RankKind:
    """Ranks that run the same families of kernels."""

    ranks: list[int]
    families: frozenset[int]
    communicates: bool
    is_short: bool
    sends: float
    send_share: float
    joined_ranks: list[int] = field(default_factory=list)  # those of other kinds

    def likeness(self, other: "_RankKind") -> float:
        either = self.families | other.families
        return len(self.families & other.families) / len(either) if either else 1

    def is_nested_with(self, other: "_RankKind") -> bool:
        return self.families <= other.families or other.families <= self.families

    def sends_like(self, other: "_RankKind") -> bool:
        pairs = ((self.sends, other.sends), (self.send_share, other.send_share))
        return any(max(pair) <= _UNEVEN * min(pair) for pair in pairs)


def peer_groups(times: pa.Table, are_exchanges: Callable[[str], bool]) -> pa.Table:
    """Each rank's `peer_group`, and whether the run `is_pipeline`: its ranks may send, and are not all alike.

    `are_exchanges` tells whether a run's timelines show its seeming sends to be collectives.
    """
    runs: dict[str, list[_RankKind]] = defaultdict(list)
    for row in sql(_KINDS, times=times).to_pylist():
        runs[row.pop("run_id")].append(_RankKind(**row | {"families": frozenset(row["families"])}))
    rows = []
    for run_id, kinds in runs.items():
        may_send = any(kind.sends for kind in kinds) and len(kinds) > 1 and not are_exchanges(run_id)
        groups = _merged(kinds, may_send)
        is_pipeline = may_send and sum(group.communicates for group in groups) > 1
        for ranks in _stages(groups) if is_pipeline else (group.ranks + group.joined_ranks for group in groups):
            common = {"run_id": run_id, "peer_group": min(ranks), "is_pipeline": is_pipeline}
            rows += [{"rank": rank, **common} for rank in ranks]
    return pa.Table.from_pylist(rows, _SCHEMA)


def _merged(kinds: list[_RankKind], may_send: bool) -> list[_RankKind]:
    """Each kind, largest first, joins the group most like it, if it may join any."""
    if may_send and len(kinds[0].ranks) == 1:  # one rank to a stage
        return kinds
    may_join = _is_odd_one_out if may_send else _is_alike
    groups: list[_RankKind] = []
    for kind in kinds:
        if candidates := [group for group in groups if may_join(kind, group)]:
            max(candidates, key=kind.likeness).joined_ranks += kind.ranks
        else:
            groups.append(kind)
    return groups


def _stages(groups: list[_RankKind]) -> list[list[int]]:
    """Inner stages run the same kernels, but not always as much of them. The ranks' numbers tell them apart.

    Frameworks number each stage's ranks in blocks of one size, which the first stage gives away.
    """
    kinds = dict(sorted((rank, index) for index, group in enumerate(groups) for rank in group.ranks))
    size = _block_size(kinds)
    first = next(iter(kinds))
    again = (rank // size for rank, kind in kinds.items() if kind == kinds[first] and rank // size > first // size)
    period = next(again, max(kinds) + 1) - first // size
    kind_of_block = {rank // size: kind for rank, kind in kinds.items()}
    stages = defaultdict(list)
    for index, group in enumerate(groups):
        for rank in group.ranks + group.joined_ranks:
            is_placed = rank not in kinds and size <= max(
                kinds
            )  # A cut capture may lack the kernels that mark its stage.
            stages[kind_of_block.get(rank // size, index) if is_placed else index, rank // size % period].append(rank)
    return list(stages.values())


def _block_size(kinds: dict[int, int]) -> int:
    """That of the blocks of ranks that mix no kinds; or of one block for all, if the job has no such order."""
    borders = [(one, other) for one, other in pairwise(kinds) if kinds[one] != kinds[other]]
    end, counts = max(kinds) + 1, Counter(kinds.values())
    fewer, more = sorted(counts[kinds[rank]] for rank in (min(kinds), max(kinds)))
    sizes = range(borders[0][1], borders[0][0], -1) if more <= 2 * fewer else ()
    fitting = [size for size in sizes if all(one // size != other // size for one, other in borders)]
    return min(fitting, key=lambda size: end % size > 0, default=end)


def _is_alike(kind: _RankKind, group: _RankKind) -> bool:
    if kind.communicates and group.communicates:
        return kind.likeness(group) >= _ALIKE_IN_ONE_JOB or kind.is_nested_with(group)
    return kind.communicates == group.communicates and kind.likeness(group) >= _ALIKE_OTHERWISE


def _is_odd_one_out(kind: _RankKind, group: _RankKind) -> bool:
    """Pipeline stages differ in only a few kernels, so only a lone rank that adds or lacks some is taken in."""
    is_cut = kind.is_short and kind.communicates
    return len(kind.ranks) == 1 and kind.is_nested_with(group) and (is_cut or kind.sends_like(group))
