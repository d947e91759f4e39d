"""Each rank's steps, and those that a log times."""

import pyarrow as pa

from ...schemas.steps import LOGGED_STEPS, STEPS
from ..sql import sql
from .derivation import Derivation

_STEPS = "SELECT * REPLACE (NULL::BIGINT AS rank) FROM logged ORDER BY run_id, report_id, step"


def steps(logged: pa.Table) -> pa.Table:
    return STEPS.conform(sql(_STEPS, logged=logged))


DERIVATION = Derivation("steps", "run", (LOGGED_STEPS.name,), (STEPS,), steps)
