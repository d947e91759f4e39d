"""Cross-rank skew: which rank holds a job back, and in which kernels."""

from dataclasses import replace

from .common import (
    CATEGORY,
    DEVICE,
    GPU_NAME,
    GPU_UUID,
    KERNEL,
    LAUNCHES,
    MODEL,
    NODE,
    PCI_BUS_ID,
    PID,
    POD,
    RANK,
    RUN_ID,
)
from .declare import Column, Table

PEER_GROUP = Column("peer_group", "int64", "The lowest of the ranks that run the same kernels and stage as this one.")

RANK_SKEW = Table(
    "rank_skew",
    "One row per run and rank, with the verdict on it.",
    (
        RUN_ID,
        RANK.meaning("Rank in the run."),
        Column("rank_origin", "string", "`label`, `sidecar`, `layout`, `content`, `path` or `inferred`."),
        NODE,
        DEVICE,
        PID,
        GPU_UUID,
        GPU_NAME,
        MODEL,
        Column("is_straggler", "bool", "The rank holds the job back. Null means that the reports cannot tell."),
        Column("cause", "string", "For a straggler: `slow_kernels`, `late_host` or `unknown`."),
        Column("evidence", "string", "The reason for the verdict, in a sentence or two."),
        Column(
            "method", "string", "`timeline`, `summary`, `structure`, `sample` or `issue_times`; null with no kernels."
        ),
        Column("late_share", "double", "The median peer's wait minus the rank's own, over the peers' captured time."),
        Column("compute_ratio", "double", "Kernel time outside collectives over the median peer's, for equal work."),
        Column("cost_ns", "int64", "For a straggler: the GPU time that the job's other ranks lost to it, summed."),
        PEER_GROUP,
        Column("peer_count", "int64", "Other ranks that it was compared with."),
        Column("compute_ns", "int64", "Kernel time outside collectives."),
        Column("comm_ns", "int64", "Kernel time in collectives, waiting included."),
        Column("wait_ns", "int64", "The part of `comm_ns` spent waiting for other ranks, broadcasts aside."),
        Column("exposed_wait_ns", "int64", "Wait that no compute overlapped, a late profiler aside. Timelines only."),
        Column("overlap_ns", "int64", "Time with both compute and communication running. Timelines only."),
        Column("idle_ns", "int64", "The part of `span_ns` with no kernel running. Timelines only."),
        Column("span_ns", "int64", "From the first kernel's start to the last one's end. Timelines only."),
        Column("step_ns", "int64", "Median step, where the timeline marks steps."),
        Column("step_count", "int64", "Marked steps that `step_ns` is the median of."),
        Column("matched_share", "double", "Share of the rank's collectives found on another rank too. Timelines only."),
        Column("matches_peers", "bool", "The rank runs the same kernels in the same order as most. Ledgers only."),
        PCI_BUS_ID,
        POD,
        Column(
            "recoverable_share",
            "double",
            "For a straggler: the share of the step that its repair would recover, once no other straggler hides it.",
        ),
        Column("recoverable_gpus", "double", "`recoverable_share` times the job's GPUs: GPU-hours per hour."),
        Column("work_ratio", "double", "Its products' operations over the median peer's. Traces with shapes only."),
        Column(
            "has_more_work",
            "bool",
            "For a straggler with `slow_kernels`: `work_ratio` explains them, so the job is at fault and not the node.",
        ),
    ),
)
VERDICTS = replace(RANK_SKEW, name="verdicts", is_internal=True)  # `rank_skew` before its stragglers have their prices

KERNEL_SKEW = Table(
    "kernel_skew",
    "One row per run and kernel that two or more peers ran. In a collective, the slowest rank is the one that waits.",
    (
        RUN_ID,
        KERNEL,
        CATEGORY,
        MODEL,
        Column("slowest_rank", "int64", "The rank with the longest time per launch."),
        NODE.meaning("That rank's host."),
        GPU_NAME.meaning("That rank's GPU model."),
        Column("rank_count", "int64", "That rank and its peers that ran the kernel."),
        LAUNCHES.meaning("That rank's launches."),
        Column("slowest_mean_ns", "double", "That rank's time per launch."),
        Column("median_mean_ns", "double", "Its median peer's time per launch."),
        Column("slowest_ratio", "double", "`slowest_mean_ns` over `median_mean_ns`."),
        Column("at_stake_ns", "int64", "What that rank would save at its median peer's pace."),
    ),
)
