"""The GPU hardware errors that jobs' logs state, each on its machine where that is certain."""

import pyarrow as pa

from ...schemas.job_evidence import ALL_RANKS, GPU_ERROR_LINES, JOB_GPU_ERRORS, NVLINK_ERROR
from ..identity.hosts import is_pod, names_a_host
from ..sql import sql
from .derivation import Derivation

_ERRORS = f"""
WITH located AS (
    SELECT errors.run_id, report_id, global_rank AS rank, meaning, line_number, ranks.pci_bus_id,
        coalesce(machine, ranks.node) AS node
    FROM errors LEFT JOIN all_ranks AS ranks ON (ranks.run_id, ranks.rank) = (errors.run_id, global_rank)
        AND rank_origin <> 'inferred' AND (machine IS NULL OR machine = ranks.node)
), distinct_errors AS (
    -- Launchers repeat an error without saying whose it is.
    SELECT *, count(DISTINCT node) OVER (PARTITION BY run_id, meaning) AS node_count FROM located
    WINDOW run AS (PARTITION BY run_id)
    QUALIFY row_number() OVER (PARTITION BY run_id, node, rank ORDER BY line_number, report_id, meaning) = 1
        AND ((rank IS NOT NULL OR node IS NOT NULL) OR (count(rank) OVER run + count(node) OVER run) = 0)
)
-- One broken link fails every GPU that was using it, so on several machines all but one are echoes.
SELECT run_id, report_id, rank, meaning, line_number,
    if(meaning = '{NVLINK_ERROR}' AND node_count > 1, NULL, node) AS node,
    if(meaning = '{NVLINK_ERROR}' AND count(*) OVER (PARTITION BY run_id, meaning) > 1, NULL, pci_bus_id) AS pci_bus_id
FROM distinct_errors ORDER BY run_id, rank, line_number, report_id
"""


def job_gpu_errors(errors: pa.Table, all_ranks: pa.Table) -> pa.Table:
    if not errors:
        return JOB_GPU_ERRORS.empty()
    machines = [host if names_a_host(host) and not is_pod(host) else None for host in errors["hosts"].to_pylist()]
    errors = errors.append_column("machine", pa.array(machines, pa.string()))
    return JOB_GPU_ERRORS.conform(sql(_ERRORS, errors=errors, all_ranks=all_ranks))


DERIVATION = Derivation("job_gpu_errors", "run", (GPU_ERROR_LINES.name, ALL_RANKS), (JOB_GPU_ERRORS,), job_gpu_errors)
