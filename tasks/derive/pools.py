"""Holds many captures' small tables as few large ones. A table costs about 10 kB however few its rows are."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from ..readers.contract import About, Capture

_BLOCK_ROWS = 10_000
_BLOCK_TABLES = 128


@dataclass(eq=False)
class _Block:
    pieces: list[pa.Table] = field(default_factory=list)  # only one, once it is closed
    length: int = 0

    def close(self) -> None:
        if len(self.pieces) > 1:
            self.pieces = [pa.concat_tables(self.pieces).combine_chunks()]


class Rows(NamedTuple):
    block: _Block
    start: int
    length: int


class Pooled(NamedTuple):
    about: About
    tables: dict[str, Rows]


class Pool:
    """The rows can be read once it is closed."""

    def __init__(self) -> None:
        self._open: dict[str, _Block] = {}

    def add(self, capture: Capture) -> Pooled:
        return Pooled(capture.about, {name: self._add(name, rows) for name, rows in capture.tables.items()})

    def close(self) -> None:
        for block in self._open.values():
            block.close()

    def _add(self, name: str, rows: pa.Table) -> Rows:
        block = self._open.setdefault(name, _Block())
        if len(block.pieces) == _BLOCK_TABLES or block.length + len(rows) > _BLOCK_ROWS:
            block.close()
            block = self._open[name] = _Block()
        block.pieces.append(rows)
        block.length += len(rows)
        return Rows(block, block.length - len(rows), len(rows))


def joined(some: Iterable[Rows]) -> pa.Table:
    """With one dictionary a column, as Parquet needs to keep to it."""
    spans: list[Rows] = []
    for rows in some:
        if spans and (last := spans[-1]).block is rows.block and last.start + last.length == rows.start:
            spans[-1] = last._replace(length=last.length + rows.length)
        else:
            spans.append(rows)
    return pa.concat_tables(block.pieces[0].slice(start, length) for block, start, length in spans).unify_dictionaries()
