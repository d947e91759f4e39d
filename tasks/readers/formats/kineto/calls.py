"""What PyTorch records about a collective, in its kernel's arguments."""

import re
from functools import lru_cache
from typing import Any

import msgspec
import xxhash

_OPERATIONS = {
    "barrier": "unknown",  # NCCL runs it as an all-reduce, whose time is all waiting
    "allreduce": "all_reduce",
    "allgather": "all_gather",
    "reducescatter": "reduce_scatter",
    "alltoall": "all_to_all",
    "broadcast": "broadcast",
    "send": "send_recv",
    "recv": "send_recv",
    "reduce": "reduce",
    "gather": "send_recv",
    "scatter": "send_recv",
}
_ELEMENT_BYTES = {
    **dict.fromkeys(("bool", "byte", "char", "qint8", "quint8", "float8", "float4"), 1),
    **dict.fromkeys(("short", "half", "bfloat16", "uint16"), 2),
    **dict.fromkeys(("int", "float", "uint32", "qint32", "complexhalf"), 4),
    **dict.fromkeys(("long", "double", "uint64", "complexfloat"), 8),
    "complexdouble": 16,
}
_LARGEST_COUNT = 1 << 56


class CallArguments(msgspec.Struct, gc=False):
    operation: Any = msgspec.field(default=None, name="Collective name")
    elements_in: Any = msgspec.field(default=None, name="In msg nelems")
    elements_out: Any = msgspec.field(default=None, name="Out msg nelems")
    dtype: Any = None
    group_name: Any = msgspec.field(default=None, name="Process Group Name")
    group_ranks: Any = msgspec.field(default=None, name="Process Group Ranks")
    group_size: Any = msgspec.field(default=None, name="Group size")
    sequence_number: Any = msgspec.field(default=None, name="Seq")


def count(value: Any) -> int | None:
    """A whole number of zero or more, which some producers write as a string."""
    if isinstance(value, str) and value.isascii() and value.isdigit() and len(value) < 18:
        value = int(value)
    return value if type(value) is int and 0 <= value < _LARGEST_COUNT else None


def call_columns(arguments: list[CallArguments]) -> dict[str, list[Any]]:
    names = [None if call.group_name in (None, "") else str(call.group_name) for call in arguments]
    return {
        "collective": [collective_of(str(call.operation)) for call in arguments],
        "group_name": names,
        "group_key": [
            _group_key(name, str(call.group_ranks or "")) for name, call in zip(names, arguments, strict=True)
        ],
        "group_size": [count(call.group_size) or None for call in arguments],
        "sequence_number": [count(call.sequence_number) for call in arguments],
        "size_bytes": [_size_bytes(call) for call in arguments],
    }


@lru_cache(maxsize=256)
def collective_of(operation: str) -> str | None:
    letters = re.sub("[^a-z]", "", operation.lower())
    return next((collective for word, collective in _OPERATIONS.items() if word in letters), None)


@lru_cache(maxsize=256)
def _group_key(name: str | None, ranks: str) -> int | None:
    """The name alone is not enough: groups split from one parent can share it."""
    members = re.findall(r"\d+", ranks)
    return xxhash.xxh3_64_intdigest(repr((name, members)).encode()) >> 1 if name or members else None


def _size_bytes(call: CallArguments) -> int | None:
    element_bytes = _ELEMENT_BYTES.get(str(call.dtype).lower().partition("_")[0])
    elements = max(count(call.elements_in) or 0, count(call.elements_out) or 0)
    return elements * element_bytes if elements and element_bytes else None
