"""Sums one variant's tensors into `layer_bytes` and `model_bytes`."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ...schemas.models import LAYER_BYTES, MODEL_BYTES, VARIANT_TENSORS
from ..display import counted
from ..readers.contract import Shard
from ..sql import sql
from .derivation import Derivation, Tables

_OUTPUTS = (LAYER_BYTES, MODEL_BYTES)
# A part with no tensors holds 0 bytes; one whose sizes were all lost holds an unknown number.
_BYTES_WHERE = "CASE WHEN count_if({0}) > 0 THEN sum(size_bytes) FILTER ({0}) ELSE 0 END"


def _sums(**parts: str) -> str:
    return ", ".join(f"({_BYTES_WHERE.format(condition)})::BIGINT AS {name}" for name, condition in parts.items())


_LAYER_PARTS = _sums(
    attention_bytes="component = 'attention'",
    mlp_bytes="component = 'mlp'",
    norm_bytes="component = 'norm'",
    other_bytes="component NOT IN ('attention', 'mlp', 'norm')",
    expert_bytes="is_expert",
    total_bytes="true",
)
_MODEL_PARTS = _sums(
    block_bytes="layer_index IS NOT NULL",
    embedding_bytes="layer_index IS NULL AND component = 'embedding'",
    output_bytes="layer_index IS NULL AND component = 'output'",
    other_bytes="layer_index IS NULL AND component NOT IN ('embedding', 'output')",
    expert_bytes="layer_index IS NOT NULL AND is_expert",
    total_bytes="true",
)
_LAYERS = f"""
SELECT tower, layer_index, {_LAYER_PARTS}, count(*) AS tensor_count, count(*) = count(size_bytes) AS is_complete
FROM tensors WHERE layer_index IS NOT NULL GROUP BY ALL ORDER BY tower, layer_index
"""
_MODEL = f"""
SELECT {_MODEL_PARTS}, count(*) AS tensor_count,
    (SELECT dtype FROM tensors WHERE dtype IS NOT NULL
        GROUP BY dtype ORDER BY sum(size_bytes) DESC, dtype LIMIT 1) AS dtype
FROM tensors
"""


def model_bytes(variant_tensors: pa.Table) -> Tables:
    variants = []
    for digest in sorted(variant_tensors["digest"].unique().to_pylist()):
        tensors = variant_tensors.filter(pc.field("digest") == digest)
        (first,) = tensors[:1].to_pylist()
        shard = Shard(first["tensor_parallel_size"], missing=first["missing"])
        variants.append(model_tables(first["model"], digest, tensors, shard))
    return {table.name: pa.concat_tables([table.empty(), *(one[table.name] for one in variants)]) for table in _OUTPUTS}


def model_tables(model: str, digest: str, tensors: pa.Table, shard: Shard) -> dict[str, pa.Table]:
    """The rows of one variant, from its tensors. They depend only on `model` and what `digest` covers."""
    if not tensors.num_rows:
        return {table.name: table.empty() for table in _OUTPUTS}
    layers = sql(_LAYERS, tensors=tensors)
    (whole,) = sql(_MODEL, tensors=tensors).to_pylist()
    missing = "; ".join(filter(None, [shard.missing, *_losses(tensors, layers, shard)])) or None
    if missing:  # An absent part may be among what is missing.
        whole |= {part: whole[part] or None for part in ("block_bytes", "embedding_bytes", "output_bytes")}
    ranks = shard.tensor_parallel_size if (shard.tensor_parallel_size or 1) > 1 else None
    variant = "-".join(filter(None, [whole["dtype"], f"tp{ranks}" if ranks else None, digest[:8]]))
    layer_rows = layers.to_pylist()
    if missing:
        _doubt_edges(layer_rows)
    shared = {"model": model, "variant": variant, "tensor_parallel_size": ranks}
    whole |= {
        "layer_count": layers.num_rows,
        "tower_count": len(layers["tower"].unique()),
        "is_shard": ranks is not None,
        "is_complete": missing is None,
        "missing": missing,
    }
    return {
        LAYER_BYTES.name: LAYER_BYTES.from_rows(layer | shared for layer in layer_rows),
        MODEL_BYTES.name: MODEL_BYTES.from_rows([whole | shared]),
    }


def _doubt_edges(layers: list[dict[str, Any]]) -> None:
    """A layer beside a gap may continue in what is missing, unless it has as many tensors as one that is not."""
    counts = {(layer["tower"], layer["layer_index"]): layer["tensor_count"] for layer in layers}
    inner = {
        (tower, count)
        for (tower, index), count in counts.items()
        if (tower, max(index - 1, 0)) in counts and (tower, index + 1) in counts
    }
    for layer in layers:
        if layer["is_complete"] and (layer["tower"], layer["tensor_count"]) not in inner:
            layer["is_complete"] = None


def _losses(tensors: pa.Table, layers: pa.Table, shard: Shard) -> list[str]:
    """What the tensors themselves show to be missing."""
    losses = []
    if lost := tensors["size_bytes"].null_count:
        losses.append(f"the size of {counted(lost, 'tensor')} is unknown")
    towers = layers.group_by("tower", use_threads=False).aggregate(
        [("layer_index", "max"), ("layer_index", "count"), ("attention_bytes", "sum"), ("norm_bytes", "sum")]
    )
    # A plain sequence, such as a projector, numbers its activations too: its gaps mean nothing.
    stacks = [tower for tower in towers.to_pylist() if tower["attention_bytes_sum"] or tower["norm_bytes_sum"]]
    for stack in stacks:
        if absent := stack["layer_index_max"] + 1 - stack["layer_index_count"]:
            losses.append(f"`{stack['tower']}` lacks {counted(absent, 'layer')} below layer {stack['layer_index_max']}")
    is_transformer = len(stacks) == 1 and stacks[0]["attention_bytes_sum"]
    if is_transformer and not shard.missing and "embedding" not in tensors["component"].unique().to_pylist():
        losses.append("there is no input embedding, as in an adapter or one part of a checkpoint")
    return losses


DERIVATION = Derivation("model_bytes", "model", (VARIANT_TENSORS.name,), _OUTPUTS, model_bytes)
