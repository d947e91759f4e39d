"""How the page names things."""

from collections.abc import Sequence

from ...display import byte_size, duration, percent

_SEEN = {
    "straggler": "a late rank",
    "slow_kernels": "a late rank, with slow kernels",
    "late_host": "a late rank, whose host launches work late",
    "benchmark": "a failed nccl-tests run",
    "network_benchmark": "a failed nccl-tests run with other hosts",
    "culprit": "the culprit of a hang",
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


def metric_name(metric: str) -> str:
    return _METRICS.get(metric, metric)


def seen_in_words(symptom: Sequence[str]) -> str:
    """Of a node's check and its detail."""
    check, detail = symptom
    return _SEEN.get(detail) or _SEEN.get(check) or detail or check


def metric_value(value: float, metric: str) -> str:
    if metric.endswith("_ns"):
        return duration(value)
    if metric.endswith("_bytes"):
        return byte_size(value)
    if metric.endswith("_count"):
        return f"{value:,.0f}"
    return f"{value:.1f} GB/s" if metric.endswith("_gbps") else percent(value)
