"""Simulated checkpoints, written by the formats' own libraries, and the rows that they roll up to."""

import gguf
import numpy as np
import safetensors.numpy

from fleetprof.tasks.derive.model_bytes import model_tables
from fleetprof.tasks.identity.reports import tensor_digest


def safetensors_file(shapes, metadata=None, dtype=np.float16):
    return safetensors.numpy.save({name: np.zeros(shape, dtype) for name, shape in shapes.items()}, metadata)


def decoder_shapes(layers=range(2), prefix="model"):
    """A tied decoder. In float16 a layer has 256 bytes of attention, 512 of MLP and 32 of norms."""
    layer = {
        "input_layernorm": (8,),
        "self_attn.q_proj": (8, 8),
        "self_attn.o_proj": (8, 8),
        "post_attention_layernorm": (8,),
        "mlp.up_proj": (16, 8),
        "mlp.down_proj": (8, 16),
    }
    shapes = {f"{prefix}.layers.{index}.{name}.weight": shape for index in layers for name, shape in layer.items()}
    return {f"{prefix}.embed_tokens.weight": (32, 8), **shapes, f"{prefix}.norm.weight": (8,)}


def gguf_files(folder, tensors, *, layers=None, vocabulary=("a", "b"), **options):
    """`tensors` maps a name to a GGML type's name and a shape. Returns the paths, one unless it is split."""
    folder.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(folder / "toy.gguf", "llama", **options)
    writer.add_name("Simulated Toy")
    if layers:
        writer.add_block_count(layers)
    writer.add_token_list(list(vocabulary))
    writer.add_token_scores([0.0] * len(vocabulary))
    for name, (kind, shape) in tensors.items():
        kind = gguf.GGMLQuantizationType[kind]
        writer.add_tensor(name, np.zeros(gguf.quant_shape_to_byte_shape(shape, kind), np.uint8), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return sorted(folder.glob("toy*.gguf"))


def gguf_decoder(layers=range(2)):
    layer = {"attn_norm": ("F32", (32,)), "attn_q": ("Q8_0", (4, 32)), "ffn_up": ("Q4_K", (4, 256))}
    blocks = {f"blk.{index}.{name}.weight": tensor for index in layers for name, tensor in layer.items()}
    return {"token_embd.weight": ("F16", (8, 32)), **blocks, "output_norm.weight": ("F32", (32,))}


def rolled_up(outcome):
    """The `model_bytes` row and the `layer_bytes` rows of a report's only capture."""
    (capture,) = outcome.captures
    tensors, shard = capture.tables["model_tensors"], capture.about.shard
    tables = model_tables("toy", tensor_digest(tensors, shard), tensors, shard)
    return tables["model_bytes"].to_pylist()[0], tables["layer_bytes"].to_pylist()
