"""Reads printed numbers, a column at a time, in whichever locale printed them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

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
_EITHER_WAY = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
_LARGEST_INTEGER = float(2**62)


def _grammar(decimal: str, grouping: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}([{grouping}{_SPACERS}]\d{{3}})+"
    lakhs = r"[1-9]\d?(,\d\d)+,\d{3}|" if grouping == "," else ""
    return rf"^[-+]?((\d+|{lakhs}{grouped})([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d{{1,3}})?$"


_GRAMMARS = {".": _grammar(".", ","), ",": _grammar(",", ".")}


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

    def floats(self, cells: Cells) -> pa.Array:
        """Null for any cell that is not wholly a finite number in this notation: `n/a`, `nan`, `12,461,…`."""
        values = self._plain(cells).cast(pa.float64())
        return pc.if_else(pc.is_finite(values), values, None)

    def integers(self, cells: Cells, scale: int = 1) -> pa.Array:
        """The numbers times `scale`, rounded. Exact for whole numbers too long for a double, such as timestamps."""
        plain = self._plain(cells)
        if scale == 1 and pc.all(pc.match_substring_regex(plain, r"^-?\d{1,18}$|^[1-8]\d{18}$")).as_py():
            return plain.cast(pa.int64())
        return rounded(pc.multiply(plain.cast(pa.float64()), float(scale)))

    def _plain(self, cells: Cells) -> pa.Array:
        text = _strings(cells)
        text = pc.if_else(pc.match_substring_regex(text, _GRAMMARS[self.decimal]), text, None)
        text = pc.replace_substring(text, self.grouping, "")
        if pc.any(pc.match_substring_regex(text, f"[{_SPACERS}]")).as_py():
            text = pc.replace_substring_regex(text, f"[{_SPACERS}]", "")
        return pc.replace_substring(text, ",", ".") if self.decimal == "," else text


def notation_of(*columns: Cells, whole: Sequence[Cells] = ()) -> Notation:
    """The notation that a table's cells show. `whole` holds its columns that never have a fraction, such as counts.

    Only a number like `1,234` or `1.234` reads both ways. Any other with a mark settles it, as does one in `whole`.
    """
    text = pc.unique(pa.chunked_array([_strings(cells) for cells in (*columns, *whole)], pa.string()))
    as_point, as_comma = (pc.match_substring_regex(text, _GRAMMARS[mark]) for mark in ".,")
    points, commas = pc.and_not(as_point, as_comma).true_count, pc.and_not(as_comma, as_point).true_count
    if bool(points) != bool(commas):
        return Notation("." if points else ",")
    decimal: Literal[".", ","] = "," if commas > points else "."
    unsettled = _two_way(text)
    if not unsettled:
        return Notation(decimal)
    if points:
        cause = "the table has both decimal points and decimal commas"
    elif marks := {cell[-4] for cells in whole for cell in _two_way(_strings(cells))}:
        return Notation("." if "," in marks else ",")
    else:
        cause = "no other number shows whether the table has decimal points or decimal commas"
    value = Notation(decimal).floats(unsettled[:1])[0].as_py()
    return Notation(decimal, f"`{unsettled[0]}` is ambiguous and was read as {value:g}: {cause} (export with LC_ALL=C)")


def rounded(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Doubles as integers; null where they do not fit."""
    return pc.if_else(pc.less(pc.abs(values), _LARGEST_INTEGER), pc.round(values), None).cast(pa.int64(), safe=False)


def _two_way(text: pa.Array) -> list[str]:
    found: list[str] = text.filter(pc.match_substring_regex(text, _EITHER_WAY)).to_pylist()
    return found


def _strings(cells: Cells) -> pa.Array:
    if isinstance(cells, pa.ChunkedArray):
        cells = cells.combine_chunks()
    return pc.utf8_trim_whitespace(cells if isinstance(cells, pa.Array) else pa.array(cells, pa.string()))
