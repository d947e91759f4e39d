"""Arrow's arrays as NumPy's and back, without a step for each value."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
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
    strings = pa.StringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(data))
    return strings if is_valid is None else pc.if_else(is_valid, strings, None)


def null_if_empty(strings: pa.Array) -> pa.Array:
    return pc.if_else(pc.equal(strings, ""), None, strings)


def any_holds(strings: pa.Array, text: str) -> bool:
    """One scan of all their bytes, which can spare a search of each. `text` may also be found across two."""
    return text.encode() in string_buffers(strings)[1]


def nullable(values: NDArray[Any], is_valid: Mask) -> pa.Array:
    return pa.array(values, mask=~is_valid)
