"""Reads a file's kernel tables block by block, so that only their figures are held and never the whole text."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from ...content import Content
from ...search import Searchable
from .figures import ELLIPSIS, Figures, recover_cut_starts
from .headers import Header
from .kernel_tables import KernelTable, Piece, Remarks, Share, read_piece
from .layouts import Printed, holds_json_table, json_tables, text_tables
from .logs import Log, Writer, logs_in, with_plain_ellipses


@dataclass
class _Table:
    header: Header
    writer: Writer
    position: int
    line_in_file: int
    pieces: list[Piece] = field(default_factory=list)
    share: Share = field(default_factory=Share)

    def add(self, printed: Printed, log: Log, remarks: Remarks) -> None:
        piece = read_piece(printed, log, remarks, self.share, self.pieces[-1] if self.pieces else None)
        self.pieces.append(_compacted(piece) if self.pieces else piece)

    def finished(self, remarks: Remarks) -> KernelTable:
        if not self.share.is_whole:
            shown = f"shows only {self.share.shown:.0%} of its time"
            remarks.notes.append(f"the table at line {self.line_in_file} {shown}: rows were left out")
        text, figures = _joined(self.pieces)
        if self.header.is_trace:
            recover_cut_starts(figures["start"])
        return KernelTable(self.header, self.writer.origin_at(self.position), self.writer.rank, text, figures)


def kernel_tables(content: Content, remarks: Remarks) -> list[KernelTable]:
    """Writer by writer, each one's in the order printed."""
    tables: dict[Writer, list[_Table]] = defaultdict(list)
    for log in logs_in(_blocks(content)):
        own = tables[log.writer]
        found = [*text_tables(log), *(json_tables(log.lines.text, content) if holds_json_table(log.lines) else ())]
        log.writer.open_header = None
        for printed in sorted(found, key=lambda printed: printed.position):
            if not (log.continues_table and printed.position == 0):
                place = (log.offset + printed.position, log.line_in_file(printed.line_number))
                own.append(_Table(printed.header, log.writer, *place))
            own[-1].add(printed, log, remarks)
            log.writer.open_header = printed.open_header
    return [table.finished(remarks) for own in tables.values() for table in own]


def _blocks(content: Content) -> Iterator[Searchable]:
    """JSON spans lines, and a cut cell is completed from its whole column. From either on, the text is one block."""
    texts, previous = map(with_plain_ellipses, content.blocks()), None
    for text in texts:
        block = content.searchable(text)
        if ELLIPSIS in text or holds_json_table(block):
            yield content.searchable("".join([previous.text if previous else "", text, *texts]))
            return
        if previous:
            yield previous
        previous = block
    if previous:
        yield previous


def _compacted(piece: Piece) -> Piece:
    text = {name: cells.dictionary_encode() for name, cells in piece.text.items()}
    figures = {name: Figures(*map(_compact, column.arrays)) for name, column in piece.figures.items()}
    return replace(piece, text=text, figures=figures)


def _compact(values: np.ndarray) -> np.ndarray:
    """Most columns hold one value throughout, which need be stored once."""
    if len(values) and (np.isnan(values).all() or (values == values[0]).all()):
        return np.broadcast_to(values[:1].copy(), len(values))
    # In Arrow's pool, so that the tables built later can use this memory again.
    copy = np.frombuffer(pa.allocate_buffer(values.nbytes), values.dtype)
    copy[:] = values
    return copy


def _joined(pieces: list[Piece]) -> tuple[dict[str, pa.Array], dict[str, Figures]]:
    """Empties the pieces as it goes."""
    if len(pieces) == 1:
        return pieces[0].text, pieces[0].figures
    pieces[0] = _compacted(pieces[0])
    text = {
        name: pa.chunked_array([piece.text.pop(name) for piece in pieces]).combine_chunks()
        for name in list(pieces[0].text)
    }
    figures = {}
    for name in list(pieces[0].figures):
        figures[name] = Figures(*map(_join, zip(*(piece.figures.pop(name).arrays for piece in pieces), strict=True)))
    return text, figures


def _join(parts: tuple[np.ndarray, ...]) -> np.ndarray:
    filled = [part for part in parts if len(part)]
    if filled and all(part.strides == (0,) for part in filled) and len({part[:1].tobytes() for part in filled}) == 1:
        return np.broadcast_to(filled[0][:1], sum(map(len, filled)))
    return np.concatenate(parts)
