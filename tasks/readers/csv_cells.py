"""Splits delimited lines into cells. No cell spans lines, so a stray quote in a log line costs that line only."""

import csv
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from .buffers import Mask, strings_of

_QUOTE, _SPACE, _LINE_END = b'" \n'
_BATCH_BYTES = 1 << 17  # so that the positions of its marks stay in the CPU's cache
_CELLS = pa.list_(pa.string())

csv.field_size_limit(2**31 - 1)  # Kernel names outgrow the default, and `Limits.line_bytes` already bounds a line.


def split_line(line: str, delimiter: str) -> list[str]:
    """A cell whose quote never closes is cut, and is left out."""
    reader = csv.reader((line.replace("\r", ""), ""), delimiter=delimiter, skipinitialspace=True)
    cells = next(reader)
    return cells[:-1] if reader.line_num > 1 else cells


def split_text(text: str, delimiter: str) -> tuple[pa.ListArray, NDArray[np.int64]]:
    """The cells of each line that holds anything, as `split_line` gives them, and its place among the lines."""
    data, start, lines_before = f"{text}\n".encode(), 0, 0
    batches, places = [], []
    while start < len(data):
        end = data.find(b"\n", start + _BATCH_BYTES) + 1 or len(data)
        cells, is_filled = _split(data[start:end], delimiter)
        batches.append(cells)
        places.append(np.flatnonzero(is_filled) + lines_before)
        start, lines_before = end, lines_before + len(is_filled)
    return batches[0] if len(batches) == 1 else pa.concat_arrays(batches), np.concatenate(places)


def _split(data: bytes, delimiter: str) -> tuple[pa.ListArray, Mask]:
    """Counts quotes to tell what is inside a cell. The few lines where that can mislead go through `csv`."""
    chars, separator = np.frombuffer(data, np.uint8), ord(delimiter)
    is_mark = (chars == separator) | (chars == _QUOTE) | (chars == _LINE_END)
    at = np.flatnonzero(is_mark)
    marks = chars[at]
    is_quote, lasts = marks == _QUOTE, np.flatnonzero(marks == _LINE_END)
    firsts, line_starts = _starts(lasts), _starts(at[lasts])
    is_filled = np.logical_or.reduceat(~is_mark & (chars != _SPACE), line_starts)

    toggles = is_quote.copy()
    toggles[lasts] = is_unclosed = np.logical_xor.reduceat(is_quote, firsts)
    is_inside = np.logical_xor.accumulate(toggles)
    opens, closes, ends_cell = is_quote & is_inside, is_quote & ~is_inside, ~is_quote & ~is_inside
    before, after = chars[at - 1], chars.take(at + 1, mode="clip")  # before the first comes the last, a line end
    is_odd = (opens & ~is_mark[at - 1]) | (closes & ~is_mark.take(at + 1, mode="clip"))
    is_odd |= (after == _SPACE) & ends_cell & (marks == separator)
    is_irregular = is_unclosed | np.logical_or.reduceat(is_odd, firsts) | (chars[line_starts] == _SPACE)

    is_syntax = ends_cell | closes | (opens & (before != _QUOTE))  # of a doubled quote, the second is text
    syntax = at[is_syntax]
    is_text = np.ones(len(chars), bool)
    is_text[syntax] = False
    cell_ends = np.flatnonzero(ends_cell[is_syntax])
    values = strings_of(_offsets(syntax[cell_ends] - cell_ends), chars[is_text])
    rows = pa.ListArray.from_arrays(_offsets(np.flatnonzero(marks[ends_cell] == _LINE_END) + 1), values)

    order = np.arange(len(rows))
    if len(redone := np.flatnonzero(is_irregular & is_filled)):
        spans = zip(line_starts[redone].tolist(), at[lasts[redone]].tolist(), strict=True)
        lines = [data[start:end].decode() for start, end in spans]
        order[redone] = len(rows) + np.arange(len(redone))
        rows = pa.concat_arrays([rows, pa.array(_split_lines(lines, delimiter), _CELLS)])
    elif is_filled[: (count := int(is_filled.sum()))].all():
        return rows.slice(0, count), is_filled
    return rows.take(order[is_filled]), is_filled


def _split_lines(lines: Sequence[str], delimiter: str) -> list[list[str]]:
    rows = list(csv.reader((*lines, ""), delimiter=delimiter, skipinitialspace=True))
    return rows[:-1] if len(rows) > len(lines) else [split_line(line, delimiter) for line in lines]


def _starts(lasts: NDArray[np.intp]) -> NDArray[np.intp]:
    return np.concatenate(([0], lasts[:-1] + 1))


def _offsets(ends: NDArray[np.intp]) -> NDArray[np.int32]:
    return np.concatenate(([0], ends), dtype=np.int32)
