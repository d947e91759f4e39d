"""Reads the kernel tables that `nsys stats` and `nsys profile --stats=true` print."""

import re

import numpy as np

from ....display import counted
from ...content import BadReport, Content, Head
from ...contract import Reader, Reading
from ...delimited import unreadable_rows
from ...prefixes import without_prefix
from ...search import Searchable
from .captures import capture_of, jobs_of
from .headers import LONGEST_HEADER, MARKERS, text_header
from .kernel_tables import Diagnostics, KernelTable, kernel_tables

_BANNERS = (".sqlite] with [", "' stats report", "ERROR: Specified input file (", "does not contain CUDA kernel data")
_JSON_TITLE = re.compile(r'"(?:Total Time ?\(\w+\)|KAvg \(\w+\)|GrdX|Kernel Dur \(\w+\))": ?[\d"n]', re.I)
_JSON_LOOKAHEAD = 1 << 17
_MOST_MESSAGES = 20


def _recognises(head: Head) -> bool:
    if "\0" in head.opening:
        return False
    # Traces are JSON too, and large. In JSON of ours the first table comes early.
    is_json = head.opening.lstrip("[ \r\n\t").startswith("{")
    text = Searchable(head.text[:_JSON_LOOKAHEAD]) if is_json and len(head.text) > _JSON_LOOKAHEAD else head
    lines = text.lines_holding(("Total Time", *MARKERS)).values()
    return any(map(_is_header, lines)) or text.holds(*_BANNERS)


def _is_header(line: str) -> bool:
    """Of any table, with kernels or without."""
    if _JSON_TITLE.search(line):
        return True
    line = without_prefix(line[: LONGEST_HEADER + 1])
    if line.lstrip(' \t|"').lower().startswith(("time (%)", "time(%)")) and "total time" in line.lower():
        return True
    return text_header(line) is not None


def _read(content: Content) -> Reading:
    diagnostics = Diagnostics()
    tables = [table for table in kernel_tables(content, diagnostics) if len(table)]
    jobs = jobs_of(tables)
    captures = [capture_of(job, diagnostics.problems) for job in jobs]
    problems = [*unreadable_rows(diagnostics.unreadable), *diagnostics.problems]
    if lines := diagnostics.inconsistent:
        problems.append(
            f"the figures of {counted(len(lines), 'row')} contradict each other, the first at line {lines[0]}"
        )
    if not captures:
        if diagnostics.unreadable:
            raise BadReport(problems[0])
        problems.append(_why_empty(content.head.text))
    notes = [*_notes(tables, sum(len(job.profiles) for job in jobs)), *diagnostics.notes]
    return Reading(captures, _first_distinct(problems), _first_distinct(notes))


def _first_distinct(messages: list[str]) -> list[str]:
    return list(dict.fromkeys(messages))[:_MOST_MESSAGES]


def _notes(tables: list[KernelTable], profile_count: int) -> list[str]:
    notes = [f"{counted(len(tables), 'kernel table')} of {counted(profile_count, 'capture')}"] if tables else []
    if len(tables) > profile_count:
        notes.append("tables of the same capture are counted once")
    if any(table.header.report == "nvtx_kern_sum" for table in tables):
        notes.append("nested NVTX ranges repeat launches, so totals taken from nvtx_kern_sum are estimates")
    if cut := sum(int(np.count_nonzero(column.is_cut)) for table in tables for column in table.figures.values()):
        notes.append(f"{counted(cut, 'number')} cut short by nsys had to be completed; `--format csv` cuts none")
    return notes


def _why_empty(text: str) -> str:
    if "does not contain CUDA kernel data" in text or "does not contain CUDA trace data" in text:
        return "nsys captured no CUDA kernels: profile the process that uses the GPU, with `--trace=cuda,nvtx`"
    if "ERROR: Specified input file (" in text:
        return "nsys stats did not find its input file: check that the profile was written, and run it again"
    return (
        "nsys output with no kernel table (rows with a name, instances and total time): "
        "run `nsys stats --report nvtx_kern_sum,cuda_gpu_kern_sum FILE.nsys-rep`"
    )


_REPORT_NAMES = (
    r"(?:(?:cuda_)?(?:gpu_?)?kern(?:_?gb)?_?sum|nvtx_?kern_?sum|(?:cuda_)?gpu_?(?:sum|trace)"
    r"|(?:cuda_)?kern_?exec_?(?:sum|trace))(?:_(?:nvtx-name|base|mangled))*|stats"
)

READER = Reader("nsys_stats", 3, "nsys", _recognises, _read, report_names=_REPORT_NAMES, guesses_host=True)
