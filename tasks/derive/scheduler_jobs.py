"""Each allocation once, as the dump that knows most of it states it."""

from collections.abc import Sequence
from datetime import date

import pyarrow as pa

from ...schemas.scheduler import SCHEDULER_JOBS, SCHEDULER_RECORDS
from ..sql import sql
from .derivation import Derivation

# A long job's record is replaced from dump to dump, so this bounds only the pause between two dumps.
_WINDOW_DAYS = 14
_COLUMNS = ", ".join(SCHEDULER_JOBS.dated.schema.names)

_JOBS = f"""
WITH ranked AS MATERIALIZED (
    -- Tasks of an array that still wait are listed together, under its first number.
    SELECT {_COLUMNS}, if(scheduler_id LIKE '%[%', split_part(scheduler_id, '_', 1), scheduler_id) AS id,
        row_number() OVER (
            ORDER BY started_at IS NULL, ended_at IS NULL, elapsed_ns DESC,
                state IN ('PENDING', 'RUNNING', 'SUSPENDED'), gpu_count IS NULL, hosts IS NULL, run_date, {_COLUMNS}
        ) AS position
    FROM records
), known AS (
    SELECT unnest(list_distinct([id, raw_id])) AS id, cluster, started_at, run_date, position FROM ranked
)
SELECT {_COLUMNS} FROM (FROM ranked WHERE list_contains($dates, run_date)) AS own ANTI JOIN known AS better
ON own.id = better.id AND better.position < own.position AND abs(better.run_date - own.run_date) <= {_WINDOW_DAYS}
    AND coalesce(own.cluster = better.cluster, true) AND coalesce(own.started_at = better.started_at, true)
ORDER BY run_date, started_at, position
"""


def scheduler_jobs(records: pa.Table, dates: Sequence[date]) -> pa.Table:
    """Records of one id, cluster and start are one allocation. One with no start gives way to any other of its id."""
    return sql(_JOBS, {"dates": list(dates)}, records=records)


DERIVATION = Derivation(
    "scheduler_jobs",
    "window",
    (SCHEDULER_RECORDS.name,),
    (SCHEDULER_JOBS,),
    scheduler_jobs,
    window_days=_WINDOW_DAYS,
    later_days=_WINDOW_DAYS,
)
