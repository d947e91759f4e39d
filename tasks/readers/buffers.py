"""Arrow's arrays as NumPy's and back, without a step for each value."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Mask = NDArray[np.bool_]


def string_buffers(strings: pa.Array) -> tuple[NDArray[np.int32], bytes]:
    """Where each string starts and the last one ends, and their bytes."""
    if not len(strings):
        return np.zeros(1, np.int32), b""
    _, ends, data = strings.buffers()
    offsets = np.frombuffer(ends, np.int32, len(strings) + 1, 4 * strings.offset)
    return offsets - offsets[0], data[int(offsets[0]) : int(offsets[-1])].to_pybytes() if data else b""


def strings_of(offsets: NDArray[np.int32], data: bytes | NDArray[np.uint8], is_valid: Mask | None = None) -> pa.Array:
    buffers = [None if is_valid is None else _bits(is_valid), pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)


def without_nulls(strings: pa.Array) -> pa.Array:
    """For the result of a string function, where a null has no bytes: it becomes empty."""
    return pa.Array.from_buffers(pa.string(), len(strings), [None, *strings.buffers()[1:]], offset=strings.offset)


def null_if_empty(strings: pa.Array) -> pa.Array:
    offsets, data = string_buffers(strings)
    is_filled = offsets[1:] > offsets[:-1]
    return strings_of(offsets, data, is_filled & np.asarray(strings.is_valid()) if strings.null_count else is_filled)


def any_holds(strings: pa.Array, text: str) -> bool:
    """One scan of all their bytes, which can spare a search of each. `text` may also be found across two."""
    return text.encode() in string_buffers(strings)[1]


def nullable(values: NDArray[Any], is_valid: Mask) -> pa.Array:
    """Of numbers."""
    buffers = [_bits(is_valid), pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def _bits(mask: Mask) -> pa.Buffer:
    return pa.py_buffer(np.packbits(mask, bitorder="little"))
