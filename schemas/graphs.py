"""Compiled graphs, and whether a run's ranks agree on them."""

from .common import CATEGORY, COLLECTIVE, KERNEL, MODEL, NODE, PID, RANK, RUN_ID, Facts
from .declare import Column, Table

GRAPH_KERNELS = Facts(
    "graph_kernels",
    "One row per rank, CUDA graph and position in an inductor ledger. It has no times.",
    (
        Column("graph_id", "int64", "The CUDA graph's id in its process."),
        Column("position", "int64", "The kernel's place in the graph, from 0."),
        KERNEL,
        CATEGORY,
        COLLECTIVE,
        Column("op", "string", "The operation that launched the kernel; null where the ledger matched none."),
        Column("op_kind", "string", "`triton`, `extern` or `custom`, as the ledger has it."),
        Column("op_index", "int64", "The operation's place in the wrapper; one operation can launch several kernels."),
        Column("source_nodes", "string", "The FX nodes fused into the operation."),
        Column("wrapper", "string", "The inductor wrapper that the graph was aligned to."),
    ),
    recurring=("kernel", "op", "op_kind", "source_nodes", "wrapper"),
)

GRAPH_SKEW = Table(
    "graph_skew",
    "One row per run and rank of a ledger: whether it runs the same kernels and collectives in the same order.",
    (
        RUN_ID,
        RANK,
        NODE,
        PID,
        MODEL,
        Column("graph_count", "int64", "The rank's graphs."),
        Column("kernel_count", "int64", "Kernels in them."),
        Column("collective_count", "int64", "Collectives among those."),
        Column("matching_ranks", "int64", "Other ranks with exactly this sequence of kernels."),
        Column(
            "matches_peers",
            "bool",
            "The rank runs the run's most common sequence. Null for a lone rank, and for equally large groups.",
        ),
        Column("compared_rank", "int64", "The rank that the difference is from; null where there is none to report."),
        Column("collectives_match", "bool", "The order of collectives agrees, even if other kernels differ."),
        Column(
            "first_difference_graph_id", "int64", "Graph of the first difference; the peer's if this rank lacks it."
        ),
        Column("first_difference_position", "int64", "Position of the first difference in that graph."),
        KERNEL.meaning("What this rank runs there; null if nothing."),
        Column("peer_kernel", "string", "What `compared_rank` runs there; null if nothing."),
        Column("evidence", "string", "The finding, in a sentence."),
    ),
)
