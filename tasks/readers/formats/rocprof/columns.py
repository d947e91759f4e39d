"""The columns of rocprof's tables, whose names and cells differ from version to version."""

import re
from dataclasses import replace
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from ...delimited import Delimited, as_mask, split_header
from ...numbers import Notation

MARKERS = ("TotalDurationNs", "Duration (Nsec)", "KernelName", "Kernel_Name", "Kernel Name")
TOTAL = ("totaldurationns", "durationnsec")
GPU = ("gpuid", "agentid")
DISPATCH = ("dispatchid", "index", "correlationid")
START, END = ("beginns", "starttimestamp"), ("endns", "endtimestamp")

_NO_KERNEL = (
    r"^(<barrier packet>|Total|TOTAL|Copy(Host|Device)To\w+"
    r"|(MEMORY_COPY|MEMORY_ALLOCATION|SCRATCH_MEMORY|KERNEL_DISPATCH)\w*"
    r"|(HIP|HSA|MARKER|RCCL)_\w*API\w*)$"
)
_PUNCTUATION = bytes(code for code in range(128) if not chr(code).isalnum())
_LONG_DIGITS = 19  # a number this long may not fit
_GROUPED = re.compile(r"\d{1,3}(?:[^\deE]\d{3}){1,6}", re.ASCII)
_DECIMAL = re.compile(r"\d{1,19}(?:[.,]\d{1,30})?(?:[eE]\+?\d\d?)?", re.ASCII)


def plain(name: str) -> str:
    """In lower case without punctuation, which is most of what differs between versions."""
    return name.lower().encode("ascii", "ignore").translate(None, _PUNCTUATION).decode()


def is_header_line(line: str) -> bool:
    """Another tool's line may hold its whole table, and is not worth splitting."""
    bare = plain(line)
    return any(name in bare for name in (*TOTAL, *GPU)) and is_header(split_header(line))


def is_header(printed: list[str]) -> bool:
    names = set(map(plain, printed))
    if {"name", "calls"} <= names:
        return not names.isdisjoint(TOTAL)
    return "kernelname" in names and not names.isdisjoint(GPU) and not names.isdisjoint((*DISPATCH, *START))


def kernel_rows(table: Delimited) -> tuple[Delimited, list[int]]:
    """The kernels' rows under plain names, and the lines that are cut or shifted. Other lines are a log's."""
    table = replace(table, names=[plain(name) for name in table.names])
    width, widths = len(table.names), table.rows.widths
    fits = (widths >= width) & ~as_mask(pc.not_equal(table.rows.column(width), ""))
    fits &= as_mask(pc.not_equal(table.column("kernelname", "name"), ""))
    is_row = (widths != 1) | (table.rows.line_numbers == table.rows.unfinished_line)
    is_row &= ~as_mask(pc.equal(pc.utf8_lower(table.rows.column(0)), "total"))
    whole = table.where(fits).without_unfinished_cell()
    kernels = whole.where(pc.invert(pc.match_substring_regex(whole.column("kernelname", "name"), _NO_KERNEL)))
    return kernels, table.rows.line_numbers[is_row & ~fits].tolist()


def kernel_names(cells: pa.Array) -> pa.Array:
    """As a dictionary, without the suffix of the kernel's descriptor, which some versions print."""
    names = cells.dictionary_encode()
    bare = pc.replace_substring_regex(names.dictionary, r"^ +|( \[clone \.kd\]|\.kd)? *$", "")
    return bare.dictionary_encode().take(names.indices)


def integers(cells: pa.Array) -> pa.Array:
    """Ids and nanoseconds, which a double cannot always hold."""
    if cells.null_count == len(cells):
        return pa.nulls(len(cells), pa.int64())
    if pc.ascii_is_decimal(cells).false_count == 0:
        is_short = pc.max(pc.binary_length(cells)).as_py() < _LONG_DIGITS
        return cells.cast(pa.int64()) if is_short else Notation().integers(cells)
    distinct = cells.dictionary_encode()
    return pa.array([_integer(cell.strip()) for cell in distinct.dictionary.to_pylist()], pa.int64()).take(
        distinct.indices
    )


def _integer(cell: str) -> int | None:
    """A mean over passes has a fraction, and is rounded. A spreadsheet's `3.59998E+15` has lost digits: of no use."""
    if _GROUPED.fullmatch(cell):
        cell = re.sub(r"\D", "", cell)
    if not _DECIMAL.fullmatch(cell):
        return None
    value = Decimal(cell.replace(",", "."))
    return round(value) if int(value.as_tuple().exponent) <= 0 and value < 2**62 else None
