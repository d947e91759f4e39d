"""ncu's CSV: the details page (a row per metric), the raw page (a row per launch) and the GUI's exports."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from numpy.typing import NDArray

from .....schemas.ncu import NAME_LENGTH
from ...buffers import null_if_empty
from ...delimited import DELIMITERS, Delimited, as_mask, find_tables, split_header
from ...search import Searchable
from .headers import GUI_LABEL, GUI_NAMES, respelled
from .page import FINDINGS, LAUNCH_FIELDS, LAUNCHES, METRICS, WHOLE_NUMBER, Page, table_of

_HEADER_START = re.compile(r'"(ID"[,;\t]")?Process ID"[,;\t]"', re.IGNORECASE)
_ROW_JOINT = re.compile(r' (?<=" )"')
_NVTX_COLUMNS = LAUNCH_FIELDS["nvtx"]
_LAUNCH_COLUMNS = {"", "Original Demangled Name"}.union(*LAUNCH_FIELDS.values())


def has_csv_page(text: Searchable) -> bool:
    headers = (_ROW_JOINT.split(_from_header(line), 1)[0] for line in _header_lines(text))
    if any(_is_header(split_header(header)) for header in headers):
        return True
    return is_gui_export(text) and any(_is_gui_header(split_header(line)) for line in _id_lines(text))


def csv_pages(blocks: Iterable[Searchable]) -> Iterator[Page]:
    """The command line's tables, a piece at a time."""
    launch_numbers: dict[int, int] = {}
    units: list[str | None] = []
    launch_count = 0
    for table in find_tables(map(_with_rows_restored, blocks), ["Kernel Name"], _is_header):
        table = replace(table, names=respelled(table.names))
        if not table.continues:
            launch_numbers, units, launch_count = {}, [], 0
        if "Metric Name" in table.names:
            page = _long_page(table, launch_numbers)
        else:
            units = units if launch_count or any(units) else _units(table)
            page = _wide_page(table, "raw page CSV", units, launch_count)
        launch_count += len(page.launches)
        yield replace(page, continues=table.continues)


def gui_pages(text: str) -> Iterator[Page]:
    for table in find_tables([text], ["ID"], _is_gui_header):
        table = replace(table, names=respelled(table.names))
        yield _transposed_page(table) if table.names[1].isdecimal() else _wide_page(table, "GUI export", _units(table))


def _with_rows_restored(block: Searchable) -> str:
    pieces, end = [], 0
    for start, line in block.lines_holding(["Kernel Name"]).items():
        pieces += [block.text[end:start], _rows_restored(_from_header(line))]
        end = start + len(line)
    return "".join([*pieces, block.text[end:]])


def _header_lines(text: Searchable) -> list[str]:
    return list(text.lines_holding(["Kernel Name"]).values())


def _id_lines(text: Searchable) -> Iterator[str]:
    return (line for line in text.lines_holding(["ID"]).values() if line.lstrip('"')[:2].upper() == "ID")


def _is_header(names: list[str]) -> bool:
    names = respelled(names)
    if "Kernel Name" not in names or not ("ID" in names or "Invocations" in names):
        return False
    if "Metric Name" in names:
        return "Metric Value" in names or "Average" in names
    return "Process ID" in names or any("__" in name for name in names)


def is_gui_export(text: Searchable) -> bool:
    return bool(text.lines_holding(GUI_NAMES) and text.lines_holding(("gpu__", "Duration [")))


def _is_gui_header(names: list[str]) -> bool:
    if len(names) < 2 or names[0].upper() != "ID":
        return False
    return all(name.isdecimal() for name in names[1:]) or not set(GUI_NAMES).isdisjoint(respelled(names))


def _from_header(line: str) -> str:
    """Without what the program printed before the header, on its line."""
    start = _HEADER_START.search(line)
    return line[start.start() :] if start and not line[: start.start()].endswith(tuple(DELIMITERS)) else line


def _rows_restored(line: str) -> str:
    """A shell's `echo $output` joins the rows to the header. ncu quotes every cell, so other spaces were newlines."""
    if '" "' not in line or not _HEADER_START.match(line):
        return line
    chars = np.frombuffer(bytearray(line.encode()), np.uint8)
    spaces = np.flatnonzero(chars == ord(" "))
    chars[spaces[np.flatnonzero(chars == ord('"')).searchsorted(spaces) % 2 == 0]] = ord("\n")
    return chars.tobytes().decode()


def _launch_rows(table: Delimited, width: int) -> tuple[Delimited, list[int]]:
    """The rows of at least this width that begin as a launch's do, and the lines that seem to be damaged ones."""
    is_numbered = as_mask(
        pc.match_substring_regex(table.column("ID", "Process ID", "Invocations"), f"^({WHOLE_NUMBER})$")
    )
    is_named = as_mask(pc.not_equal(table.column(*LAUNCH_FIELDS["kernel"]), ""))
    is_wide = table.rows.widths >= width
    is_launch = is_numbered & is_named & is_wide
    is_damaged = ~is_launch & (is_numbered | (is_wide & is_named) | (table.rows.widths == 0))
    damaged: list[int] = table.rows.line_numbers[is_damaged].tolist()
    return table.where(is_launch), damaged


def _is_launch_column(name: str) -> bool:
    return name in _LAUNCH_COLUMNS or name.startswith(_NVTX_COLUMNS)


def _launch_fields(columns: dict[str, pa.Array], count: int) -> dict[str, pa.Array]:
    absent = pa.nulls(count, pa.string())
    fields = {
        field: next((columns[name] for name in spellings if name in columns), absent)
        for field, spellings in LAUNCH_FIELDS.items()
    }
    ranges = [null_if_empty(cells) for name, cells in columns.items() if name.startswith(_NVTX_COLUMNS)]
    return fields | {"nvtx": pc.coalesce(*ranges) if ranges else absent}


def _long_page(table: Delimited, launch_numbers: dict[int, int]) -> Page:
    """`launch_numbers` has the launches of the earlier pieces, by a hash of what identifies them, and gains these."""
    value = "Metric Value" if "Metric Value" in table.names else "Average"
    table, unreadable = _launch_rows(table, table.names.index(value) + 1)
    unfinished_line = table.rows.line_ending_in(table.names.index(value))
    table = table.without_unfinished_cell()
    fields = _launch_fields(
        {name: table.column(name) for name in filter(_is_launch_column, table.names)}, len(table.rows)
    )
    identity = ("id", "pid", "host", "kernel") if "ID" in table.names else fields
    keys = pc.binary_join_element_wise(*(fields[name] for name in identity), "\n", null_handling="replace")
    distinct, known = keys.dictionary_encode(), len(launch_numbers)
    hashes = map(xxhash.xxh3_64_intdigest, distinct.dictionary.cast(pa.binary()).to_pylist())
    numbers = np.array([launch_numbers.setdefault(key, len(launch_numbers)) for key in hashes], np.int64)
    launch = pa.array(numbers).take(distinct.indices)
    first_rows = np.unique(distinct.indices.to_numpy(), return_index=True)[1][numbers >= known]
    metrics = table_of(
        METRICS,
        launch=launch,
        line=table.rows.line_numbers,
        section=null_if_empty(table.column("Section Name")),
        metric=table.column("Metric Name").dictionary_encode(),
        unit=table.column("Metric Unit").dictionary_encode(),
        value=table.column(value),
        minimum=table.column("Minimum"),
        maximum=table.column("Maximum"),
    )
    return Page(
        "per-kernel summary CSV" if value == "Average" else "details page CSV",
        pa.table(fields, schema=LAUNCHES).take(first_rows),
        metrics.filter(pc.not_equal(table.column("Metric Name"), "")),
        _findings(table, launch),
        unreadable,
        unfinished_line,
    )


def _findings(table: Delimited, launch: pa.Array) -> pa.Table:
    is_rule = as_mask(pc.not_equal(table.column("Rule Description"), ""))
    rules = table.where(is_rule)
    return table_of(
        FINDINGS,
        launch=launch.filter(is_rule),
        section=rules.column("Section Name"),
        rule=rules.column("Rule Name"),
        severity=rules.column("Rule Type"),
        description=rules.column("Rule Description"),
        speedup_scope=null_if_empty(rules.column("Estimated Speedup Type")),
        speedup=rules.column("Estimated Speedup"),
    )


def _units(table: Delimited) -> list[str | None]:
    """From the row below the header, which names no kernel, or else from the header."""
    if len(table.rows) and table.column(*LAUNCH_FIELDS["kernel"])[0].as_py() == "":
        return list(table.rows.where(np.arange(len(table.rows)) == 0).grid(len(table.names)).to_pylist())
    return _names_and_units(table.names)[1]


def _wide_page(table: Delimited, layout: str, units: list[str | None], first_launch: int = 0) -> Page:
    width, names = len(table.names), _names_and_units(table.names)[0]
    launches, unreadable = _launch_rows(table, width)
    rows = launches.without_unfinished_cell().rows
    lines = np.broadcast_to(rows.line_numbers[:, None], (len(rows), width))
    page = _grid_page(layout, names, units, rows.grid(width), lines, first_launch)
    return replace(page, unreadable_lines=unreadable, unfinished_line=launches.rows.line_ending_in(width - 1))


def _transposed_page(table: Delimited) -> Page:
    width = len(table.names)
    is_whole = table.rows.widths >= width
    rows = table.rows.where(is_whole)
    unfinished_line = rows.line_ending_in(width - 1)
    rows = rows.without_unfinished_cell()
    names, units = _names_and_units(respelled(["ID", *rows.column(0).to_pylist()]))
    cells = pa.concat_arrays([pa.array(table.names), rows.grid(width)])
    by_launch = np.arange(len(cells)).reshape(-1, width).T[1:]
    lines = np.broadcast_to(np.append(table.line_number, rows.line_numbers), by_launch.shape)
    page = _grid_page("transposed GUI export", names, units, cells.take(by_launch.ravel()), lines)
    return replace(page, unreadable_lines=table.rows.line_numbers[~is_whole].tolist(), unfinished_line=unfinished_line)


def _names_and_units(labels: list[str]) -> tuple[list[str], list[str | None]]:
    labels = [label[:NAME_LENGTH] for label in labels]
    matches = [GUI_LABEL.fullmatch(label) if " [" in label else None for label in labels]
    names = [match[1] if match else label for match, label in zip(matches, labels, strict=True)]
    return names, [match[2] if match else None for match in matches]


def _grid_page(
    layout: str,
    names: list[str],
    units: list[str | None],
    cells: pa.Array,
    lines: NDArray[np.int64],
    first_launch: int = 0,
) -> Page:
    """From one cell per launch and name, launch after launch."""
    count, width = lines.shape
    positions = {name: position for position, name in reversed(list(enumerate(names)))}
    launch_positions = {name: at for name, at in positions.items() if _is_launch_column(name)}
    metric_positions = np.array(sorted(at for name, at in positions.items() if name not in launch_positions), np.int32)
    starts = np.arange(count) * width
    by_field = cells.take(np.add.outer(list(launch_positions.values()), starts).ravel().astype(np.int64))
    launch_columns = {name: by_field.slice(at * count, count) for at, name in enumerate(launch_positions)}
    is_filled = np.asarray(null_if_empty(cells).is_valid()).reshape(count, width)[:, metric_positions]
    launch, metric = np.nonzero(is_filled)
    position = metric_positions[metric]
    metrics = table_of(
        METRICS,
        launch=first_launch + launch,
        line=lines[launch, position],
        metric=pa.DictionaryArray.from_arrays(position, pa.array(names, pa.string()), safe=False),
        unit=pa.array(units, pa.string()).dictionary_encode().take(position),
        value=cells.take(starts[launch] + position),
    )
    launches = pa.table(_launch_fields(launch_columns, count), schema=LAUNCHES)
    if launches["kernel"].null_count:  # A transposed export was cut above the kernels' names.
        return Page(layout, LAUNCHES.empty_table(), METRICS.empty_table())
    return Page(layout, launches, metrics)
