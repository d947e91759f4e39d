"""Nsight's options `:nvtx-name` and `--print-nvtx-rename` print a kernel as `RANGE/KERNEL`."""

import pyarrow as pa

from .buffers import any_holds


def split_ranged(names: pa.Array) -> tuple[pa.Array | None, pa.Array]:
    """The ranges, if any name has one, and the kernels' own names. A range's name must not classify its kernels."""
    if not any_holds(names, "/"):
        return None, names
    distinct = names.dictionary_encode()
    ranges, kernels = zip(*map(_split, distinct.dictionary.to_pylist()), strict=True)
    if not any(ranges):
        return None, names
    return pa.array(ranges).take(distinct.indices), pa.array(kernels).take(distinct.indices)


def _split(name: str) -> tuple[str, str]:
    """At the last slash that is not the kernel's: those are in its brackets, or name an operator."""
    depth, cut = 0, -1
    for position, character in enumerate(name[:4096]):
        depth = max(depth + (character in "<(") - (character in ">)"), 0)
        if character == "/" and not depth and not name.endswith("operator", 0, position):
            cut = position
    return (name[:cut], name[cut + 1 :]) if 0 < cut < len(name) - 1 else ("", name)
