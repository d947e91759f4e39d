"""Which ranks do the same work, and so can be compared."""

from collections import defaultdict
from dataclasses import dataclass

import pyarrow as pa

from ...sql import sql

_UNEVEN = 1.4  # a pipeline's inner stages send about twice as often as its ends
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
        sum(if(collective = 'send_recv', launches, 0))::DOUBLE AS sends, sends / sum(launches) AS send_share
    FROM times JOIN names USING (kernel)
    GROUP BY run_id, rank
"""
_KINDS = f"""
    SELECT run_id, list(rank ORDER BY rank) AS ranks, coalesce(families, []) AS families, communicates,
        bool_and(is_short) AS is_short, median(sends) AS sends, median(send_share) AS send_share,
        max(sends) > {_UNEVEN} * min(sends) FILTER (NOT is_short)
            AND max(send_share) FILTER (NOT is_short) > {_UNEVEN} * min(send_share) FILTER (NOT is_short) AS is_uneven
    FROM ({_FAMILIES})
    GROUP BY run_id, families, communicates
    ORDER BY run_id, count(*) DESC, min(rank)
"""
_SCHEMA = pa.schema({"run_id": pa.string(), "rank": pa.int64(), "peer_group": pa.int64(), "is_pipeline": pa.bool_()})


@dataclass
class _Kind:
    """Ranks that run the same families of kernels."""

    ranks: list[int]
    families: frozenset[int]
    communicates: bool
    is_short: bool
    sends: float
    send_share: float
    is_uneven: bool | None  # some of them send far more than others

    def likeness(self, other: "_Kind") -> float:
        either = self.families | other.families
        return len(self.families & other.families) / len(either) if either else 1

    def is_nested_with(self, other: "_Kind") -> bool:
        return self.families <= other.families or other.families <= self.families

    def sends_like(self, other: "_Kind") -> bool:
        pairs = ((self.sends, other.sends), (self.send_share, other.send_share))
        return any(max(pair) <= _UNEVEN * min(pair) for pair in pairs)


def peer_groups(times: pa.Table) -> pa.Table:
    """Each rank's `peer_group`, and whether the run `is_pipeline`: its ranks send, and are not all alike."""
    runs: dict[str, list[_Kind]] = defaultdict(list)
    for row in sql(_KINDS, times=times).to_pylist():
        runs[row.pop("run_id")].append(_Kind(**row | {"families": frozenset(row["families"])}))
    rows = []
    for run_id, kinds in runs.items():
        has_sends = any(kind.sends for kind in kinds)
        groups = _merged(kinds, has_sends)
        are_unlike = sum(group.communicates for group in groups) > 1 or any(group.is_uneven for group in groups)
        for group in groups:
            common = {"run_id": run_id, "peer_group": min(group.ranks), "is_pipeline": has_sends and are_unlike}
            rows += [{"rank": rank, **common} for rank in group.ranks]
    return pa.Table.from_pylist(rows, _SCHEMA)


def _merged(kinds: list[_Kind], has_sends: bool) -> list[_Kind]:
    """Each kind, largest first, joins the group most like it, if it may join any."""
    if has_sends and len(kinds[0].ranks) == 1:  # one rank to a stage
        return kinds
    may_join = _is_odd_one_out if has_sends else _is_alike
    groups: list[_Kind] = []
    for kind in kinds:
        if candidates := [group for group in groups if may_join(kind, group)]:
            max(candidates, key=kind.likeness).ranks += kind.ranks
        else:
            groups.append(kind)
    return groups


def _is_alike(kind: _Kind, group: _Kind) -> bool:
    if kind.communicates and group.communicates:
        return kind.likeness(group) >= 0.5 or kind.is_nested_with(group)
    return kind.communicates == group.communicates and kind.likeness(group) >= 0.8


def _is_odd_one_out(kind: _Kind, group: _Kind) -> bool:
    """Pipeline stages differ in only a few kernels, so only a lone rank that adds or lacks some is taken in."""
    is_cut = kind.is_short and kind.communicates
    return len(kind.ranks) == 1 and kind.is_nested_with(group) and (is_cut or kind.sends_like(group))
