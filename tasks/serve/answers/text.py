"""Lays an answer out for a terminal."""

from collections.abc import Iterator
from textwrap import wrap

from rich.cells import cell_len

from .answer import Answer, AnswerTable

_BAR_CELLS = 20


def answer_lines(answer: Answer, width: int) -> Iterator[str]:
    """All but its title. Sentences are wrapped to `width`, and tables are not."""
    yield from wrap(" ".join(answer.sentences), width, break_on_hyphens=False)
    for position, table in enumerate(answer.tables):
        if position:
            yield ""
        yield from _table_lines(table)


def _table_lines(table: AnswerTable) -> Iterator[str]:
    widths = [max(map(cell_len, column)) for column in zip(table.headings, *table.rows, strict=True)]
    bars = ["#" * round(share * _BAR_CELLS) for share in table.bars] or [""] * len(table.rows)
    for row, bar in zip([table.headings, *table.rows], ["", *bars], strict=True):
        paddings = (" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        cells = (
            cell + padding if column < table.text_columns else padding + cell
            for column, (cell, padding) in enumerate(zip(row, paddings, strict=True))
        )
        yield "  ".join([*cells, bar]).rstrip()
