"""Kernel time: what the profilers' readers give, and the tables pooled from it."""

from .common import (
    BASIS,
    CATEGORY,
    COLLECTIVE,
    CONTEXT,
    GROUP_NAME,
    KERNEL,
    LAUNCHES,
    MAX_NS,
    MEAN_NS,
    MESSAGE_BYTES,
    MIN_NS,
    NVTX_RANGE,
    STDDEV_NS,
    TOTAL_NS,
    Facts,
)
from .declare import Column, Table

KERNEL_TIMES = Facts(
    "kernel_times",
    "Groups of launches, as fine as the report gives them. Each launch is in exactly one row.",
    (
        KERNEL,
        CATEGORY,
        COLLECTIVE,
        NVTX_RANGE,
        GROUP_NAME,
        MESSAGE_BYTES,
        LAUNCHES,
        TOTAL_NS,
        MIN_NS,
        MAX_NS,
        STDDEV_NS,
        BASIS,
    ),
    is_internal=True,
)
PROCESS_KERNEL_TIMES = Facts(
    "process_kernel_times",
    "The same launches by process, where the capture's best totals do not tell processes apart and another table does.",
    KERNEL_TIMES.columns,
    is_internal=True,
)

KERNEL_STATS = Table(
    "kernel_stats",
    "One row per run, rank and kernel. Each launch is counted once, so the table sums. Launches that the profiler "
    "did not time have a row of their own, with null times.",
    (
        *CONTEXT,
        KERNEL,
        CATEGORY,
        COLLECTIVE,
        LAUNCHES,
        TOTAL_NS,
        MEAN_NS,
        MIN_NS,
        MAX_NS,
        STDDEV_NS,
        BASIS,
        Column("is_replayed", "bool", "The profiler serialised and replayed the kernel (ncu): not fleet time."),
    ),
)
