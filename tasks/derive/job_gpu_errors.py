"""The GPU hardware errors that jobs' logs state, each on its machine where that is certain."""

import pyarrow as pa

from ...schemas.job_evidence import ALL_RANKS, JOB_GPU_ERRORS, LOGGED_GPU_ERRORS
from ..sql import sql
from .derivation import Derivation

_ERRORS = """
WITH pods AS (
    SELECT run_id, pod, min(node) AS node FROM all_ranks WHERE pod IS NOT NULL GROUP BY ALL
), located AS (
    SELECT errors.run_id, report_id, global_rank AS rank, meaning, line_number, ranks.pci_bus_id,
        if(pods.pod IS NULL, coalesce(hosts, ranks.node), pods.node) AS node
    FROM errors
    LEFT JOIN all_ranks AS ranks ON (ranks.run_id, ranks.rank) = (errors.run_id, global_rank)
        AND (hosts IS NULL OR hosts IN (ranks.node, ranks.pod))
    LEFT JOIN pods ON (pods.run_id, pods.pod) = (errors.run_id, hosts)
)
SELECT * FROM located
QUALIFY row_number() OVER (PARTITION BY run_id, node, rank ORDER BY line_number, report_id, meaning) = 1
ORDER BY run_id, node, rank
"""


def job_gpu_errors(errors: pa.Table, all_ranks: pa.Table) -> pa.Table:
    if not errors:
        return JOB_GPU_ERRORS.empty()
    return JOB_GPU_ERRORS.conform(sql(_ERRORS, errors=errors, all_ranks=all_ranks))


DERIVATION = Derivation("job_gpu_errors", "run", (LOGGED_GPU_ERRORS.name, ALL_RANKS), (JOB_GPU_ERRORS,), job_gpu_errors)
