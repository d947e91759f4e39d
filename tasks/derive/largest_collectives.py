"""The collectives whose transfers keep each run's GPUs from computing."""

import pyarrow as pa

from ...schemas.collectives import LARGEST_COLLECTIVES
from ..sql import sql
from .derivation import Derivation

_KEPT = 5

_LARGEST = f"""
WITH stalls AS (
    SELECT run_id, rank, start_ns, duration_ns, max(stall_ns) AS stall_ns FROM timeline_calls GROUP BY ALL
), kinds AS (
    -- The transfer is a call's last part, and so is the stall: what follows the last compute kernel beside it.
    SELECT run_id, collective, group_size, size_bytes, count(*) AS launches,
        quantile_disc(transfer_ns, 0.5) AS transfer_ns, quantile_disc(busbw_gbps, 0.5) AS busbw_gbps,
        sum(least(transfer_ns, stall_ns)) AS exposed_ns
    FROM collective_calls JOIN stalls USING (run_id, rank, start_ns, duration_ns)
    WHERE transfer_ns IS NOT NULL GROUP BY run_id, collective, group_size, size_bytes
), spans AS (
    SELECT run_id, sum(duration_ns) AS captured_ns, sum(duration_ns - idle_ns - compute_busy_ns) AS comm_only_ns
    FROM timeline_spans GROUP BY run_id
), shares AS (
    -- Transfers on several streams can run at once, and together take no more than the time with only communication.
    SELECT *, ratio(exposed_ns, captured_ns)
        * least(1, ratio(comm_only_ns, sum(exposed_ns) OVER (PARTITION BY run_id))) AS exposed_share,
        ratio(least(comm_only_ns, sum(exposed_ns) OVER (PARTITION BY run_id)), captured_ns) AS run_exposed_share,
        row_number() OVER (PARTITION BY run_id ORDER BY exposed_ns DESC, collective, group_size, size_bytes) AS position
    FROM kinds JOIN spans USING (run_id)
)
SELECT * EXCLUDE (exposed_ns, captured_ns, comm_only_ns),
    run_id IN (SELECT run_id FROM kernel_stats WHERE category IN ('gemm', 'attention')) AS run_has_model
FROM shares WHERE position <= {_KEPT} ORDER BY run_id, position
"""
_INPUTS = ("collective_calls", "timeline_calls", "timeline_spans", "kernel_stats")


def largest_collectives(*inputs: pa.Table) -> pa.Table:
    return sql(_LARGEST, **dict(zip(_INPUTS, inputs, strict=True))) if inputs[0] else LARGEST_COLLECTIVES.empty()


DERIVATION = Derivation("largest_collectives", "run", _INPUTS, (LARGEST_COLLECTIVES,), largest_collectives)
