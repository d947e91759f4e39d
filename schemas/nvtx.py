"""Kernel time by NVTX range."""

from .common import KERNEL, LAUNCHES, MAX_NS, MEAN_NS, MIN_NS, NVTX_RANGE, STDDEV_NS, TOTAL_NS, Facts
from .declare import Column

RANGE_KERNEL_STATS = Facts(
    "range_kernel_stats",
    "One row per printed row of `nvtx_kern_sum`. A launch is under every range that encloses it, so the table does "
    "not sum: use `kernel_stats` for totals.",
    (
        Column("tid", "int64", "Id of the launching thread."),
        NVTX_RANGE.meaning("The range as printed, `DOMAIN:name`; null for launches in no range."),
        Column("range_style", "string", "`PushPop` or `StartEnd`, as printed."),
        Column("range_instances", "int64", "Instances of the range that launched this kernel."),
        KERNEL,
        LAUNCHES,
        TOTAL_NS,
        MEAN_NS,
        Column("median_ns", "double", "Median launch. Medians cannot be pooled."),
        MIN_NS,
        MAX_NS,
        STDDEV_NS,
        Column("is_cut", "bool", "nsys cut a number of this row short; the value is the middle of what it can be."),
        Column(
            "is_name_cut", "bool", "nsys cut the range's or the kernel's name, so an equal name can be another one."
        ),
        Column("is_outermost", "bool", "No other range repeats these launches. These rows sum, as an estimate."),
    ),
)
