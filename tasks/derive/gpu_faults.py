"""Each incident in the kernel logs, once, with whose fault it is."""

from collections.abc import Sequence
from datetime import date

import pyarrow as pa

from ...schemas.hardware import GPU_FAULTS, LOGGED_GPU_ERRORS
from ..readers.kernel_log import BURST_GAP, NO_YEAR
from ..sql import sql
from .derivation import Derivation

# A log repeats an incident until the node restarts. Each repeat hides the next, so this bounds only a pause.
_WINDOW_DAYS = 35
_LINK_EVENTS = range(144, 151)  # a fault only where the line says so
_HARDWARE = {
    (46,): "GPU stopped responding",
    (48, 140): "uncorrectable memory error",
    (54,): "power cable not connected",
    (62,): "microcontroller halted",
    (64,): "memory repair failed",
    (74, 136, 155): "NVLink error",
    (79,): "GPU fell off the bus",
    (94,): "contained memory error",
    (95,): "uncontained memory error",
    (109,): "context switch timed out",
    (110,): "security fault",
    (119,): "firmware timed out",
    (120,): "firmware error",
    (143,): "GPU failed to start",
    (156,): "part of the GPU was retired",
    (158,): "fatal timeout",
}
_NOT_HARDWARE = {
    (11, 25, 32): "application sent bad commands",
    (13, 69): "application's kernel failed",
    (31,): "application used a bad address",
    (43, 45): "application was stopped",
    (63,): "memory repair was recorded",
    (92,): "many corrected memory errors",
    (154,): "driver advises a recovery action",
    tuple(_LINK_EVENTS): "NVLink event that is not fatal",
}
_CODES = pa.Table.from_pylist(
    [
        {"xid": xid, "is_hardware": meanings is _HARDWARE, "meaning": meaning}
        for meanings in (_HARDWARE, _NOT_HARDWARE)
        for xids, meaning in meanings.items()
        for xid in xids
    ]
)

_IS_EARLIER = (
    f"own.error = other.error AND other.position < own.position AND other.run_date >= own.run_date - {_WINDOW_DAYS}"
)
_FAULTS = f"""
WITH years AS (
    -- Syslog states no year: take the latest that puts the line no later than a month after its file's date.
    SELECT *, (run_date + INTERVAL 1 MONTH)::TIMESTAMPTZ AS latest, year(latest) - {NO_YEAR} AS most,
        to_years(if(has_year, 0, most - (occurred_at + to_years(most::INTEGER) > latest)::INTEGER)::INTEGER) AS years
    FROM errors
), bursts AS MATERIALIZED (
    SELECT * REPLACE (occurred_at + years AS occurred_at, last_occurred_at + years AS last_occurred_at),
        concat_ws('|', node, pci_bus_id, xid, sxid, is_fatal) AS error,
        coalesce(time_bucket($gap, (occurred_at + years)::TIMESTAMP)::VARCHAR, uptime_ns::VARCHAR) AS slot,
        row_number() OVER (
            ORDER BY run_date, line_count DESC, occurred_at + years, uptime_ns, report_id, last_occurred_at
        ) AS position
    FROM years
), fresh AS MATERIALIZED (
    -- Only for speed: most repeats begin together, and the join below compares every pair.
    FROM (FROM bursts WHERE list_contains($dates, run_date)) AS own ANTI JOIN bursts AS other
    ON {_IS_EARLIER} AND own.slot = other.slot
), firsts AS (
    FROM fresh AS own ANTI JOIN bursts AS other ON {_IS_EARLIER}
        AND coalesce(
            -- dmesg works its clock times out anew on each call, so they drift.
            other.occurred_at - $gap <= own.last_occurred_at AND own.occurred_at <= other.last_occurred_at + $gap,
            other.uptime_ns <= own.last_uptime_ns AND own.uptime_ns <= other.last_uptime_ns,
            coalesce(own.occurred_at, other.occurred_at) IS NULL AND coalesce(own.uptime_ns, other.uptime_ns) IS NULL
        )
), causes AS (
    SELECT *, CASE
        WHEN sxid IS NOT NULL THEN 'fatal NVSwitch error'
        WHEN is_fatal AND xid BETWEEN {_LINK_EVENTS[0]} AND {_LINK_EVENTS[-1]} THEN 'fatal NVLink error'
    END AS fatal FROM firsts
)
SELECT run_date, run_id, report_id, node, pci_bus_id, gpu_uuid, xid, sxid,
    fatal IS NOT NULL OR is_hardware AS is_hardware, coalesce(fatal, meaning, 'unknown error') AS meaning,
    occurred_at, last_occurred_at, uptime_ns, line_count
FROM causes LEFT JOIN codes USING (xid)
ORDER BY run_date, node, occurred_at, uptime_ns, error, position
"""


def gpu_faults(errors: pa.Table, dates: Sequence[date]) -> pa.Table:
    """Two logs show one incident if their bursts meet: by the clock, or else by the time since boot."""
    return sql(_FAULTS, {"dates": list(dates), "gap": BURST_GAP}, errors=errors, codes=_CODES)


DERIVATION = Derivation(
    "gpu_faults", "window", (LOGGED_GPU_ERRORS.name,), (GPU_FAULTS,), gpu_faults, window_days=_WINDOW_DAYS
)
