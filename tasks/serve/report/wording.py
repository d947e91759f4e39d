"""How the findings and the page name things."""

from collections.abc import Mapping
from typing import Any

from ...display import byte_size, duration, percent, shortened

ASSESSMENTS = {
    "several_jobs": "Slow in several jobs",
    "job_and_benchmark": "Slow in a job and in nccl-tests",
    "slow_benchmark": "Slow in nccl-tests",
    "one_job": "Slow in one job",
    "gpu_fault": "GPU fault",
    "hanging_node": "Causes hangs",
    "failed_benchmark": "Failed nccl-tests",
}
_METRICS = {
    "step_ns": "step time",
    "allreduce_mean_ns": "all-reduce time",
    "allreduce_within_cv": "all-reduce jitter",
    "kernel_mean_ns": "kernel time",
    "compute_mean_ns": "time of all kernels",
    "step_part_ns": "time per step",
    "operator_ns": "operator time per step",
    "busbw_gbps": "bus bandwidth",
    "model_bytes": "model size",
}


def metric_name(row: Mapping[str, Any]) -> str:
    return _METRICS[row["metric"]] + (f" ({shortened(row['subject'], 48)})" if row["subject"] else "")


def metric_value(value: float, metric: str) -> str:
    if metric.endswith("_ns"):
        return duration(value)
    if metric.endswith("_bytes"):
        return byte_size(value)
    return f"{value:.1f} GB/s" if metric.endswith("_gbps") else percent(value)
