"""rccl-tests' flat records, one for each measurement: JSON lines, a JSON array or CSV."""

from dataclasses import replace
from itertools import groupby
from typing import Annotated, Any

import msgspec
import pyarrow.compute as pc

from ...content import BadReport, Content, Head
from ...delimited import Delimited, find_tables, has_table, unreadable_rows
from ...numbers import NANOSECONDS_PER, notation_of
from .benchmark import Benchmark, Count, Measurement, Small, number, reduce_op, whole

_CSV_MARKERS = ("inplace",)
_CSV_TEXTS = {"name": "collective", "type": "type", "redop": "redop", "wrong": "#wrong"}
_CSV_NUMBERS = ("numCycle", "nodes", "ranks", "gpusPerRank", "gpus", "size", "inPlace", "time", "algBw", "busBw")


class _Record(msgspec.Struct, rename="camel"):
    name: str
    size: Count
    type: str
    in_place: bool | int
    time: Annotated[float, msgspec.Meta(ge=0, lt=1e12)]
    alg_bw: float | None = None
    bus_bw: float | None = None
    redop: str | None = None
    wrong: str | float | None = None
    num_cycle: Count = 0
    nodes: Small | None = None
    ranks: Small | None = None
    gpus_per_rank: Small = 1
    gpus: Small | None = None  # instead of the three above, in a build without MPI

    @property
    def test(self) -> tuple[str, int | None, int | None]:
        """Its name, rank count and node count."""
        ranks = self.ranks * self.gpus_per_rank if self.ranks else self.gpus
        return self.name, ranks, self.nodes or (1 if self.gpus else None)

    @property
    def message(self) -> tuple[object, ...]:
        return self.num_cycle, self.size, self.type, self.redop


_Numbered = list[tuple[int, _Record]]  # with their lines


def has_records(head: Head) -> bool:
    return head.opening.startswith(("{", "[")) and '"busBw"' in head.opening and '"inPlace"' in head.opening


def has_csv(head: Head) -> bool:
    return not head.opening.startswith("{") and has_table(head, _CSV_MARKERS, _is_csv_header)


def _is_csv_header(names: list[str]) -> bool:
    return {"collective", "size", "type", "inplace", "time", "busbw"} <= {name.lower() for name in names}


def read_records(content: Content) -> tuple[list[Benchmark], list[str]]:
    return _benchmarks(*_records(content))


def read_csv(content: Content) -> tuple[list[Benchmark], list[str]]:
    records: _Numbered = []
    unreadable: list[int] = []
    doubts = []
    for table in find_tables(content.blocks(), _CSV_MARKERS, _is_csv_header):
        rows, doubt = _csv_rows(table)
        doubts += [doubt] if doubt else []
        for line_number, row in rows.items():
            try:
                records.append((line_number, msgspec.convert(row, _Record, strict=False)))
            except msgspec.ValidationError:
                unreadable.append(line_number)
    benchmarks, problems = _benchmarks(records, unreadable)
    return benchmarks, problems + doubts


def _csv_rows(table: Delimited) -> tuple[dict[int, dict[str, Any]], str | None]:
    """The stated fields of each line; none for a line that is cut or shifted."""
    names = [name.lower() for name in table.names]
    # A build with MPI writes the node count, and leaves it out of the header.
    if "ranks" in names and "nodes" not in names and any(table.rows.column(len(names)).to_pylist()):
        names.insert(names.index("ranks"), "nodes")
    table = replace(table, names=names)
    table = table.where((table.rows.widths != 1) | (table.rows.line_numbers == table.rows.unfinished_line))  # no note
    is_whole = (table.rows.widths >= len(names)).tolist()
    table = table.without_unfinished_cell()
    cells = {field: table.column(field.lower()) for field in _CSV_NUMBERS}
    notation = notation_of(*cells.values(), whole=[cells["size"]])
    columns = {field: notation.floats(cells[field]).to_pylist() for field in cells}
    columns |= {field: pc.utf8_trim(table.column(name), ' "').to_pylist() for field, name in _CSV_TEXTS.items()}
    rows = {
        line_number: {field: value for field, value in zip(columns, row, strict=True) if value is not None and fits}
        for line_number, fits, *row in zip(table.rows.line_numbers.tolist(), is_whole, *columns.values(), strict=True)
    }
    return rows, notation.doubt


def _benchmarks(records: _Numbered, unreadable: list[int]) -> tuple[list[Benchmark], list[str]]:
    """A run ends where the test changes, or where its sweep starts over."""
    benchmarks: list[Benchmark] = []
    for (name, ranks, nodes), group in groupby(records, lambda numbered: numbered[1].test):
        of_test = list(group)
        # Sizes are rounded down to suit the rank count, so a sweep may measure one several times in a row.
        is_sweep = len({record.size for _, record in of_test}) > 1
        seen: set[object] = set()
        previous = None
        for line_number, record in of_test:
            key = (record.message, record.in_place)
            if not seen or (key in seen and not (is_sweep and record.message == previous)):
                benchmarks.append(Benchmark(line_number, name, rank_count=ranks, node_count=nodes, is_finished=True))
                seen.clear()
            seen.add(key)
            previous = record.message
            benchmarks[-1].measurements.append(_measurement(record))
    if records and unreadable and unreadable[-1] > records[-1][0]:
        benchmarks[-1].is_finished = False
    return benchmarks, unreadable_rows(unreadable)


def _records(content: Content) -> tuple[_Numbered, list[int]]:
    if content.head.opening.startswith("["):
        return [(1, record) for record in content.json(list[_Record])], []
    records, unreadable = [], []
    for line_number, line in enumerate(content.text.split("\n"), 1):
        if line.strip():
            try:
                records.append((line_number, content.json(_Record, line)))
            except BadReport:
                unreadable.append(line_number)
    return records, unreadable


def _measurement(record: _Record) -> Measurement:
    message = (record.size, None, record.type, reduce_op(record.redop), None)
    bandwidths = (number(record.alg_bw), number(record.bus_bw))
    time_ns = round(record.time * NANOSECONDS_PER["us"])
    return Measurement(*message, bool(record.in_place), time_ns, *bandwidths, whole(record.wrong))
