"""What a log says around its tables: which rank printed a line, and which capture a table is of."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from ...prefixes import Label, by_label, without_prefix
from ...search import Searchable
from .headers import MARKERS, text_header

# The ellipsis after a round trip through Windows' code pages. It is a lone byte in cp1252.
_MANGLED_ELLIPSES = ("â€¦", "ΓÇª", "ÔÇª")
_LOST_ELLIPSIS = re.compile("\ufffd(?![^ |\n])")

_SOURCE = re.compile(r"(?:Processing|Using) \[?(.{1,1000}?)\.(?:sqlite|nsys-rep|qdrep)\b")
_SAVED_AS = re.compile(r'(?: +|\t|Report file moved to "|Generated: +)(\S.{0,1000}?)\.(?:nsys-rep|qdrep)"?\s*')
_CAPTURE_STARTS = ("Collecting data...", "Generating '", "Generating SQLite file")
_TITLE_UNIT = re.compile(r"Kernel Statistics \((\w+)\)")


@dataclass(frozen=True)
class Origin:
    """Tables of different origin are of different captures."""

    path: str | None  # of the profile, without its extension
    section: int  # tells apart the parts of a log that name no profile


@dataclass(eq=False)
class Writer:
    """One rank, or the whole log if its lines are not labelled. Positions count its own characters."""

    rank: int | None
    length: int = 0
    open_header: str | None = None  # the first line of the table that its text so far ends in
    _starts: list[int] = field(default_factory=lambda: [-1])
    _origins: list[Origin] = field(default_factory=lambda: [Origin(None, 0)])

    def origin_at(self, position: int) -> Origin:
        """`nsys stats` names the profile before its tables, and `nsys profile --stats=true` after them."""
        return self._origins[bisect_right(self._starts, position) - 1]

    def log(self, lines: Searchable, line_numbers: Sequence[int]) -> "Log":
        """Takes its next lines."""
        for start, line in sorted(lines.lines_holding((".sqlite", ".nsys-rep", ".qdrep", *_CAPTURE_STARTS)).items()):
            self._note_origin(line, self.length + start)
        header = f"{self.open_header}\n" if self.open_header else ""
        offset, self.length = self.length - len(header), self.length + len(lines.text)
        return Log(
            self,
            Searchable(header + lines.text) if header else lines,
            offset,
            line_numbers,
            continues_table=bool(header),
        )

    def _note_origin(self, line: str, start: int) -> None:
        if source := _SOURCE.match(line.lstrip()):
            following = Origin(source[1], 0)
        elif saved := _SAVED_AS.fullmatch(line):
            if self._origins[-1].path is None and "previously exported" not in line:
                self._origins[-1] = Origin(saved[1], 0)
            following = Origin(None, start)
        elif line.lstrip().startswith(_CAPTURE_STARTS):
            following = Origin(None, start)
        else:
            return
        self._starts.append(start)
        self._origins.append(following)


@dataclass(frozen=True)
class Log:
    """One writer's lines in one block of the file, without their prefixes."""

    writer: Writer
    lines: Searchable
    offset: int  # of the text, in all that its writer wrote
    line_numbers: Sequence[int]  # in the file
    continues_table: bool  # whose header is repeated as the text's first line

    def line_in_file(self, line: int) -> int:
        return self.line_numbers[max(line - 1 - self.continues_table, 0)]

    def title_unit(self, position: int) -> str | None:
        """Until 2020 the unit was in the title above the header."""
        stated = _TITLE_UNIT.search(self.lines.text, max(position - 200, 0), position)
        return stated[1] if stated else None


def logs_in(blocks: Iterable[Searchable]) -> Iterator[Log]:
    """One for each block, unless a launcher labelled each rank's lines."""
    writers: dict[Label, Writer] = {}
    is_labelled, first = False, 1
    for block in blocks:
        is_labelled = is_labelled or any(map(_is_prefixed_header, block.lines_holding(MARKERS).values()))
        last = first + block.text.count("\n")
        if is_labelled:
            for key, (text, line_numbers) in by_label(block.text, first).items():
                yield writers.setdefault(key, Writer(key[0])).log(Searchable(text), line_numbers)
        else:
            yield writers.setdefault((None, ""), Writer(None)).log(block, range(first, last + 1))
        first = last


def _is_prefixed_header(line: str) -> bool:
    return (bare := without_prefix(line)) != line and text_header(bare) is not None


def with_plain_ellipses(text: str) -> str:
    if text.isascii():
        return text
    for mangled in _MANGLED_ELLIPSES:
        text = text.replace(mangled, "…") if mangled[0] in text else text  # one character is found far sooner
    return _LOST_ELLIPSIS.sub("…", text) if "\ufffd" in text else text
