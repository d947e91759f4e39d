"""What a weight tensor's name and dtype mean, for every format that lists weights."""

import math
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import pyarrow as pa

from ...schemas.models import MODEL_TENSORS
from .content import Content

MAX_HEADER_BYTES = 100_000_000  # safetensors' own limit; the largest vocabularies make a GGUF header of about 15 MB
MAX_TENSOR_BYTES = 1 << 44

# safetensors' and GGML's spellings of PyTorch's dtypes.
_DTYPE_FAMILIES = {"F": "float", "BF": "bfloat", "I": "int", "U": "uint", "C": "complex"}
_SHORT_DTYPE = re.compile(r"(BF|F|I|U|C)(\d+(?:_E\dM\d\w*)?)")
_DTYPE_ALIASES = {"BOOL": "bool", "F8_E4M3": "float8_e4m3fn", "F8_E8M0": "float8_e8m0fnu"}
_DTYPE_BITS = re.compile(r"(?:b?float|q?u?int|complex)(\d{1,3})(?:_\w+)?")

_LAYER = re.compile(r"(?:^|\.)(blk|h|\w*(?:layers?|blocks?)\d?)[._](\d{1,6})\.", re.ASCII)
_NORM = re.compile(r"norm|(?:^|[._])(?:ln|bn)(?:$|[\d._])")
_ATTENTION = re.compile(r"attn|attention|qkv|\b[qkvo]_proj\b")
_MLP = re.compile(
    r"mlp|ffn|ffw|feed_?forward|moe|expert|router|exp_probs|intermediate|densereludense|channel_mix|parallellinear"
    r"|\b(?:ff|ff_context|fc\d|linear[12]|(?:up|down|gate|gate_up)_proj)\b|^output\.dense\b"
)
_STATE_SPACE = re.compile(r"mamba|deltanet|shortconv")  # in vLLM these hold the same linear classes as an MLP
_EXPERT = re.compile(r"(?<!shared_)experts\.|_(?:ch)?exps\b|^ffn_[a-z]+\.\d+\.|\.w(?:13_|2_|2?s$)|moe\.\w+put_linear")
_OUTPUT = re.compile(r"lm_?head|embed_out|predictions\.decoder|(?:^|\.)(?:output|output_layer|head|proj_out)\.\w+$")
_EMBEDDING = re.compile(r"embed|embd|\b(?:wte|wpe|emb|shared|token_types)\b")


class Tensor(NamedTuple):
    """A row of `model_tensors`."""

    tower: str | None
    layer_index: int | None
    name: str
    component: str
    is_expert: bool
    dtype: str | None
    shape: str | None
    size_bytes: int | None


@lru_cache(maxsize=256)
def dtype_name(spelling: str) -> str:
    """PyTorch's name for a plain type, and GGML's, in capitals, for a quantisation."""
    spelling = spelling.upper()
    if short := _SHORT_DTYPE.fullmatch(spelling):
        return _DTYPE_ALIASES.get(spelling, _DTYPE_FAMILIES[short[1]] + short[2].lower())
    return _DTYPE_ALIASES.get(spelling, spelling)


def stored_bytes(dtype: str, shape: Sequence[int]) -> int | None:
    """For a PyTorch dtype; None for any other, and for a shape that no tensor has."""
    if dtype == "bool" or dtype.endswith("_x2"):  # `float4_e2m1fn_x2` packs two values into each element
        bits = 8
    elif width := _DTYPE_BITS.fullmatch(dtype):
        bits = int(width[1])
    else:
        return None
    size = math.prod(shape) * bits // 8
    return size if size <= MAX_TENSOR_BYTES else None


@lru_cache(maxsize=1024)
def shape_text(*shape: int) -> str:
    return str(list(shape))


@lru_cache(maxsize=8192)
def role(path: str, in_layer: bool) -> tuple[str, bool]:
    """The component, and whether it is a routed expert's. In a layer, `path` starts below the layer."""
    path = path.lower()
    # Only the owner counts: DBRX keeps its attention under `norm_attn_norm`.
    if _NORM.search(".".join(path.split(".")[-2:])):
        return "norm", False
    if not in_layer and _OUTPUT.search(path):
        return "output", False
    if not in_layer and _EMBEDDING.search(path):
        return "embedding", False
    if _ATTENTION.search(path):
        return "attention", False
    if _MLP.search(path) and not _STATE_SPACE.search(path):
        return "mlp", bool(_EXPERT.search(path))
    return "other", False


def checkpoint_tensor(name: str, dtype: str | None, shape: Sequence[int] | None, size_bytes: int | None) -> Tensor:
    """Places a tensor by its name, such as `model.layers.3.mlp.up_proj.weight` or `v.blk.3.attn_q.weight`."""
    layer = _LAYER.search(name)
    tower, index, path = (name[: layer.end(1)], int(layer[2]), name[layer.end() :]) if layer else (None, None, name)
    component, is_expert = role(path, layer is not None)
    return Tensor(
        tower, index, name, component, is_expert, dtype, None if shape is None else shape_text(*shape), size_bytes
    )


def tensor_table(tensors: Sequence[Tensor]) -> pa.Table:
    if not tensors:
        return MODEL_TENSORS.read.empty()
    return MODEL_TENSORS.read.from_columns(**dict(zip(Tensor._fields, zip(*tensors, strict=True), strict=True)))


def decode_step_bytes(tensors: Sequence[Tensor]) -> int | None:
    """The weight bytes that one decode step reads; None if sizes are lost, or if routing decides what is read.

    A step looks up a few rows of the embedding, but reads all of the output head. A head that is tied or not listed
    has the shape of the largest embedding.
    """
    if not tensors or any(tensor.size_bytes is None or tensor.is_expert for tensor in tensors):
        return None
    embeddings = [tensor.size_bytes or 0 for tensor in tensors if tensor.component == "embedding"]
    read = sum(tensor.size_bytes or 0 for tensor in tensors) - sum(embeddings)
    if any(tensor.component == "output" for tensor in tensors):
        return read
    return read + max(embeddings) if embeddings else None


def short_body(content: Content, promised_bytes: int) -> list[str]:
    """The problem, if the file ends before the tensors that its header lists."""
    size = content.measured[1] if content.measured else content.size
    if size >= promised_bytes or (content.is_compressed and not content.measured):
        return []
    return [
        f"the file has {size:,} of the {promised_bytes:,} bytes that its header lists: it is cut or "
        "still being copied; the tensor sizes are the header's"
    ]
