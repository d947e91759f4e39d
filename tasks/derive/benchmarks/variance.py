"""How much a collective benchmark varies over repeated runs."""

import pyarrow as pa

from ....schemas.benchmarks import BENCHMARK_VARIANCE
from ...sql import sql
from ..derivation import Derivation

# The moments are taken over sorted lists, so that the order of the rows changes no bit of them.
_VARIANCE = """
WITH measured AS (
    SELECT collective, test_name, size_bytes, dtype, in_place, rank_count, node_count, gpu_name,
        count(DISTINCT run_id) AS run_count,
        count(DISTINCT run_id) FILTER (NOT is_sound) AS failed_run_count,
        count(*) FILTER (is_sound) AS measurements,
        list_sort(list(time_ns) FILTER (is_sound)) AS times,
        list_sort(list(busbw_gbps) FILTER (is_sound)) AS bandwidths,
        (max((time_ns, run_id)) FILTER (is_sound AND time_ns IS NOT NULL))[2] AS slowest_run_id
    FROM (SELECT *, is_failed IS NOT TRUE AND has_wrong_values IS NOT TRUE AS is_sound FROM benchmarks)
    GROUP BY ALL
)
SELECT * EXCLUDE (times, bandwidths),
    list_avg(times) AS mean_ns,
    list_stddev_samp(times) AS stddev_ns,
    ratio(list_stddev_samp(times), list_avg(times)) AS cv,
    list_min(times) AS min_ns,
    list_max(times) AS max_ns,
    list_avg(bandwidths) AS mean_busbw_gbps,
    list_stddev_samp(bandwidths) AS stddev_busbw_gbps,
    list_min(bandwidths) AS min_busbw_gbps,
    list_max(bandwidths) AS max_busbw_gbps
FROM measured
ORDER BY ALL
"""


def benchmark_variance(collective_benchmarks: pa.Table) -> pa.Table:
    """From one date's rows. Runs that failed or had wrong values are counted, and kept out of the moments."""
    return BENCHMARK_VARIANCE.conform(sql(_VARIANCE, benchmarks=collective_benchmarks))


DERIVATION = Derivation(
    "benchmark_variance", "date", ("collective_benchmarks",), (BENCHMARK_VARIANCE,), benchmark_variance
)
