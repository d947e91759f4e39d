"""Each rank's steps and operators, and the steps that a log times."""

import pyarrow as pa

from ....schemas.steps import LOGGED_STEPS, OPERATOR_KERNELS, OPERATOR_STATS, STEP_TIMES, STEPS
from ...sql import sql
from ..derivation import Derivation, Tables

_STEPS = """
FROM traced UNION ALL BY NAME SELECT * EXCLUDE (rank) FROM logged
ORDER BY run_id, rank, report_id, pid, device, step
"""
_OPERATORS = """
SELECT * EXCLUDE (kernel, category) REPLACE (
    sum(gpu_events)::BIGINT AS gpu_events,
    sum(total_ns)::BIGINT AS total_ns,
    stable_sum(events_per_step) AS events_per_step,
    stable_sum(per_step_ns) AS per_step_ns
)
FROM kernels GROUP BY ALL ORDER BY run_id, rank, report_id, pid, device, total_ns DESC, operator
"""


def steps(traced: pa.Table, logged: pa.Table, operator_kernels: pa.Table) -> Tables:
    return {
        STEPS.name: sql(_STEPS, traced=traced, logged=logged),
        OPERATOR_STATS.name: sql(_OPERATORS, kernels=operator_kernels),
    }


_INPUTS = (STEP_TIMES.name, LOGGED_STEPS.name, OPERATOR_KERNELS.name)
DERIVATION = Derivation("steps", "run", _INPUTS, (STEPS, OPERATOR_STATS), steps, version=2)
