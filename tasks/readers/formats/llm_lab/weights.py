"""The capture's summary of its GGUF file, as tensors."""

from ...tensors import Tensor, checkpoint_tensor, dtype_name, role, shape_text
from .envelope import Layer, Weight, Weights

_TOWER = "blk"


def model_tensors(weights: Weights) -> tuple[list[Tensor], str | None]:
    """The tensors, and what they lack. Outside the layers the capture gives only totals."""
    tensors = [tensor for layer in weights.layers for tensor in _layer_tensors(layer)]
    totals, listed = weights.totals, sum(tensor.size_bytes or 0 for tensor in tensors)
    blocks = max(listed, totals.blocks or 0)
    parts = {"token_embd": totals.embed, "output.weight": totals.output}
    rest = (totals.bytes or 0) - blocks - (totals.embed or 0)
    if totals.bytes and totals.output == totals.embed and rest < (totals.output or 0):  # one matrix, named twice
        del parts["output.weight"]
    parts["unlisted"] = rest - (parts.get("output.weight") or 0)
    tensors += [checkpoint_tensor(name, None, None, size) for name, size in parts.items() if size and size > 0]
    if totals.bytes is None:
        return tensors, "the capture gives no total of the model's bytes"
    if (found := sum(tensor.size_bytes or 0 for tensor in tensors)) != totals.bytes:
        return tensors, f"the listed weights hold {found:,} bytes, and the capture's total is {totals.bytes:,}"
    return tensors, None


def _layer_tensors(layer: Layer) -> list[Tensor]:
    parts = dict(layer.tensors)
    if (rest := layer.layer_bytes - sum(weight.bytes or 0 for weight in parts.values())) > 0:
        parts["unlisted"] = Weight(rest)
    return [
        Tensor(
            _TOWER,
            layer.layer,
            f"{_TOWER}.{layer.layer}.{name}",
            *role(name, True),
            weight.dtype and dtype_name(weight.dtype),
            None if weight.shape is None else shape_text(*weight.shape[::-1]),
            weight.bytes,
        )
        for name, weight in parts.items()
    ]
