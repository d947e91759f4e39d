"""ncu's text output: details, raw and per-kernel summary pages, with or without table headers."""

import re
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from ...search import Searchable
from .page import FINDINGS, LAUNCHES, METRICS, Page

_LAUNCH_MARKERS = (", Context ", ", Invocations ", " invocations")
_TAIL_LENGTH = 400
# What follows a kernel's name. The shape and device came in 2022, when the time went.
_LAUNCH = re.compile(
    r"(?: (?P<grid>\([\d, ]+\))x(?P<block>\([\d, ]+\)))?"
    r"(?:, (?P<time>\d{4}-[^,]{1,20}\d:\d\d:\d\d))?"
    r"(?P<facts>, (?:Context|Device|Block Size|Invocations) [\d(].*)$"
)
_LAUNCH_FACT = re.compile(r", (?:(Context|Stream|Device|CC|Invocations) (\d\S*?)|(\d\S*) invocations)(?=, |$)")
_PROCESS = re.compile(r"\[(\d+)\] (.{1,300})@(\S+)")
_FINDING = re.compile(r"(OPT|INF|WRN|ERR) {2,}(.*)")
_SPEEDUP = re.compile(r"Est(?:\.|imated) (Local )?Speedup: (\S+)%\s*")
_LOOSE_ROW = re.compile(r"(\S.{0,300}?) {2,}(\S*(?:%|second|byte|cycle|hz|inst|sector|warp)\S*|[num]?s) +(\d\S*)")
_GAP = re.compile(r" {2,}|\t+")
_DASHES = re.compile(r"-+")


def has_text_page(text: Searchable) -> bool:
    has_launch = any(_launch(line.strip()) for line in text.lines_holding(_LAUNCH_MARKERS).values())
    return has_launch and text.holds("Section: ", "Metric Name", "__", "@", "Duration")


def text_pages(text: Searchable) -> list[Page]:
    if not has_text_page(text):
        return []
    scanner = _Scanner()
    *lines, last = text.text.split("\n")
    for number, line in enumerate(lines, 1):
        scanner.scan(line.rstrip(), number)
    scanner.scan(last.rstrip(), len(lines) + 1, is_finished=False)
    return [run.page() for run in scanner.runs if run.launches]


def _launch(line: str) -> dict[str, Any] | None:
    """`gemm(float *) (64, 1, 1)x(256, 1, 1), Context 1, Stream 7, Device 0, CC 9.0`"""
    match = _LAUNCH.search(line, max(len(line) - _TAIL_LENGTH, 1))
    if not match:
        return None
    facts = {name.lower() or "invocations": value or count for name, value, count in _LAUNCH_FACT.findall(match[0])}
    if "invocations" not in facts and not {"context", "stream"} <= facts.keys():
        return None
    return {
        "kernel": line[: match.start()],
        "grid": match["grid"],
        "block": match["block"],
        "time": match["time"],
    } | facts


@dataclass
class _Run:
    launches: list[dict[str, Any]] = field(default_factory=list)
    metrics: list[list[Any]] = field(default_factory=list)
    findings: list[dict[str, Any]] = field(default_factory=list)
    unreadable_lines: list[int] = field(default_factory=list)

    def page(self) -> Page:
        # A section's charts repeat some of its metrics.
        distinct = {(row[0], *row[2:]): row for row in self.metrics}.values()
        metrics = pa.table(list(zip(*distinct, strict=True)), schema=METRICS) if distinct else METRICS.empty_table()
        return Page(
            "per-kernel summary text" if "invocations" in self.launches[0] else "text page",
            pa.Table.from_pylist(self.launches, LAUNCHES),
            metrics,
            pa.Table.from_pylist([_finished(finding) for finding in self.findings], FINDINGS),
            self.unreadable_lines,
        )


def _finished(finding: dict[str, Any]) -> dict[str, Any]:
    description = " ".join(finding["lines"])
    if speedup := _SPEEDUP.match(description):
        finding |= {"speedup_scope": "local" if speedup[1] else "global", "speedup": speedup[2]}
        description = description[speedup.end() :]
    return finding | {"description": description}


class _Scanner:
    """Follows the page's nesting: process, launch, section, then tables between dashed rules, and advice."""

    def __init__(self) -> None:
        self.runs = [_Run()]
        self._process: dict[str, str] = {}
        self._section: str | None = None
        self._sections: set[str] | None = None  # of the launch being read; None outside any
        self._columns: list[tuple[int, int]] = []  # of the open table
        self._follows_header = False
        self._advice_indent: int | None = None

    def scan(self, line: str, number: int, is_finished: bool = True) -> None:
        text = line.lstrip()
        if not text:
            return
        indent = len(line) - len(text)
        if indent == self._advice_indent:
            self.runs[-1].findings[-1]["lines"].append(text)
            return
        self._advice_indent = None
        if text.startswith("--") and not text.strip("- "):
            self._rule(line)
        elif not self._heading(text, indent, number, is_finished) and self._sections is not None:
            self._row(line, number, is_finished)

    def _rule(self, line: str) -> None:
        columns = [dashes.span() for dashes in _DASHES.finditer(line)]
        is_open = self._follows_header or not self._columns
        self._columns = columns if is_open and len(columns) in (3, 5) else []
        self._follows_header = False

    def _heading(self, text: str, indent: int, number: int, is_finished: bool) -> bool:
        run = self.runs[-1]
        if text.startswith("Metric Name"):
            self._follows_header = True
            return True
        if text.startswith("Section: "):
            self._enter_section(text.removeprefix("Section: ")[:_TAIL_LENGTH], number)
        elif text.startswith("==PROF== Connected"):
            self.runs += [_Run()] if run.launches else []
            self._sections = None
        elif text[0] == "[" and (process := _PROCESS.fullmatch(text)):
            self._process = {"pid": process[1], "process_name": process[2], "host": process[3]}
        elif (", Context " in text or "nvocations" in text) and (launch := _launch(text)):
            if is_finished:
                run.launches.append(self._process | launch)
            else:
                run.unreadable_lines.append(number)
            self._section, self._sections = None, set()
        elif self._sections is not None and (finding := _FINDING.match(text)):
            place = {"launch": len(run.launches) - 1, "section": self._section}
            run.findings.append(place | {"severity": finding[1], "lines": [finding[2]]})
            self._advice_indent = indent + finding.start(2)
        else:
            return False
        self._columns, self._follows_header = [], False
        return True

    def _enter_section(self, section: str, number: int) -> None:
        if self._sections is not None and section in self._sections:
            # A kernel's line was lost, and these metrics must not pass for the previous launch's.
            self.runs[-1].unreadable_lines.append(number)
            self._sections = None
        elif self._sections is not None:
            self._sections.add(section)
        self._section = section

    def _row(self, line: str, number: int, is_finished: bool) -> None:
        run = self.runs[-1]
        if not self._columns:
            # Output that went through grep has lost its rules.
            loose = is_finished and len(line) < _TAIL_LENGTH and _LOOSE_ROW.fullmatch(line.lstrip())
            cells = list(loose.groups()) if loose else []
        elif self._continues_row(line, number):
            return
        elif not (cells := _cells(line, self._columns, is_finished)):
            run.unreadable_lines.append(number)
        if cells:
            name, unit, *spread, value = cells
            run.metrics.append(
                [len(run.launches) - 1, number, self._section, name, unit, value, *(spread or [None] * 2)]
            )

    def _continues_row(self, line: str, number: int) -> bool:
        """Names and lists of values that outgrow their column go on in the next line."""
        start, end = self._columns[0]
        if line[:end].isspace():
            return True
        metrics = self.runs[-1].metrics
        if len(line) <= end and metrics and len(metrics[-1][3]) == end - start and " " not in line.lstrip():
            metrics[-1][3] += line.lstrip()
            return True
        return False


def _cells(line: str, columns: list[tuple[int, int]], is_finished: bool) -> list[str]:
    """Values are right-aligned, so a line that ends with the rule is whole."""
    if len(line) == columns[-1][1] and all(line[end] == " " for _, end in columns[:-1]):
        return [line[start:end].strip() for start, end in columns]
    cells = _GAP.split(line.lstrip())
    if len(cells) == len(columns) - 1 and cells[1][:1].isdigit():
        cells.insert(1, "")
    return cells if is_finished and len(cells) == len(columns) else []
