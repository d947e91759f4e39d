"""`sacct -P` or `-p`: any fields, in any order, with any delimiter. sacct quotes nothing."""

import csv
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import compress, groupby, islice
from operator import attrgetter
from typing import NamedTuple, TypeVar

from ...content import Content
from ...delimited import unreadable_rows
from . import values
from .values import BATCH_ROWS, Columns

Value = TypeVar("Value")

_ID_HEADING = re.compile(r'(?<![a-z0-9])"?jobid(?:raw)?"?(?![a-z0-9])')
_DELIMITER = re.compile(r'[a-z]"?([^a-z0-9"]{1,8})"?[a-z]')
_TELLING = {"state", "start", "end", "elapsed", "elapsedraw", "alloctres", "nodelist"}
_FREE_TEXT = ("submitline", "constraints", "comment", "admincomment", "systemcomment", "extra", "workdir", "jobname")
_ID = re.compile(r"[0-9]{1,12}(?:_[0-9]{1,12}|_\[[0-9,:%.-]{1,1000}\]?|\+[0-9]{1,6})?(?P<step>\.[\w.+-]{1,40})?")
_EXIT_CODE = re.compile(r"([0-9]{1,3}):([0-9]{1,3})")
_NAMES = {
    "job_name": "jobname",
    "user_name": "user",
    "account": "account",
    "cluster": "cluster",
    "partition_name": "partition",
}
_MOST_LINES = 100  # of one record
# The fields that are read. Some have values which are plainly whole; any value of the others could have gone on.
_TIME = r".*[0-9]:[0-9]{2}:[0-9]{2}|[0-9]{10}|unknown|none"
_WHOLE_VALUES = {
    **dict.fromkeys(("jobid", "jobidraw", "nodelist", "alloctres", "allocnodes", "nnodes", "elapsedraw")),
    **dict.fromkeys(_NAMES.values()),
    **dict.fromkeys(("start", "end", "elapsed"), _TIME),
    "exitcode": r"[0-9]+:(?:0|[0-9]{2})",
    "state": r"[a-z]+(?:ed|ing)(?: .*)?|timeout|deadline|[a-z]+_fail|out_of_memory",
}


class _NodeLists:
    """Expands each once, since that is the dearest part of a record."""

    def __init__(self) -> None:
        self._hosts: dict[str, str] = {}
        self._host_bytes = 0

    def hosts(self, text: str) -> str:
        if text not in self._hosts:
            self._hosts[text] = values.hosts(text)
            self._host_bytes += len(self._hosts[text])
            values.refuse_many_hosts(self._host_bytes)
        return self._hosts[text]


@dataclass(frozen=True, eq=False)
class Header:
    names: list[str]
    delimiter: str
    is_quoted: bool  # by a spreadsheet, which saved it again
    node_lists: _NodeLists = field(default_factory=_NodeLists)
    is_cut: bool = False  # the last field of the record under it, which is then not read

    @classmethod
    def of(cls, line: str) -> "Header | None":
        line = line.lower().strip("\ufeff ") if len(line) < 10_000 else ""
        if not _ID_HEADING.search(line) or not (found := _DELIMITER.search(line)) or not found[1].strip(" "):
            return None
        delimiter = found[1].strip(" ")
        names = [name.strip(' "') for name in line.split(delimiter)]
        if {"jobid", "jobidraw"}.isdisjoint(names) or len(_TELLING.intersection(names)) < 1 + (delimiter != "|"):
            return None
        return cls(names, delimiter, delimiter in (",", ";", "\t") or ('"' in line and len(delimiter) == 1))

    def cells(self, record: str) -> list[str]:
        if self.is_quoted and '"' in record:
            return next(csv.reader([record.replace("\n", " ")], delimiter=self.delimiter, skipinitialspace=True))
        return record.split(self.delimiter)

    def columns(self, records: Sequence[str]) -> Columns:
        """Without the steps. It raises `ValueError` if any record is malformed, or has spare cells and is not alone."""
        rows = list(map(self.cells, records))
        if len(rows) == 1 and len(rows[0]) > len(self.names):
            return self._despite_spare_cells(rows[0])
        return self._columns(rows)

    def _columns(self, rows: Sequence[list[str]]) -> Columns:
        cells = dict(zip(self.names, zip(*rows, strict=True), strict=True))
        if self.is_cut:
            del cells[self.names[-1]]
        return _allocations(cells, self.node_lists)

    def _despite_spare_cells(self, cells: list[str]) -> Columns:
        """They come from a delimiter in free text, so each such field is tried in turn. A value in doubt is null."""
        spare, readings = len(cells) - len(self.names), []
        for at in (self.names.index(name) for name in _FREE_TEXT if name in self.names):
            text = self.delimiter.join(cells[at : at + spare + 1])
            with suppress(ValueError):
                readings.append(self._columns([[*cells[:at], text, *cells[at + spare + 1 :]]]))
        if len({tuple(reading["scheduler_id"]) for reading in readings}) != 1:
            raise ValueError("its cells cannot be told apart")
        return {
            name: value if all(reading[name] == value for reading in readings) else [None]
            for name, value in readings[0].items()
        }

    def goes_on(self, record: str, line: str) -> bool:
        """A field may hold a line end, so a short line may belong to the record above."""
        if line.count(self.delimiter) >= len(self.names) - 1 or record.count("\n") >= _MOST_LINES:
            return False
        takes_anything = self.names[-1] in (*_FREE_TEXT, "")
        return not self._is_whole(record) or (not takes_anything and self._is_whole(f"{record}\n{line}"))

    def may_have_lost_value(self, record: str) -> bool:
        """Of a record with no line end. sacct always writes one, but an editor may have dropped it."""
        if self.names[-1] not in _WHOLE_VALUES or (self.is_quoted and record.endswith('"')):
            return False
        whole, last_cell = _WHOLE_VALUES[self.names[-1]], record.rpartition(self.delimiter)[2]
        if whole and re.fullmatch(whole, last_cell.strip().lower()):
            return False
        return self._is_whole(record) and bool(self.columns([record])["scheduler_id"])

    def _is_whole(self, record: str) -> bool:
        try:
            self.columns([record])
        except ValueError:
            return False
        return True


def has_header(opening: str) -> bool:
    return "jobid" in opening.lower() and any(map(Header.of, opening.splitlines()))


class _Record(NamedTuple):
    line_number: int  # of its first line
    header: Header  # the last one above it
    text: str


def allocations(content: Content, problems: list[str]) -> Iterator[Columns]:
    """Many records are read at once, so that a value that recurs is parsed once. Halving finds the odd ones."""
    unreadable = []

    def pieces(records: Sequence[_Record]) -> Iterator[Columns]:
        with suppress(ValueError):
            return iter([records[0].header.columns([record.text for record in records])])
        if not (middle := len(records) // 2):
            unreadable.append(records[0].line_number)
            return iter([])
        return (piece for half in (records[:middle], records[middle:]) for piece in pieces(half))

    for _, under_header in groupby(_records(content, problems), attrgetter("header")):
        while batch := list(islice(under_header, BATCH_ROWS)):
            yield from pieces(batch)
    problems += unreadable_rows(unreadable)


def _records(content: Content, problems: list[str]) -> Iterator[_Record]:
    header, record, first, has_line_end = None, "", 0, True
    for number, written in enumerate(content.lines(), 1):
        if not (line := written.removesuffix("\n")).strip(' ,;\t|"`'):
            continue
        has_line_end = written.endswith("\n")
        new_header = Header.of(line) if "jobid" in line.lower() else None
        if header and record:
            if not new_header and header.goes_on(record, line):
                record += "\n" + line
                continue
            yield _Record(first, header, record)
        header, first, record = new_header or header, number, "" if new_header else line
    if header and record:
        if not has_line_end and header.may_have_lost_value(record):
            problems.append(f"line {number} has no line end, so its last value may be cut and was left out")
            header = replace(header, is_cut=True)
        yield _Record(first, header, record)


def _allocations(cells: Mapping[str, Sequence[str]], node_lists: _NodeLists) -> Columns:
    """From the cells under each heading."""
    ids = (map(_is_job, cells[name]) for name in ("jobid", "jobidraw") if name in cells)
    are_jobs = list(map(all, zip(*ids, strict=True)))
    nulls = [None] * sum(are_jobs)

    def texts(*headings: str) -> list[str]:
        """Each job's, under the first of these headings where it has any."""
        columns = [list(map(str.strip, compress(cells[name], are_jobs))) for name in headings if name in cells]
        if len(columns) > 1:
            return [text or other for text, other in zip(*columns, strict=True)]
        return columns[0] if columns else [""] * len(nulls)

    scheduler_ids = texts("jobid", "jobidraw")
    resources, endings = _each(_resources, texts("alloctres")), _each(_ending, texts("exitcode"))
    node_counts = (given.nodes or other for given, other in zip(resources, texts("allocnodes", "nnodes"), strict=True))
    return {
        "scheduler_id": scheduler_ids,
        "raw_id": texts("jobidraw") if "jobidraw" in cells else [n if n.isdigit() else None for n in scheduler_ids],
        **{name: _each(values.name, texts(heading)) for name, heading in _NAMES.items()},
        "state": _each(values.state, texts("state")),
        "hosts": _each(node_lists.hosts, texts("nodelist")) if "nodelist" in cells else nulls,
        "node_count": _each(values.count, list(node_counts)),
        "gpu_count": [given.gpu_count for given in resources] if "alloctres" in cells else nulls,
        "started_at": _each(values.moment, texts("start")),
        "ended_at": _each(values.moment, texts("end")),
        "elapsed_ns": _each(values.duration_ns, texts("elapsedraw", "elapsed")),
        "exit_code": [code for code, _ in endings],
        "exit_signal": [signal for _, signal in endings],
    }


def _is_job(text: str) -> bool:
    """Or else a step."""
    if not (found := _ID.fullmatch(text.strip())):
        raise ValueError("not a job's id")
    return not found["step"]


def _each(parse: Callable[[str], Value], texts: Sequence[str]) -> list[Value]:
    parsed = {text: parse(text) for text in set(texts)}
    return list(map(parsed.__getitem__, texts))


class _Resources(NamedTuple):
    nodes: str
    gpu_count: int | None


def _resources(text: str) -> _Resources:
    amounts = dict(pair.partition("=")[::2] for pair in text.split(",") if pair)
    if "" in amounts.values():
        raise ValueError("not a list of resources")
    return _Resources(amounts.get("node", ""), values.gpu_count(amounts.items()))


def _ending(text: str) -> tuple[int | None, int | None]:
    """The exit code and the signal."""
    found = _EXIT_CODE.fullmatch(text)
    return (int(found[1]), int(found[2])) if found else (None, None)
