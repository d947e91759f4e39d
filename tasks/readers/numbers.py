"""Reads printed numbers, a column at a time, in whichever locale printed them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, Literal, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike, NDArray

from .buffers import nullable, string_buffers, strings_of

Cells: TypeAlias = "Sequence[str | None] | pa.Array | pa.ChunkedArray"

NANOSECONDS_PER = {
    name: size
    for size, names in {
        1: "ns nsec nsecond nanosecond nanoseconds",
        10**3: "us µs μs \ufffds usec µsec usecond microsecond microseconds",
        10**6: "ms msec msecond millisecond milliseconds",
        10**9: "s sec second seconds",
    }.items()
    for name in names.split()
}

# French and Swiss locales group digits with these. A no-break space in cp1252 is decoded as U+FFFD.
_SPACERS = " '\u2019\u00a0\u202f\ufffd"
_EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", re.ASCII)
_FITS_INTEGER = re.compile(r"-?\d{1,18}|[1-8]\d{18}")
# A shape keeps only what matters of the first digit: a zero starts no group, and a nine may overflow.
_ONES = bytes.maketrans(b"0123456789", b"1" * 10)
_LEADING = np.frombuffer(bytes.maketrans(b"12345678", b"1" * 8), np.uint8)
_LARGEST_INTEGER = float(2**62)


def _grammar(decimal: str, grouping: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}([{grouping}{_SPACERS}]\d{{3}})+"
    lakhs = r"[1-9]\d?(,\d\d)+,\d{3}|" if grouping == "," else ""
    return re.compile(rf"[-+]?((\d+|{lakhs}{grouped})([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d{{1,3}})?", re.ASCII)


_GRAMMARS = {".": _grammar(".", ","), ",": _grammar(",", ".")}


class Numerals:
    """Trimmed cells, sorted by shape: `9,876.50` is `9,111.11`. All but its value can be told from a cell's shape.

    A table has a few dozen shapes, however long it is.
    """

    def __init__(self, cells: Cells) -> None:
        self.text = _strings(cells)  # which leaves a null no bytes, so its shape is empty
        offsets, data = string_buffers(self.text)
        printed = np.frombuffer(data + b"  ", np.uint8)
        shaped = np.frombuffer(bytearray(printed).translate(_ONES), np.uint8)
        first = offsets + ((printed[offsets] == ord("-")) | (printed[offsets] == ord("+")))
        shaped[first] = _LEADING[printed[first]]
        shapes = strings_of(offsets, shaped).dictionary_encode()
        self.shapes: list[str] = shapes.dictionary.to_pylist()
        self._shape_of_cell = shapes.indices.to_numpy().astype(np.intp)

    def spread(self, by_shape: Sequence[Any] | NDArray[Any], kind: DTypeLike = bool) -> NDArray[Any]:
        """From a value for each shape, one for each cell."""
        by_cell: NDArray[Any] = np.array(by_shape, kind).take(self._shape_of_cell)
        return by_cell

    def fit(self, pattern: re.Pattern[str]) -> list[bool]:
        """For each shape, whether all of it matches."""
        return [bool(match) for match in map(pattern.fullmatch, self.shapes)]


@dataclass(frozen=True)
class Notation:
    """How one table prints its numbers. `doubt` says why some may be misread, and belongs in the report's problems."""

    decimal: Literal[".", ","] = "."
    doubt: str | None = None

    @property
    def grouping(self) -> str:
        return "," if self.decimal == "." else "."

    def after(self, earlier: "Notation | None") -> "Notation":
        """For a later piece of a table, whose own cells may not settle it."""
        return earlier if earlier and (self.doubt or (earlier.doubt and earlier.decimal != self.decimal)) else self

    def floats(self, cells: "Cells | Numerals") -> pa.Array:
        """Null for any cell that is not wholly a finite number in this notation: `n/a`, `nan`, `12,461,…`."""
        return nullable(values := self.values(cells), np.isfinite(values))

    def values(self, cells: "Cells | Numerals") -> NDArray[np.float64]:
        """The same, with NaN for null."""
        values = np.array(self._plain(_numerals(cells))[0].cast(pa.float64()), np.float64)
        values[np.isinf(values)] = np.nan
        return values

    def integers(self, cells: Cells, scale: int = 1) -> pa.Array:
        """The numbers times `scale`, rounded. Exact for whole numbers too long for a double, such as timestamps."""
        plain, shapes = self._plain(Numerals(cells))
        if scale == 1 and all(map(_FITS_INTEGER.fullmatch, shapes)):
            return plain.cast(pa.int64())
        return rounded(pc.multiply(plain.cast(pa.float64()), float(scale)))

    def _plain(self, cells: Numerals) -> tuple[pa.Array, list[str]]:
        """As the C locale prints them, or null; and the shapes of those."""
        is_number = cells.fit(_GRAMMARS[self.decimal])
        text, shapes = cells.text, "\n".join(compress(cells.shapes, is_number))
        if not all(is_number):
            text = pc.if_else(cells.spread(is_number), text, None)
        for mark, plain in (*((mark, "") for mark in self.grouping + _SPACERS), (",", ".")):
            if mark in shapes:
                text, shapes = pc.replace_substring(text, mark, plain), shapes.replace(mark, plain)
        return text, shapes.split()


def notation_of(*columns: Cells, whole: Sequence[Cells] = ()) -> Notation:
    """The notation that a table's cells show. `whole` holds its columns that never have a fraction, such as counts.

    Only a number like `1,234` or `1.234` reads both ways. Any other with a mark settles it, as does one in `whole`.
    """
    return notation_among(Numerals(pa.concat_arrays([_strings(cells) for cells in (*columns, *whole)])), whole)


def notation_among(cells: Numerals, whole: Sequence[Cells]) -> Notation:
    """As `notation_of`, where `cells` includes those of `whole`."""
    as_point, as_comma = (np.array(cells.fit(_GRAMMARS[mark]), bool) for mark in ".,")
    only = as_point & ~as_comma, as_comma & ~as_point
    if only[0].any() != only[1].any():
        return Notation("." if only[0].any() else ",")
    points, commas = (len(cells.text.filter(cells.spread(shapes)).unique()) if shapes.any() else 0 for shapes in only)
    decimal: Literal[".", ","] = "," if commas > points else "."
    if not any(is_unsettled := cells.fit(_EITHER_WAY)):
        return Notation(decimal)
    if points:
        cause = "the table has both decimal points and decimal commas"
    elif marks := {shape[-4] for column in whole for shape in filter(_EITHER_WAY.fullmatch, Numerals(column).shapes)}:
        return Notation("." if "," in marks else ",")
    else:
        cause = "no other number shows whether the table has decimal points or decimal commas"
    first = cells.text[int(cells.spread(is_unsettled).argmax())].as_py()
    value = Notation(decimal).values([first])[0]
    return Notation(decimal, f"`{first}` is ambiguous and was read as {value:g}: {cause} (export with LC_ALL=C)")


def rounded(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Doubles as integers; null where they do not fit."""
    return pc.if_else(pc.less(pc.abs(values), _LARGEST_INTEGER), pc.round(values), None).cast(pa.int64(), safe=False)


def _numerals(cells: "Cells | Numerals") -> Numerals:
    return cells if isinstance(cells, Numerals) else Numerals(cells)


def _strings(cells: Cells) -> pa.Array:
    if isinstance(cells, pa.ChunkedArray):
        cells = cells.combine_chunks()
    return pc.utf8_trim_whitespace(cells if isinstance(cells, pa.Array) else pa.array(cells, pa.string()))
