"""The work that a GPU did: operations and bytes by operator, and each layer's time beside its bytes."""

from .common import MODEL, RUN_ID
from .declare import Column, Table
from .models import LAYER_INDEX, TOWER

FLOPS = Column(
    "flops",
    "double",
    "Floating-point operations of its matrix products, attention and convolutions. Null without shapes.",
)
MOVED_BYTES = Column("moved_bytes", "int64", "Their inputs and results, each counted once a call.")
ROOFLINE = (
    Column("tflops", "double", "`flops` over the GPU time of the calls that it covers, in 10^12 a second."),
    Column("flops_per_byte", "double", "`flops` over `moved_bytes`: the arithmetic intensity."),
    Column(
        "roofline_share",
        "double",
        "The least time that the GPU's peak arithmetic and bandwidth allow, over the time taken. "
        "Null for an unknown GPU.",
    ),
    Column("roofline_bound", "string", "Which peak sets most of that least time: `compute` or `memory`."),
)

LAYER_PROFILE = Table(
    "layer_profile",
    "One row per run, phase, tower and layer, for one GPU. Each phase also has a row for the work outside the layers.",
    (
        RUN_ID,
        MODEL,
        Column("phase", "string", "`prefill` or `decode`; in a PyTorch trace, `forward` or `backward`."),
        TOWER,
        LAYER_INDEX,
        Column("gpu_ns", "int64", "GPU time per step, or in the whole capture if it marks no step. Null for llm-lab."),
        Column("attention_ns", "int64", "The part of `gpu_ns` in the layer's attention, projections included."),
        Column("mlp_ns", "int64", "The part in its feed-forward modules."),
        Column("norm_ns", "int64", "The part in its normalisations."),
        Column("weight_bytes", "int64", "The layer's weights, as the run's own report lists them. Null for a trace."),
        Column("weight_bandwidth_gbps", "double", "`weight_bytes` over `gpu_ns`. Null for a layer of routed experts."),
        FLOPS.meaning("Operations in `gpu_ns`. Only PyTorch traces with shapes have them."),
    ),
)
