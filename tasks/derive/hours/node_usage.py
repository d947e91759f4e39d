"""Which of a node's GPUs were at work in each hour, so that days of frequent snapshots are small."""

import pyarrow as pa

from ....schemas.hours import NODE_USAGE
from ...sql import sql
from ..derivation import Derivation

_UNUSED_PCT = 1  # The driver's own housekeeping can show as 1%.

_USAGE = f"""
SELECT node, cluster, min(sampled_at) AS first_at, max(sampled_at) AS last_at, count(DISTINCT gpu) AS gpu_count,
    string_agg(DISTINCT gpu, ',' ORDER BY gpu) FILTER (utilization_pct > {_UNUSED_PCT}) AS busy_gpus
FROM (SELECT *, coalesce(pci_bus_id, gpu_uuid, gpu_index::VARCHAR) AS gpu FROM samples)
WHERE node IS NOT NULL AND sampled_at IS NOT NULL AND utilization_pct IS NOT NULL AND gpu IS NOT NULL
GROUP BY node, cluster, date_trunc('hour', sampled_at) ORDER BY ALL
"""


def node_usage(gpu_samples: pa.Table) -> pa.Table:
    return sql(_USAGE, samples=gpu_samples)


DERIVATION = Derivation("node_usage", "date", ("gpu_samples",), (NODE_USAGE,), node_usage)
