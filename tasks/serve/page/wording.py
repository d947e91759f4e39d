"""How the page names things."""

from ...display import byte_size, duration, percent

_CHECKS = {
    "straggler": "a late rank",
    "late_rank": "a late rank",
    "benchmark": "a failed nccl-tests run",
    "network_benchmark": "a failed nccl-tests run with other hosts",
    "any_benchmark": "a bad nccl-tests run",
    "fabric": "a slow nccl-tests run",
    "software": "a bad nccl-tests run",
    "culprit": "the culprit of a hang",
    "hang": "a hang",
    "transport": "traffic between hosts over sockets",
}
_DETAILS = {"slow_kernels": "its kernels are slow", "late_host": "its host launches work late", "unknown": ""}
_SPELLINGS = {"gpu": "GPU", "gpus": "GPUs"}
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


def in_words(name: str) -> str:
    """`GPU out of memory` for `gpu_out_of_memory`."""
    return " ".join(_SPELLINGS.get(word, word) for word in name.split("_"))


def symptom_in_words(check: str, detail: str | None) -> str:
    if check == "job_failure":
        return in_words(detail or check)
    return ": ".join(filter(None, [_CHECKS.get(check), _DETAILS.get(detail or "", detail)])) or in_words(check)


def figure(value: float) -> str:
    return f"{value:.3g}" if value < 100 else f"{value:,.0f}"


def metric_value(value: float, metric: str) -> str:
    if metric.endswith("_ns"):
        return duration(value)
    if metric.endswith("_bytes"):
        return byte_size(value)
    if metric.endswith("_count"):
        return f"{value:,.0f}"
    if metric.endswith("_hours"):
        return figure(value)
    return f"{value:.1f} GB/s" if metric.endswith("_gbps") else percent(value)
