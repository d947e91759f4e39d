"""Structural skew: whether a ledger's ranks run the same kernels and collectives in the same order."""

from typing import Any

import pyarrow as pa

from ...schemas.graphs import GRAPH_SKEW
from ..display import counted
from ..sql import sql
from .derivation import Derivation

# Graph ids are local to a process, so graphs are matched by their order.
_COMPARISON = """
WITH graphs AS MATERIALIZED (
    SELECT run_id, rank, node, pid, model, graph_id, count(*) AS kernel_count, count(collective) AS collective_count,
        bit_xor(hash(hash(position) // 2 + hash(kernel, collective) // 2)) AS sequence,
        string_agg(collective, ' ' ORDER BY position, collective) FILTER (collective IS NOT NULL) AS collectives,
        dense_rank() OVER (PARTITION BY run_id, rank ORDER BY graph_id) AS graph_order
    FROM graph_kernels WHERE rank IS NOT NULL GROUP BY run_id, rank, node, pid, model, graph_id
), sequences AS (
    SELECT run_id, rank, sole(node) AS node, sole(pid) AS pid, sole(model) AS model, max(graph_order) AS graph_count,
        sum(kernel_count)::BIGINT AS kernel_count, sum(collective_count)::BIGINT AS collective_count,
        bit_xor(hash(hash(graph_order) // 2 + sequence // 2)) AS sequence,
        coalesce(string_agg(collectives, ' ' ORDER BY graph_order, collectives), '') AS collectives
    FROM graphs GROUP BY run_id, rank
), alike AS (
    SELECT run_id, sequence, count(*) AS size, min(rank) AS first_rank, min(collectives) AS collectives,
        sum(count(*)) OVER (PARTITION BY run_id)::BIGINT AS rank_count,
        row_number() OVER (PARTITION BY run_id ORDER BY count(*) DESC, min(rank)) AS place
    FROM sequences GROUP BY run_id, sequence
), judged AS MATERIALIZED (
    SELECT mine.* EXCLUDE (sequence, collectives), alike.size - 1 AS matching_ranks, alike.rank_count,
        rival.size AS rival_size,
        CASE WHEN alike.rank_count = 1 THEN NULL
            WHEN alike.size > coalesce(rival.size, 0) THEN true
            WHEN alike.size < rival.size OR alike.size = 1 THEN false END AS matches_peers,
        CASE WHEN alike.size <= rival.size THEN rival.first_rank END AS compared_rank,
        CASE WHEN alike.size <= rival.size THEN alike.collectives = rival.collectives
            WHEN alike.rank_count > 1 THEN true END AS collectives_match
    FROM sequences mine JOIN alike USING (run_id, sequence)
    LEFT JOIN alike rival ON rival.run_id = alike.run_id AND rival.place = if(alike.place = 1, 2, 1)
), kernels AS (
    SELECT run_id, rank, graph_id, position, kernel, collective, graph_order, hash(kernel, collective) AS launch
    FROM graph_kernels JOIN (
        SELECT DISTINCT run_id, rank, graph_id, graph_order FROM graphs
        WHERE run_id IN (SELECT run_id FROM judged WHERE compared_rank IS NOT NULL)
    ) USING (run_id, rank, graph_id)
), mine AS (
    SELECT kernels.* FROM kernels JOIN judged USING (run_id, rank) WHERE compared_rank IS NOT NULL
), theirs AS (
    SELECT kernels.* REPLACE (judged.rank AS rank)
    FROM kernels JOIN judged ON kernels.run_id = judged.run_id AND kernels.rank = judged.compared_rank
), differences AS (
    SELECT run_id, rank, coalesce(mine.graph_id, theirs.graph_id) AS first_difference_graph_id,
        position AS first_difference_position, mine.kernel, theirs.kernel AS peer_kernel,
        mine.collective, theirs.collective AS peer_collective
    FROM mine FULL JOIN theirs USING (run_id, rank, graph_order, position)
    WHERE mine.launch IS DISTINCT FROM theirs.launch
    QUALIFY row_number() OVER (PARTITION BY run_id, rank ORDER BY graph_order, position, mine.launch, theirs.launch) = 1
)
SELECT * FROM judged LEFT JOIN differences USING (run_id, rank) ORDER BY run_id, rank
"""
_NAME_LENGTH = 80


def graph_skew(graph_kernels: pa.Table) -> pa.Table:
    """One row per run and rank."""
    if not graph_kernels.num_rows:
        return GRAPH_SKEW.empty()
    ranks = sql(_COMPARISON, graph_kernels=graph_kernels)
    evidence = pa.array(map(_evidence, ranks.to_pylist()), pa.string())
    working = ["rank_count", "rival_size", "collective", "peer_collective"]
    return GRAPH_SKEW.conform(ranks.drop_columns(working).append_column("evidence", evidence))


def _evidence(rank: dict[str, Any]) -> str:
    work = f"{counted(rank['kernel_count'], 'kernel')} and {counted(rank['collective_count'], 'collective')}"
    if rank["rank_count"] == 1:
        return f"Rank {rank['rank']} runs {work}, and there is no other rank to compare it with."
    if rank["matches_peers"]:
        others = f"{rank['matching_ranks']:,} of {counted(rank['rank_count'] - 1, 'other rank')}"
        return f"Rank {rank['rank']} runs the same {work}, in the same order, as {others}."
    kernel = _launch(rank["kernel"], rank["collective"])
    peer_kernel = _launch(rank["peer_kernel"], rank["peer_collective"])
    sentences = [
        f"Rank {rank['rank']} first differs from rank {rank['compared_rank']} in graph "
        f"{rank['first_difference_graph_id']} at position {rank['first_difference_position']}: "
        f"it runs {kernel} where that rank runs {peer_kernel}.",
        "Their collectives agree." if rank["collectives_match"] else "Their collectives differ.",
    ]
    if rank["rival_size"] == rank["matching_ranks"] + 1:
        sentences.append("No sequence is the most common, so neither is known to be the odd one.")
    return " ".join(sentences)


def _launch(kernel: str | None, collective: str | None) -> str:
    if kernel is None:
        return "nothing"
    name = kernel if len(kernel) <= _NAME_LENGTH else f"{kernel[:_NAME_LENGTH]}…"
    return f"`{name}` ({collective})" if collective else f"`{name}`"


DERIVATION = Derivation("graph_skew", "run", ("graph_kernels",), (GRAPH_SKEW,), graph_skew)
