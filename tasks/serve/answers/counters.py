"""What a kernel profiler's counters say of each kernel: its L2 misses, and its place on the roofline."""

from collections.abc import Iterator, Sequence

from ...display import byte_size, duration, listed, percent
from ..query.database import Row
from .answer import ASKED, MOST_ROWS, Answer, AskedRuns, Columns, figure, label, table_of

_SECTOR_BYTES = 32
_BUSY_PCT = 60  # Under this share of both peaks, ncu's own rule puts a kernel's time down to latency.
_COUNTERS = {
    "duration_ns": "its duration (`gpu__time_duration.sum`)",
    "flops": "its operations (`sm__sass_thread_inst_executed_op_*` and `sm__ops_path_tensor_*`)",
    "dram_bytes": "its DRAM traffic (`dram__bytes.sum`)",
}

_MISSES = f"""
WITH kernels AS (
    SELECT run_id, kernel, sum(launches)::BIGINT AS launch_count, sum(duration_ns * launches)::DOUBLE AS time_ns,
        sum(l2_read_miss_sectors::DOUBLE * launches) * {_SECTOR_BYTES} AS read_bytes,
        sum(l2_write_miss_sectors::DOUBLE * launches) * {_SECTOR_BYTES} AS write_bytes,
        coalesce(read_bytes, 0) + coalesce(write_bytes, 0) AS missed_bytes
    FROM kernel_launches WHERE {ASKED} AND coalesce(l2_read_miss_sectors, l2_write_miss_sectors) IS NOT NULL
    GROUP BY run_id, kernel
)
SELECT *, missed_bytes / nullif(sum(missed_bytes) OVER run, 0) AS share, missed_bytes / nullif(time_ns, 0) AS gbps,
    sum(read_bytes) OVER run AS run_read_bytes, sum(write_bytes) OVER run AS run_write_bytes
FROM kernels WINDOW run AS (PARTITION BY run_id)
QUALIFY row_number() OVER (run ORDER BY missed_bytes DESC, kernel) <= {MOST_ROWS}
ORDER BY missed_bytes DESC, kernel
"""

# As in ncu's own roofline, a multiply-add is two operations, and a half-precision instruction works on two values.
# The roofline sections count instructions a cycle. Tensor operations are counted whole, and again by sparsity.
_OPERATIONS = rf"""
WITH counters AS (
    SELECT run_id, launch_id, metric, max(value) AS value,
        regexp_extract(metric, '^sm(sp)?__sass_thread_inst_executed_op_([dfh](add|mul|fma))_pred_on\.sum', 2) AS opcode
    FROM kernel_metrics WHERE {ASKED} AND value IS NOT NULL AND regexp_full_match(metric,
        'sm(sp)?__sass_thread_inst_executed_op_[dfh](add|mul|fma)_pred_on\.sum(\.per_cycle_elapsed)?'
        || '|sm__ops_path_tensor_src_(fp|bf|tf)[^.]*\.sum|sm(sp)?__cycles_elapsed\.avg\.per_second')
    GROUP BY ALL
), opcodes AS (
    SELECT run_id, launch_id, if(opcode LIKE '%fma', 2, 1) * if(opcode LIKE 'h%', 2, 1) AS weight,
        max(value) FILTER (metric LIKE '%.sum') AS total, max(value) FILTER (metric LIKE '%elapsed') AS per_cycle
    FROM counters WHERE opcode <> '' GROUP BY run_id, launch_id, opcode
), instructions AS (
    SELECT run_id, launch_id, sum(weight * total) AS total, sum(weight * per_cycle) AS per_cycle
    FROM opcodes GROUP BY ALL
), paths AS (
    SELECT run_id, launch_id, coalesce(sum(value) FILTER (metric NOT LIKE '%sparsity%'), sum(value)) AS tensor_flops
    FROM counters WHERE metric LIKE '%tensor%' AND metric NOT SIMILAR TO '.*src_fp16\.sum'
    GROUP BY run_id, launch_id, regexp_replace(metric, '_sparsity_o(n|ff)', '')
)
SELECT run_id, launch_id, total, per_cycle, hertz, tensor_flops
FROM instructions
JOIN (SELECT run_id, launch_id, sum(tensor_flops) AS tensor_flops FROM paths GROUP BY ALL) USING (run_id, launch_id)
LEFT JOIN (SELECT run_id, launch_id, max(value) AS hertz FROM counters WHERE metric LIKE '%second' GROUP BY ALL)
    USING (run_id, launch_id)
"""
_PLACES = f"""
WITH measured AS (
    SELECT run_id, kernel, launches, compute_throughput_pct, memory_throughput_pct,
        duration_ns::DOUBLE * launches AS time_ns, coalesce(dram_bytes, dram_gbps * duration_ns) * launches AS moved,
        (tensor_flops + coalesce(total, per_cycle * hertz * duration_ns / 1e9)) * launches AS operations
    FROM kernel_launches LEFT JOIN ({_OPERATIONS}) USING (run_id, launch_id)
    WHERE {ASKED} AND run_id IN (SELECT run_id FROM runs WHERE format = 'ncu')
)
SELECT run_id, kernel, sum(time_ns) AS duration_ns, sum(operations) AS flops, sum(moved) AS dram_bytes,
    flops / nullif(duration_ns, 0) / 1e3 AS tflops, flops / nullif(dram_bytes, 0) AS flops_per_byte,
    weighted_avg(compute_throughput_pct, coalesce(time_ns, 1)) AS compute,
    weighted_avg(memory_throughput_pct, coalesce(time_ns, 1)) AS memory,
    CASE WHEN compute IS NULL OR memory IS NULL THEN NULL WHEN greatest(compute, memory) < {_BUSY_PCT} THEN 'latency'
        WHEN compute > memory THEN 'compute' ELSE 'memory' END AS bound
FROM measured GROUP BY run_id, kernel
QUALIFY row_number() OVER (PARTITION BY run_id ORDER BY duration_ns DESC, kernel) <= {MOST_ROWS}
ORDER BY duration_ns DESC, kernel
"""


def cache_misses(runs: AskedRuns) -> Iterator[tuple[str, Answer]]:
    columns: Columns = {
        "Kernel": ("kernel", label),
        "Launches": ("launch_count", figure),
        "Time": ("time_ns", duration),
        "Read": ("read_bytes", byte_size),
        "Written": ("write_bytes", byte_size),
        "GB/s": ("gbps", figure),
        "Share": ("share", percent),
    }
    for run_id, rows in runs.rows(_MISSES).items():
        misses = [
            f"{size / _SECTOR_BYTES:,.0f} sectors {verb} ({byte_size(size)})"
            for verb, size in (("read", rows[0]["run_read_bytes"]), ("written", rows[0]["run_write_bytes"]))
            if size is not None
        ]
        sentence = f"In all, {listed(misses)} missed the L2 cache."
        yield run_id, Answer("L2 misses", [sentence], [table_of(rows, columns, "share")])


def roofline(runs: AskedRuns) -> Iterator[tuple[str, Answer]]:
    columns: Columns = {
        "Kernel": ("kernel", label),
        "Time": ("duration_ns", duration),
        "TFLOP/s": ("tflops", figure),
        "FLOP/byte": ("flops_per_byte", figure),
        "Compute": ("compute", _of_peak),
        "Memory": ("memory", _of_peak),
        "Bound by": ("bound", str),
    }
    for run_id, rows in runs.rows(_PLACES).items():
        is_placed = any(row["bound"] or row["tflops"] is not None for row in rows)
        yield run_id, Answer("Roofline", list(_coverage(rows)), [table_of(rows, columns)] if is_placed else [])


def _coverage(kernels: Sequence[Row]) -> Iterator[str]:
    if any(kernel["bound"] for kernel in kernels):
        yield "Compute and Memory are the shares of their peaks that the busiest units reached."
    if missing := [name for key, name in _COUNTERS.items() if all(kernel[key] is None for kernel in kernels)]:
        yield f"To place a kernel on the roofline, the capture lacks {listed(missing)}."
        yield "Capture with `--set roofline --page raw`."


def _of_peak(pct: float) -> str:
    return percent(pct / 100)
