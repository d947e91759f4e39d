"""Inference steps: vLLM's module trees, and llm-lab's passes, tokens and compute graph."""

from .common import KERNEL, Facts
from .declare import Column
from .models import LAYER_INDEX, TOWER

PHASE = Column("phase", "string", "`prefill` or `decode`; null where the report does not say.")
PASS_INDEX = Column("pass_index", "int64", "The forward pass, from 0.")
TOKEN_INDEX = Column("token_index", "int64", "The generated token, from 0.")

_TREE_NODE = (
    PHASE,
    Column("step_index", "int64", "The engine step, from 0 in the report's order."),
    Column("position", "int64", "The node's place in the step's tree, from 0, parents first."),
    Column("parent_position", "int64", "`position` of its parent; null for a root."),
    Column("depth", "int64", "0 for a root."),
    Column("name", "string", "A module's class with its parameters, or a kernel."),
    Column("kind", "string", "`module`, `kernel`, or `copy` for copies and memsets."),
    Column("is_cut", "bool", "The report cut the name short."),
    Column("total_ns", "int64", "GPU time, children included: it sums only at one `depth`."),
    Column("self_ns", "int64", "GPU time that no listed child holds: it sums over any rows."),
)

MODULE_TIMES = Facts(
    "module_times",
    "One row per step and node of vLLM's model tree: each call of a module, and each kernel launch.",
    (
        *_TREE_NODE,
        TOWER,
        LAYER_INDEX,
        Column("component", "string", "`attention`, `mlp`, `norm`, `embedding`, `output` or `other`."),
        Column("cpu_ns", "int64", "Host time of a module's call, children and profiling included; null for kernels."),
        Column("op_trace", "string", "The PyTorch operations that launched the kernel, innermost first."),
    ),
)

MODULE_SUMMARIES = Facts(
    "module_summaries",
    "One row per step and node of vLLM's summary tree, which merges the layers. It repeats the time in `module_times`.",
    (*_TREE_NODE, Column("invocations", "int64", "Calls or launches merged; older versions give none for modules.")),
)

INFERENCE_PASSES = Facts(
    "inference_passes",
    "One row per forward pass of an llm-lab capture.",
    (
        PASS_INDEX,
        PHASE,
        Column("start_ns", "int64", "When encoding began, from the start of the trace."),
        Column("period_ns", "int64", "Time until the next pass began; null for the last."),
        Column("gpu_ns", "int64", "Time that its command buffers held the GPU; null if one of them was not timed."),
        Column("encode_ns", "int64", "Host time spent encoding its command buffers."),
        TOKEN_INDEX.meaning("The token that the capture relates to the pass."),
        Column("provenance", "string", "How the times were obtained: `measured`, unless the capture says otherwise."),
        Column("phase_provenance", "string", "How `phase` was obtained, such as `timing_correlation`."),
        Column("token_provenance", "string", "How `token_index` was obtained."),
    ),
)

COMMAND_BUFFERS = Facts(
    "command_buffers",
    "One row per GPU command buffer of an llm-lab pass.",
    (
        PASS_INDEX,
        Column("buffer_index", "int64", "The buffer's place in its pass."),
        Column("buffer_role", "string", "What the capture calls it, such as `big` or `blit`."),
        Column("encode_start_ns", "int64", "When the host began to encode it, from the start of the trace."),
        Column("encode_ns", "int64", "Host time spent encoding it."),
        Column("gpu_start_ns", "int64", "When the GPU began it; null where no interval was recorded."),
        Column("gpu_ns", "int64", "From then until the GPU finished it."),
        Column("segment_count", "int64", "Stretches that it ran in; above 1, it was interrupted."),
    ),
)

TOKEN_TIMES = Facts(
    "token_times",
    "One row per streamed token of an llm-lab capture, as the client received it.",
    (
        TOKEN_INDEX,
        Column("arrival_ns", "int64", "From the start of the request; for token 0, the time to first token."),
        Column("interval_ns", "int64", "Since the token before; null for the first."),
    ),
)

SHADER_SAMPLES = Facts(
    "shader_samples",
    "One row per shader interval that an llm-lab capture sampled. They are a small part of the launches.",
    (
        PASS_INDEX,
        KERNEL,
        Column("start_ns", "int64", "From the start of the trace."),
        Column("duration_ns", "int64", "Length of the interval."),
    ),
)

COMPUTE_NODES = Facts(
    "compute_nodes",
    "One row per node of the compute graph that an llm-lab pass runs. It has no times.",
    (
        Column("position", "int64", "The node's place in the graph, from 0."),
        Column("name", "string", "The node's name."),
        Column("op", "string", "The GGML operation."),
        Column("fused_count", "int64", "The capture's count of operations fused here; 0 for an unfused node."),
        Column("subgraph", "int64", "The part of the graph that it is encoded with."),
        KERNEL,
        Column("kernel_provenance", "string", "How `kernel` was obtained: `measured` or `inferred`."),
        LAYER_INDEX,
        Column("weight_name", "string", "The layer's tensor that the node reads."),
        Column("placement_provenance", "string", "How `layer_index` and `weight_name` were obtained."),
    ),
)
