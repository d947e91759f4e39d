"""Where each rank ran, and what it talked over."""

import pyarrow as pa

from ...schemas.job_evidence import ALL_RANKS, RANK_LINKS, RANK_PLACEMENTS
from ..sql import sql
from .derivation import Derivation

_PLACEMENTS = """
WITH links AS (
    SELECT run_id, rank, if(bool_or(transport = 'Socket'), 'Socket', max(transport)) AS transport,
        bool_and(has_gpudirect) AS has_gpudirect, max(host_count) AS host_count
    FROM rank_links GROUP BY ALL
), placed AS (
    SELECT * REPLACE (coalesce(node, pod) AS node) FROM all_ranks LEFT JOIN links USING (run_id, rank)
    WHERE coalesce(node, pod, pci_bus_id, transport) IS NOT NULL
), hosts AS (
    -- Two pods of one machine are one host. With no count from NCCL, a rank that is not placed may be anywhere.
    SELECT run_id, CASE
        WHEN count(DISTINCT placed.node) > 1 THEN true
        WHEN count(placed.node) >= any_value(world_size) THEN false
        ELSE max(host_count) > 1 END AS are_several
    FROM placed JOIN runs USING (run_id) GROUP BY run_id
)
SELECT run_id, rank, node, pod, pci_bus_id, transport, has_gpudirect,
    transport = 'Socket' AND are_several AS is_socket_fallback
FROM placed JOIN hosts USING (run_id) ORDER BY run_id, rank
"""


def rank_placements(all_ranks: pa.Table, rank_links: pa.Table, runs: pa.Table) -> pa.Table:
    return RANK_PLACEMENTS.conform(sql(_PLACEMENTS, all_ranks=all_ranks, rank_links=rank_links, runs=runs))


DERIVATION = Derivation(
    "rank_placements", "run", (ALL_RANKS, RANK_LINKS.name, "stated_runs"), (RANK_PLACEMENTS,), rank_placements
)
