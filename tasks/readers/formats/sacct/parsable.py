"""`sacct -P` or `-p`: any fields, in any order, with any delimiter. sacct quotes nothing."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from ...content import Content
from ...delimited import unreadable_rows
from . import values
from .values import Row

_ID_HEADING = re.compile(r'(?<![a-z0-9])"?jobid(?:raw)?"?(?![a-z0-9])')
_DELIMITER = re.compile(r'[a-z]"?([^a-z0-9"]{1,8})"?[a-z]')
_TELLING = {"state", "start", "end", "elapsed", "elapsedraw", "alloctres", "nodelist"}
_FREE_TEXT = ("submitline", "constraints", "comment", "admincomment", "systemcomment", "extra", "workdir", "jobname")
_ID = re.compile(r"[0-9]{1,12}(?:_[0-9]{1,12}|_\[[0-9,:%.-]{1,1000}\]?|\+[0-9]{1,6})?(?P<step>\.[\w.+-]{1,40})?")
_EXIT_CODE = re.compile(r"([0-9]{1,3}):([0-9]{1,3})")
_MOST_LINES = 100  # of one record


@dataclass(frozen=True)
class Header:
    names: list[str]
    delimiter: str
    is_quoted: bool  # by a spreadsheet, which saved it again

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

    def row(self, cells: list[str]) -> Row | None:
        """None for a step. Spare cells come from a delimiter in free text, so each such field is tried in turn."""
        spare = len(cells) - len(self.names)
        if spare == 0:
            return _row(dict(zip(self.names, map(str.strip, cells), strict=True)))
        readings = []
        for at in (self.names.index(name) for name in _FREE_TEXT if name in self.names and spare > 0):
            text = self.delimiter.join(cells[at : at + spare + 1])
            with suppress(ValueError):
                readings.append(self.row([*cells[:at], text, *cells[at + spare + 1 :]]))
        rows = list(filter(None, readings))
        if len({row and row["scheduler_id"] for row in readings}) != 1:
            raise ValueError("its cells cannot be told apart")
        return (
            {key: value if all(row[key] == value for row in rows) else None for key, value in rows[0].items()}
            if rows
            else None
        )

    def goes_on(self, record: str, line: str) -> bool:
        """A field may hold a line end, so a short line may belong to the record above."""
        if line.count(self.delimiter) >= len(self.names) - 1 or record.count("\n") >= _MOST_LINES:
            return False
        takes_anything = self.names[-1] in (*_FREE_TEXT, "")
        return not self._is_whole(record) or (not takes_anything and self._is_whole(f"{record}\n{line}"))

    def _is_whole(self, record: str) -> bool:
        try:
            self.row(self.cells(record))
        except ValueError:
            return False
        return True


def has_header(opening: str) -> bool:
    return "jobid" in opening.lower() and any(map(Header.of, opening.splitlines()))


def allocations(content: Content, problems: list[str]) -> Iterator[Row]:
    unreadable = []
    for number, header, record in _records(content):
        try:
            if row := header.row(header.cells(record)):
                yield row
        except ValueError:
            unreadable.append(number)
    problems += unreadable_rows(unreadable)


def _records(content: Content) -> Iterator[tuple[int, Header, str]]:
    """Each with the number of its first line, and the last header above it."""
    header, record, first = None, "", 0
    lines = (line for block in content.blocks() for line in block.removesuffix("\n").split("\n"))
    for number, line in enumerate(lines, 1):
        if not line.strip(' ,;\t|"`'):
            continue
        new_header = Header.of(line) if "jobid" in line.lower() else None
        if header and record:
            if not new_header and header.goes_on(record, line):
                record += "\n" + line
                continue
            yield first, header, record
        header, first, record = new_header or header, number, "" if new_header else line
    if header and record:
        yield first, header, record


def _row(cells: dict[str, str]) -> Row | None:
    ids = [_ID.fullmatch(cells[name]) for name in ("jobid", "jobidraw") if name in cells]
    if not all(ids):
        raise ValueError("not a job's id")
    if any(found and found["step"] for found in ids):
        return None
    scheduler_id = cells.get("jobid") or cells["jobidraw"]
    resources = dict(pair.partition("=")[::2] for pair in cells.get("alloctres", "").split(",") if pair)
    if "" in resources.values():
        raise ValueError("not a list of resources")
    ending = _EXIT_CODE.fullmatch(cells.get("exitcode", ""))
    return {
        "scheduler_id": scheduler_id,
        "raw_id": cells.get("jobidraw") or (scheduler_id if scheduler_id.isdigit() else None),
        "job_name": values.name(cells.get("jobname")),
        "user_name": values.name(cells.get("user")),
        "account": values.name(cells.get("account")),
        "cluster": values.name(cells.get("cluster")),
        "partition_name": values.name(cells.get("partition")),
        "state": values.state(cells.get("state", "")),
        "hosts": values.hosts(cells["nodelist"]) if "nodelist" in cells else None,
        "node_count": values.count(resources.get("node") or cells.get("allocnodes") or cells.get("nnodes", "")),
        "gpu_count": values.gpu_count(resources.items()) if "alloctres" in cells else None,
        "started_at": values.moment(cells.get("start", "")),
        "ended_at": values.moment(cells.get("end", "")),
        "elapsed_ns": values.duration_ns(cells.get("elapsedraw") or cells.get("elapsed", "")),
        "exit_code": int(ending[1]) if ending else None,
        "exit_signal": int(ending[2]) if ending else None,
    }
