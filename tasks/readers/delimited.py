"""Finds comma, semicolon or tab separated tables among other text, and splits their rows."""

import csv
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..display import counted

DELIMITERS = ",;\t"
_BATCH_LINES = 20_000
_FOLDED = bytes(range(256)).lower().replace(b"\r", b"\n")
_CELLS = pa.list_(pa.string())

csv.field_size_limit(2**31 - 1)  # Kernel names outgrow the default, and `Limits.line_bytes` already bounds a line.


@dataclass(frozen=True)
class Rows:
    """One row per line that holds anything. Rows may differ in width, and may be log lines between the real ones."""

    cells: pa.ListArray
    line_numbers: NDArray[np.int64]
    unfinished_line: int | None = None  # the file ends in this line's last cell, which may therefore be cut

    def __len__(self) -> int:
        return len(self.cells)

    @cached_property
    def widths(self) -> NDArray[np.int32]:
        return np.asarray(self.cells.value_lengths(), np.int32)

    def column(self, index: int) -> pa.Array:
        """Null in the rows that are too short."""
        positions = self.cells.offsets.to_numpy()[:-1] + index
        return self.cells.values.take(pa.array(positions, mask=self.widths <= index))

    def line_ending_in(self, index: int) -> int | None:
        """The unfinished line, if the file ends in its cell at `index`."""
        is_open = len(self) and self.line_numbers[-1] == self.unfinished_line and self.widths[-1] == index + 1
        return self.unfinished_line if is_open else None

    def grid(self, width: int) -> pa.Array:
        """The first `width` cells of each row, row after row; null where a row is too short."""
        indices = np.arange(width)
        positions = self.cells.offsets.to_numpy()[:-1, None] + indices
        return self.cells.values.take(pa.array(positions.ravel(), mask=(self.widths[:, None] <= indices).ravel()))

    def where(self, keep: NDArray[np.bool_] | pa.Array) -> "Rows":
        keep = as_mask(keep)
        return replace(self, cells=self.cells.filter(keep), line_numbers=self.line_numbers[keep])

    def without_unfinished_cell(self) -> "Rows":
        if not len(self) or self.line_numbers[-1] != self.unfinished_line:
            return self
        offsets = self.cells.offsets.to_numpy().copy()
        offsets[-1] -= 1
        return Rows(pa.ListArray.from_arrays(offsets, self.cells.values), self.line_numbers)


@dataclass(frozen=True)
class Delimited:
    """A header, and the lines from there to the next header or the end of the block."""

    names: list[str]
    delimiter: str
    line_number: int
    rows: Rows
    continues: bool = False  # the table began in an earlier block

    def column(self, *spellings: str) -> pa.Array:
        """The first of these columns that the header has; all null if it has none."""
        name = next((name for name in spellings if name in self.names), None)
        return pa.nulls(len(self.rows), pa.string()) if name is None else self.rows.column(self.names.index(name))

    def where(self, keep: NDArray[np.bool_] | pa.Array) -> "Delimited":
        return replace(self, rows=self.rows.where(keep))

    def without_unfinished_cell(self) -> "Delimited":
        return replace(self, rows=self.rows.without_unfinished_cell())


def has_table(text: str, markers: Sequence[str], is_header: Callable[[list[str]], bool]) -> bool:
    return any(is_header(split_header(line)) for line in lines_holding(text, markers).values())


def find_tables(
    blocks: Iterable[str], markers: Sequence[str], is_header: Callable[[list[str]], bool]
) -> Iterator[Delimited]:
    """Each table whose header line holds one of `markers` and, once split, passes `is_header`: a piece a block."""
    table, line_number = None, 1
    for text in blocks:
        starts = sorted(start for start, line in lines_holding(text, markers).items() if is_header(split_header(line)))
        above = text[: starts[0]] if starts else text
        if table and above:
            yield replace(table, rows=_rows(above.split("\n"), table.delimiter, line_number), continues=True)
        line_number += above.count("\n")
        for start, end in pairwise([*starts, len(text)]):
            header, *lines = text[start:end].split("\n")
            delimiter = delimiter_of(header)
            table = Delimited(split_header(header), delimiter, line_number, _rows(lines, delimiter, line_number + 1))
            yield table
            line_number += len(lines)


def _rows(lines: list[str], delimiter: str, first_line_number: int) -> Rows:
    rows = split_rows(lines, delimiter, first_line_number)
    if lines and lines[-1] and not lines[-1].endswith(('"', " ", delimiter)):
        return replace(rows, unfinished_line=first_line_number + len(lines) - 1)
    return rows


def lines_holding(text: str, markers: Sequence[str]) -> dict[int, str]:
    """The lines that hold any of `markers`, in any letter case, by where they start."""
    # One byte a character, so positions agree. A file's head still has its own line ends.
    lines, folded = {}, text.encode("ascii", "replace").translate(_FOLDED)
    for marker in markers:
        end, wanted = 0, marker.lower().encode()
        while (found := folded.find(wanted, end)) >= 0:
            start, end = folded.rfind(b"\n", 0, found) + 1, folded.find(b"\n", found)
            end = len(text) if end < 0 else end
            lines[start] = text[start:end]
    return lines


def delimiter_of(header: str) -> str:
    return max(DELIMITERS, key=header.count)


def split_header(line: str) -> list[str]:
    """The column names, without the blank ones that a spreadsheet pads the line with."""
    delimiter = delimiter_of(line)
    return [name.strip() for name in split_line(line.lstrip("\ufeff ").rstrip(delimiter + " \r"), delimiter)]


def split_line(line: str, delimiter: str) -> list[str]:
    """A cell whose quote never closes is cut, and is left out."""
    reader = csv.reader((line.replace("\r", ""), ""), delimiter=delimiter, skipinitialspace=True)
    cells = next(reader)
    return cells[:-1] if reader.line_num > 1 else cells


def split_rows(lines: Sequence[str], delimiter: str, first_line_number: int = 1) -> Rows:
    """No cell spans lines, so a stray quote in a log line costs that line only."""
    blank = delimiter + ' "'
    kept = [index for index, line in enumerate(lines) if line.strip(blank)]
    lines = [lines[index] for index in kept]
    starts = range(0, len(lines), _BATCH_LINES)
    batches = [pa.array(_split_lines(lines[start : start + _BATCH_LINES], delimiter), _CELLS) for start in starts]
    return Rows(pa.chunked_array(batches, _CELLS).combine_chunks(), np.array(kept, np.int64) + first_line_number)


def _split_lines(lines: Sequence[str], delimiter: str) -> list[list[str]]:
    rows = list(csv.reader((*lines, ""), delimiter=delimiter, skipinitialspace=True))
    return rows[:-1] if len(rows) > len(lines) else [split_line(line, delimiter) for line in lines]


def as_mask(condition: NDArray[np.bool_] | pa.Array) -> NDArray[np.bool_]:
    """Null counts as false."""
    if isinstance(condition, np.ndarray):
        return condition
    return np.asarray(pc.fill_null(condition, False), bool)


def unreadable_rows(line_numbers: Sequence[int] | NDArray[np.int64], cause: str = "cut or malformed") -> list[str]:
    """The problem to report for these lines, if there are any."""
    if not len(line_numbers):
        return []
    return [f"{counted(len(line_numbers), 'row')} could not be read ({cause}), the first at line {min(line_numbers)}"]
