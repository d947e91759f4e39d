"""How the findings and the page name things."""

from collections.abc import Mapping
from typing import Any

from ...display import byte_size, duration, printable

ASSESSMENTS = {
    "several_jobs": "Slow in several jobs",
    "job_and_benchmark": "Slow in a job and in nccl-tests",
    "slow_benchmark": "Slow in nccl-tests",
    "one_job": "Slow in one job",
    "failed_benchmark": "Failed nccl-tests",
}
_METRICS = {
    "step_ns": "step time",
    "allreduce_mean_ns": "all-reduce time",
    "allreduce_within_cv": "all-reduce jitter",
    "kernel_mean_ns": "kernel time",
    "busbw_gbps": "bus bandwidth",
    "model_bytes": "model size",
}


def shortened(name: object, length: int = 60) -> str:
    text = printable(str(name))
    if len(text) <= length:
        return text
    if "/" not in text.partition(" ")[0]:
        return text[: length - 1] + "…"
    end = text[1 - length :]  # Paths differ at their ends.
    return "…" + end[max(end.find("/"), 0) :]


def percent(share: float) -> str:
    return f"{share:.1%}" if 0 < abs(share) < 0.0995 else f"{share:,.0%}"


def metric_name(row: Mapping[str, Any]) -> str:
    return _METRICS[row["metric"]] + (f" ({shortened(row['subject'], 48)})" if row["subject"] else "")


def metric_value(value: float, metric: str) -> str:
    if metric.endswith("_ns"):
        return duration(value)
    if metric.endswith("_bytes"):
        return byte_size(value)
    return f"{value:.1f} GB/s" if metric.endswith("_gbps") else percent(value)
