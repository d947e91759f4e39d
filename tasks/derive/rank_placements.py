"""Where each rank ran, and what it talked over."""

import pyarrow as pa

from ...schemas.job_evidence import ALL_RANKS, RANK_LINKS, RANK_PLACEMENTS
from ..sql import sql
from .derivation import Derivation

_PLACEMENTS = """
WITH links AS (
    -- A process with no rank is known by its host, its id and its GPU.
    SELECT run_id, rank, min(node)::VARCHAR AS logged_node,
        if(bool_or(transport = 'Socket'), 'Socket', max(transport)) AS transport,
        bool_or(transport = 'Socket' OR has_tcp_provider IS TRUE) AS uses_tcp,
        bool_or(is_socket_chosen) AS is_socket_chosen,
        bool_and(has_gpudirect) AS has_gpudirect, max(host_count) AS host_count
    FROM rank_links GROUP BY run_id, rank, if(rank IS NULL, (node, pid, device), NULL)
), placed AS (
    SELECT * REPLACE (coalesce(node, pod, logged_node) AS node) FROM all_ranks FULL JOIN links USING (run_id, rank)
    WHERE coalesce(node, pod, logged_node, pci_bus_id, transport) IS NOT NULL
), hosts AS (
    -- Two pods of one machine are one host. Where nothing counts the hosts, NCCL's use of a network shows several.
    SELECT run_id, CASE
        WHEN count(DISTINCT placed.node) > 1 THEN true
        WHEN count(placed.node) FILTER (rank IS NOT NULL) >= any_value(world_size) THEN false
        ELSE coalesce(max(host_count) > 1, true) END AS are_several
    FROM placed JOIN runs USING (run_id) GROUP BY run_id
)
SELECT run_id, rank, node, pod, pci_bus_id, transport, has_gpudirect, is_socket_chosen,
    uses_tcp AND are_several AS is_socket_fallback
FROM placed JOIN hosts USING (run_id) ORDER BY ALL
"""


def rank_placements(all_ranks: pa.Table, rank_links: pa.Table, runs: pa.Table) -> pa.Table:
    return RANK_PLACEMENTS.conform(sql(_PLACEMENTS, all_ranks=all_ranks, rank_links=rank_links, runs=runs))


_INPUTS = (ALL_RANKS, RANK_LINKS.name, "stated_runs")
DERIVATION = Derivation("rank_placements", "run", _INPUTS, (RANK_PLACEMENTS,), rank_placements, version=2)
