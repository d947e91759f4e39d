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


def nullable(values: NDArray[Any], is_valid: Mask) -> pa.Array:
    """Of numbers."""
    buffers = [_bits(is_valid), pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def _bits(mask: Mask) -> pa.Buffer:
    return pa.py_buffer(np.packbits(mask, bitorder="little"))
