"""safetensors checkpoints, from the header alone: a length, then JSON that lists each tensor."""

from itertools import pairwise
from typing import Annotated, Any

import msgspec

from ....schemas.models import MODEL_TENSORS
from ...display import counted
from ..content import BadReport, Content, Head, decode
from ..contract import About, Capture, Reader, Reading, Shard
from ..tensors import (
    MAX_HEADER_BYTES,
    MAX_TENSOR_BYTES,
    Tensor,
    checkpoint_tensor,
    dtype_name,
    role,
    short_body,
    stored_bytes,
    tensor_table,
)

_LENGTH_BYTES = 8
_INDEX_ONLY = (
    "the index of a sharded safetensors checkpoint names the tensors but gives no sizes: "
    "ingest the `.safetensors` files beside it, of which only the headers are read"
)

_Count = Annotated[int, msgspec.Meta(ge=0, le=MAX_TENSOR_BYTES)]


class _Entry(msgspec.Struct, gc=False):
    dtype: str
    shape: Annotated[tuple[_Count, ...], msgspec.Meta(max_length=64)]
    data_offsets: tuple[_Count, _Count]


def _is_checkpoint(head: Head) -> bool:
    return head.data[4:9] == b"\0\0\0\0{" and head.data[9:64].lstrip()[:1] in (b'"', b"}")


def _recognises(head: Head) -> bool:
    return _is_checkpoint(head) or (head.opening.startswith("{") and '"weight_map"' in head.opening)


def _read(content: Content) -> Reading:
    if not _is_checkpoint(content.head):
        return Reading([], problems=[_INDEX_ONLY])
    header = _header_bytes(content)
    listing = content.json(dict[str, dict[str, Any] | None], decode(header))
    metadata = listing.pop("__metadata__", None) or {}
    try:
        entries = msgspec.convert(listing, dict[str, _Entry])
    except msgspec.ValidationError as error:
        raise BadReport(f"the safetensors header is damaged: {error}") from error
    if not entries:
        return Reading([], problems=["the safetensors file holds no tensors"])
    extents = sorted(entry.data_offsets for entry in entries.values())
    if any(earlier[1] > later[0] for earlier, later in pairwise(extents)):
        raise BadReport("the safetensors header is damaged: two tensors overlap")
    tensors = _with_ties([_tensor(name, entry) for name, entry in entries.items()], metadata)
    return Reading(
        [Capture(About(shard=Shard()), {MODEL_TENSORS.name: tensor_table(tensors)})],
        problems=short_body(content, _LENGTH_BYTES + len(header) + extents[-1][1]),
        notes=[f"safetensors header of {counted(len(tensors), 'tensor')}; the weights themselves were not read"],
    )


def _header_bytes(content: Content) -> bytes:
    data = content.head.data
    length = int.from_bytes(data[:_LENGTH_BYTES], "little")
    if length > (limit := min(MAX_HEADER_BYTES, content.limits.in_memory_bytes)):
        raise BadReport(f"the safetensors header claims {length:,} bytes, over the limit of {limit:,}")
    if len(data) < _LENGTH_BYTES + length:
        with content.open() as stream:
            data = stream.read(_LENGTH_BYTES + length)
    if len(data) < _LENGTH_BYTES + length:
        raise BadReport("the file is cut inside its safetensors header: copy it again")
    return data[_LENGTH_BYTES : _LENGTH_BYTES + length]


def _tensor(name: str, entry: _Entry) -> Tensor:
    dtype, size = dtype_name(entry.dtype), entry.data_offsets[1] - entry.data_offsets[0]
    if size < 0 or stored_bytes(dtype, entry.shape) not in (size, None):
        raise BadReport(f"the safetensors header is damaged: the shape and offsets of `{name[:200]}` disagree")
    return checkpoint_tensor(name, dtype, entry.shape, size)


def _with_ties(tensors: list[Tensor], metadata: dict[str, Any]) -> list[Tensor]:
    """`save_model` may keep a tied matrix as `lm_head`, and record the embedding's name as its alias."""
    tied = [kept for alias, kept in metadata.items() if role(alias, False)[0] == "embedding"]
    return [
        tensor._replace(component="embedding") if tensor.component == "output" and tensor.name in tied else tensor
        for tensor in tensors
    ]


READER = Reader("safetensors", 1, "safetensors", _recognises, _read, reads_header_only=True)
