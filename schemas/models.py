"""Where a model's bytes are."""

from .common import MODEL, Facts
from .declare import MODEL_KEY, Column, Table

TOWER = Column("tower", "string", "The stack that the layer is in, such as a vision encoder or a text decoder.")
LAYER_INDEX = Column("layer_index", "int64", "Position of the layer in its tower, from 0; null outside the layers.")
VARIANT = Column("variant", "string", "One set of tensors: main dtype, sharding and a digest. Never add variants.")
EXPERT_BYTES = Column("expert_bytes", "int64", "The part of `mlp_bytes` in routed experts, which a token uses few of.")
TENSOR_COUNT = Column("tensor_count", "int64", "Tensors listed.")
TENSOR_PARALLEL_SIZE = Column(
    "tensor_parallel_size", "int64", "Where the bytes are one rank's shard, the number of ranks; else null."
)

MODEL_TENSORS = Facts(
    "model_tensors",
    "One row per report and weight tensor. A model recurs in every report of it, so sum `layer_bytes` instead.",
    (
        TOWER,
        LAYER_INDEX,
        Column("name", "string", "The tensor's name; for vLLM, its path of module classes."),
        Column("component", "string", "`attention`, `mlp`, `norm`, `embedding`, `output` or `other`."),
        Column("is_expert", "bool", "Belongs to the routed experts of a mixture-of-experts layer."),
        Column(
            "dtype", "string", "Storage type: PyTorch's name (`bfloat16`), or GGML's for its quantisations (`Q4_K`)."
        ),
        Column("shape", "string", "Stored dimensions, outermost first, as in `[4096, 1024]`."),
        Column("size_bytes", "int64", "Stored size, without padding; null where the report lost the shape."),
    ),
)

LAYER_BYTES = Table(
    "layer_bytes",
    "One row per model, variant and layer, however often the model was captured.",
    (
        MODEL,
        VARIANT,
        TOWER,
        LAYER_INDEX.meaning("Position of the layer in its tower, from 0."),
        Column("attention_bytes", "int64", "Attention projections, with their biases and scales."),
        Column("mlp_bytes", "int64", "Feed-forward weights, experts and routers."),
        Column("norm_bytes", "int64", "Normalisation weights, those inside attention included."),
        Column("other_bytes", "int64", "The rest of the layer, such as state-space weights."),
        Column("total_bytes", "int64", "The four parts together; a lower bound unless `is_complete`."),
        EXPERT_BYTES,
        TENSOR_COUNT,
        TENSOR_PARALLEL_SIZE,
        Column("is_complete", "bool", "False where a size is lost; null where the layer may go on in a missing part."),
    ),
    partition=MODEL_KEY,
)

MODEL_BYTES = Table(
    "model_bytes",
    "One row per model and variant, however often the model was captured.",
    (
        MODEL,
        VARIANT,
        Column("dtype", "string", "The storage type that holds the most bytes."),
        Column("layer_count", "int64", "Layers of all towers."),
        Column("tower_count", "int64", "Stacks of layers: 2 for an encoder and a decoder, or vision and text."),
        Column("block_bytes", "int64", "All layers: the sum of `layer_bytes.total_bytes`."),
        Column("embedding_bytes", "int64", "Token, position and patch embeddings. A tied matrix counts here, once."),
        Column("output_bytes", "int64", "The output head: 0 if it is tied or there is none, null if that is unknown."),
        Column("other_bytes", "int64", "The rest outside the layers, such as the final norm."),
        Column("total_bytes", "int64", "The four parts together; a lower bound unless `is_complete`."),
        EXPERT_BYTES.meaning("The part of `block_bytes` in routed experts, which a token uses few of."),
        TENSOR_COUNT,
        TENSOR_PARALLEL_SIZE,
        Column("is_shard", "bool", "The bytes are known to be one tensor-parallel rank's, not the whole model's."),
        Column("is_complete", "bool", "No tensor, shape, layer or file is missing, as far as can be told."),
        Column("missing", "string", "What is missing, in words; null when `is_complete`."),
    ),
    partition=MODEL_KEY,
)

VARIANT_TENSORS = Table(
    "variant_tensors",
    "One row per variant of one model and tensor, as derivations receive them.",
    (
        MODEL,
        Column("digest", "string", "Identifies the variant."),
        TENSOR_PARALLEL_SIZE,
        Column("missing", "string", "Why the tensors are not the whole model, as far as its reports say."),
        *MODEL_TENSORS.columns,
    ),
    is_internal=True,
)
