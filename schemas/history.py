"""The fleet over time: each node's days, and each job's runs against its earlier ones."""

from .common import BASIS, CLUSTER, GPU_NAME, JOB, MODEL, NODE, RUN_ID, TEAM
from .declare import Column, Table
from .runs import CAPTURED_AT, FORMAT

_MEASUREMENT = (
    RUN_ID,
    JOB,
    FORMAT,
    MODEL,
    GPU_NAME,
    NODE,
    Column("rank_count", "int64", "Ranks captured."),
    CAPTURED_AT,
    Column("series", "string", "Equal for runs of one job, format, model, hardware, rank count and batch settings."),
    Column(
        "metric",
        "string",
        "`step_ns`, `allreduce_mean_ns`, `allreduce_within_cv`, `kernel_mean_ns`, `compute_mean_ns`, "
        "`step_part_ns` and `operator_ns` (both per step and GPU), "
        "`step_flops`, `busbw_gbps` or `model_bytes`.",
    ),
    Column("subject", "string", "The kernel, step part or operator, or the benchmark and its size; else null."),
    Column("value", "double", "The run's figure, in the unit that ends `metric`."),
    BASIS,
    Column("share", "double", "For a kernel: its share of the run's kernel time outside collectives."),
)

RUN_METRICS = Table(
    "run_metrics", "One row per run and metric: the figures that `regressions` compares over time.", _MEASUREMENT
)

REGRESSIONS = Table(
    "regressions",
    "One row per run and metric that is worse than the earlier runs of its series, beyond their noise.",
    (
        *_MEASUREMENT,
        Column("baseline", "double", "Median of the earlier runs, in the same unit."),
        Column("change", "double", "`value` over `baseline`, less 1: 0.25 is 25% more. Negative for lost bandwidth."),
        Column("noise", "double", "The earlier runs' relative standard deviation, passing incidents aside."),
        Column("baseline_runs", "int64", "Earlier runs in the baseline."),
        Column("is_new", "bool", "The run before this one was still near the baseline."),
        Column("onset_date", "date", "Date of the first of the consecutive runs that are this far from the baseline."),
    ),
)

NODE_HEALTH = Table(
    "node_health",
    "One row per node and date: the verdicts on its ranks, and its nccl-tests bandwidth against comparable nodes.",
    (
        NODE.meaning("Host name."),
        GPU_NAME.meaning("GPU model; null where the reports name none, or several."),
        Column("run_count", "int64", "Runs that the node took part in."),
        Column("judged_runs", "int64", "Runs with a verdict on at least one of its ranks."),
        Column("straggler_runs", "int64", "Runs in which one of its ranks was a straggler."),
        Column("judged_jobs", "int64", "Different jobs among `judged_runs`."),
        Column("straggler_jobs", "int64", "Different jobs among `straggler_runs`. Several point at the node itself."),
        Column("worst_late_share", "double", "Highest `late_share` of its judged ranks."),
        Column("worst_compute_ratio", "double", "Highest `compute_ratio` of its judged ranks."),
        Column("cost_ns", "int64", "GPU time that its stragglers cost their peers, within the captures."),
        Column("worst_run_id", "string", "The run of its worst straggler; joins `runs`. Null if it had none."),
        Column("worst_rank", "int64", "That straggler's rank."),
        Column("worst_device", "int64", "That straggler's GPU index; null where every rank sees its GPU as 0."),
        Column("worst_gpu_uuid", "string", "That GPU's UUID, where a report states it."),
        Column("worst_pci_bus_id", "string", "That GPU's PCI address on the node, where a report states it."),
        Column("cause", "string", "That straggler's cause: `slow_kernels`, `late_host` or `unknown`."),
        Column("benchmark_runs", "int64", "nccl-tests runs that the node took part in."),
        Column("failed_benchmark_runs", "int64", "Those that failed or had wrong values. They give no bandwidth."),
        Column("benchmark", "string", "The test, size and scale of the figures below: where the node compares worst."),
        Column("benchmark_node_count", "int64", "Hosts in that test. Above 1, another of them may be the slow one."),
        Column("busbw_gbps", "double", "The node's best bus bandwidth in that test."),
        Column(
            "peer_busbw_gbps", "double", "Median of the other nodes that ran that test with the same GPUs and software."
        ),
        Column("busbw_ratio", "double", "`busbw_gbps` over `peer_busbw_gbps`; null with no comparable node."),
        Column("peer_node_count", "int64", "Those other nodes."),
        CLUSTER.meaning("The node's cluster. A node is a host name within its cluster."),
        TEAM.meaning("The `team` label of its runs; null where they have none, or several."),
    ),
)
