"""Each rank's steps, and the steps that a log times."""

import pyarrow as pa

from ....schemas.steps import LOGGED_STEPS, STEP_TIMES, STEPS
from ...sql import sql
from ..derivation import Derivation

_STEPS = """
FROM traced UNION ALL BY NAME SELECT * EXCLUDE (rank) FROM logged
ORDER BY run_id, rank, report_id, pid, device, step
"""


def steps(traced: pa.Table, logged: pa.Table) -> pa.Table:
    return sql(_STEPS, traced=traced, logged=logged)


DERIVATION = Derivation("steps", "run", (STEP_TIMES.name, LOGGED_STEPS.name), (STEPS,), steps, version=2)
