"""A job that spends much of its GPU time in large products that run without tensor cores."""

from ....display import job_title, percent
from ..detector import Check, Detector
from ..evidence import Episode

_LARGE_FLOPS = 1e8  # in one call. A smaller product lasts a few microseconds on any cores.
_LEAST_FLOPS_PER_BYTE = 30  # Below this, plain cores can already keep up with the memory.
_LEAST_SHARE = 0.1  # of the kernel time outside collectives
_WITH_TENSOR_CORES = r"^(volta|turing|ampere)_|sm[789]\d_|cutlass_[78]\d_"  # kernels of such GPUs

_PLAIN_PRODUCTS = f"""
WITH products AS (
    SELECT *,
        NOT uses_tensor_cores AND precision <> 'fp64'
            AND flops / calls >= {_LARGE_FLOPS} AND flops_per_byte >= {_LEAST_FLOPS_PER_BYTE}
            -- All GPUs with built-in peaks have tensor cores.
            AND bool_or(roofline_share IS NOT NULL OR regexp_matches(kernel, '{_WITH_TENSOR_CORES}'))
                OVER (PARTITION BY run_id) AS is_plain
    FROM operator_shapes
), plain AS (
    SELECT run_id, sum(total_ns) AS plain_ns, ratio(stable_sum(flops), plain_ns) / 1000 AS tflops,
        first(format('{{}} on {{}} in {{}}', operator, shapes, precision)
            ORDER BY total_ns DESC, operator, shapes, precision) AS largest
    FROM products WHERE is_plain GROUP BY run_id
)
SELECT run_id, job AS subject, ratio(coalesce(plain_ns, 0), kernel_ns - comm_ns) AS ratio,
    coalesce(plain_ns, 0) >= {_LEAST_SHARE} * (kernel_ns - comm_ns) AS is_bad,
    format('They reach {{:.1f}} TFLOP/s, and the longest is {{}}', tflops, largest) AS detail
FROM runs SEMI JOIN products USING (run_id) LEFT JOIN plain USING (run_id)
"""


class NoTensorCores(Detector):
    kind = "no_tensor_cores"
    checks = (Check("plain_products", "measured", ["operator_shapes", "runs"], _PLAIN_PRODUCTS),)

    def headline(self, episode: Episode) -> str:
        return (
            f"Job {job_title(episode.first.subject)} spends {percent(episode.last.ratio or 0)} of its compute time in "
            f"large products that use no tensor cores, {episode.period}. {episode.last.detail}."
        )

    def action(self, episode: Episode) -> str:
        return (
            "If its numerics allow, try `torch.autocast`, or TF32 with `torch.set_float32_matmul_precision('high')`, "
            "and keep sizes multiples of 8. Then measure the change with `fleetprof diff`."
        )


DETECTOR = NoTensorCores()
