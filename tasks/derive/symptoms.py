"""Checks each run, and says what is wrong with which node or job. This is the one place that defines "wrong"."""

from collections.abc import Sequence
from datetime import date

import pyarrow as pa

from ...schemas.findings import PASSED_CHECKS, SYMPTOMS
from ..sql import sql
from .derivation import Derivation, Tables

IDLE = 0.4  # of a step
SLOW_BANDWIDTH = 0.9  # of the comparable nodes' median
UNBALANCED = 1.1  # of the balanced step

# Each gives run_date, run_id, subject and is_bad, and what else it knows of the columns of `symptoms`.
_CHECKS = {
    "straggler": "SELECT *, node AS subject FROM verdicts",
    "late_rank": "SELECT *, job AS subject FROM verdicts JOIN (SELECT run_id, job FROM runs) USING (run_id)",
    "imbalance": f"""
        SELECT run_date, run_id, job AS subject, 1 - balanced_step_ns / step_ns AS lost_share,
            coalesce(imbalance_cause IN ('uneven_stages', 'uneven_batches'), false)
                AND step_ns / balanced_step_ns >= {UNBALANCED} AS is_bad,
            format('its {{}} are uneven, which makes a step {{:.0f}}% longer',
                replace(imbalance_cause, 'uneven_', ''), 100 * (step_ns / balanced_step_ns - 1)) AS detail
        FROM runs WHERE balanced_step_ns > 0
    """,
    "idle": f"""
        SELECT run_date, run_id, job AS subject, bottleneck = 'host' AND idle_share >= {IDLE} AS is_bad,
            idle_share AS lost_share, idle_cause AS detail
        FROM runs
    """,
    "bandwidth": f"""
        SELECT run_date, run_id, node AS subject, node, busbw_ratio <= {SLOW_BANDWIDTH} AS is_bad,
            format('{{:.0f}}% of comparable nodes'' nccl-tests bandwidth', 100 * busbw_ratio)
                || if(benchmark_node_count > 1, format(', in a test of {{}} hosts', benchmark_node_count), '')
                AS detail,
            coalesce(benchmark_node_count, 1) > 1 AS is_shared
        FROM node_health JOIN (FROM benchmarked WHERE NOT is_failed) USING (run_date, node)
    """,
    "benchmark": """
        SELECT run_date, run_id, node AS subject, node, is_failed AS is_bad, is_shared
        FROM benchmarked SEMI JOIN node_health USING (run_date, node)
    """,
    "snapshot": """
        SELECT run_date, run_id, node AS subject, node, coalesce(pci_bus_id, gpu_uuid, gpu_index::VARCHAR) AS gpu,
            coalesce(is_slowed OR has_memory_fault, is_slowed, has_memory_fault) AS is_bad,
            concat_ws('; ', 'its clocks are held down by ' || slowdown_reasons,
                if(has_memory_fault, 'its memory has errors', NULL)) AS detail
        FROM gpu_samples
    """,
    "xid": """
        SELECT run_date, run_id, node AS subject, node, pci_bus_id AS gpu, true AS is_bad,
            format('{} ({})', coalesce('Xid ' || xid, 'SXid ' || sxid), meaning) AS detail
        FROM gpu_faults WHERE is_hardware
    """,
    "culprit": """
        SELECT run_date, run_id, node AS subject, node, rank, pci_bus_id AS gpu, true AS is_bad
        FROM hangs WHERE is_culprit AND has_other_call IS NOT TRUE
    """,
    "hang": """
        SELECT run_date, run_id, job AS subject, culprit.node, rank, run_id IN (SELECT run_id FROM hangs) AS is_bad
        FROM runs LEFT JOIN (SELECT run_id, node, rank FROM hangs WHERE is_culprit) AS culprit USING (run_id)
        WHERE step_ns IS NOT NULL OR kernel_ns IS NOT NULL OR is_bad
    """,
    "transport": """
        SELECT run_date, run_id, job AS subject, bool_or(is_socket_fallback) AS is_bad
        FROM (SELECT run_date, run_id, is_socket_fallback FROM rank_placements)
        JOIN (SELECT run_id, job FROM runs) USING (run_id) GROUP BY ALL
    """,
}

_ALL_CHECKS = " UNION ALL BY NAME ".join(
    f"(SELECT *, '{name}' AS check_name FROM ({rows}))" for name, rows in _CHECKS.items()
)
_CHECKED = f"""
WITH verdicts AS (
    SELECT run_date, run_id, node, rank, is_straggler AS is_bad, cause AS detail,
        coalesce(recoverable_share, late_share) AS lost_share,
        -- Where each rank is shown only its own GPU, all of them are number 0.
        coalesce(pci_bus_id, gpu_uuid, if(max(device) OVER (PARTITION BY run_id) > 0, device::VARCHAR, NULL)) AS gpu
    FROM rank_skew
), benchmarked AS (
    SELECT run_date, run_id, node, bool_or(coalesce(is_failed, false)) AS is_failed, max(node_count) > 1 AS is_shared
    FROM (
        SELECT * EXCLUDE node,
            unnest(if(node IS NOT NULL AND coalesce(node_count, 1) = 1, [node], split(hosts, ','))) AS node
        FROM collective_benchmarks
    )
    GROUP BY ALL
)
FROM ({_ALL_CHECKS})
WHERE subject IS NOT NULL AND is_bad IS NOT NULL
"""
_SYMPTOMS = """
SELECT DISTINCT checked.* EXCLUDE (is_bad, job), runs.job FROM checked LEFT JOIN runs USING (run_id)
WHERE is_bad ORDER BY ALL
"""
_PASSED = """
SELECT run_date, subject, check_name, count(*) AS run_count
FROM (SELECT run_date, subject, check_name, run_id FROM checked GROUP BY ALL HAVING NOT bool_or(is_bad))
GROUP BY ALL ORDER BY ALL
"""
_INPUTS = (
    "runs",
    "rank_skew",
    "node_health",
    "collective_benchmarks",
    "gpu_samples",
    "gpu_faults",
    "hangs",
    "rank_placements",
)


def symptoms(*inputs: pa.Table, dates: Sequence[date]) -> Tables:
    tables = dict(zip(_INPUTS, inputs, strict=True))
    checked = sql(_CHECKED, **tables)
    return {
        SYMPTOMS.name: sql(_SYMPTOMS, checked=checked, runs=tables["runs"]),
        PASSED_CHECKS.name: sql(_PASSED, checked=checked),
    }


DERIVATION = Derivation("symptoms", "window", _INPUTS, (SYMPTOMS, PASSED_CHECKS), symptoms, version=2)
