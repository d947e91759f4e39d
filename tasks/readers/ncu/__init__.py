"""Nsight Compute: CSV and text pages, per-kernel summaries and the GUI's exports."""

from ..content import Content, Head
from ..contract import Reader, Reading
from ..delimited import lines_holding, unreadable_rows
from .capture import read_page
from .csv_pages import csv_pages, has_csv_page
from .text_page import has_text_page, text_pages

_LOG_MARKERS = ("==PROF== ", "==ERROR== ", "==WARNING== No kernels were profiled")
_ERRORS = {
    "ERR_NVGPUCTRPERM": "the user may not read the GPU's performance counters",
    "LaunchFailed": "a kernel failed to launch under the profiler",
    "returned an error code": "the profiled program failed",
    "resource was unavailable": "another tool, such as DCGM, holds the GPU's counters",
    "not supported": "the GPU, the driver or an option is not supported",
    "Failed to find metric": "a metric that was asked for does not exist on this GPU",
    "memory": "it ran out of memory",
    "timeout": "it timed out",
}
_EXPORT = "`ncu --import FILE --csv --page raw`"


def _recognises(head: Head) -> bool:
    if "\0" in head.opening or head.opening.startswith(('{"', "{\n", "{\r")):
        return False
    text = head.text
    return has_csv_page(text) or has_text_page(text) or bool(_log_lines(text, _LOG_MARKERS))


def _log_lines(text: str, markers: tuple[str, ...]) -> list[str]:
    lines = lines_holding(text, markers).values() if "== " in text else ()
    return [line for line in lines if line.startswith(markers)]


def _read(content: Content) -> Reading:
    text = content.text
    pages = [*csv_pages(text), *text_pages(text)]
    parts = [read_page(page) for page in pages if len(page.launches)]
    captures = [capture for part in parts for capture in part.captures]
    if len(captures) > 1:
        for number, capture in enumerate(captures, 1):
            capture.about.name = f"capture {number}"
    problems = _errors(text)
    problems += unreadable_rows([line for page in pages for line in page.unreadable_lines])
    problems += [
        f"line {page.unfinished_line} has no line end, so its last value may be cut and was left out"
        for page in pages
        if page.unfinished_line
    ]
    problems += [problem for part in parts for problem in part.problems]
    if not captures:
        problems.append(_why_empty(text))
    return Reading(captures, problems, list(dict.fromkeys(note for part in parts for note in part.notes)))


def _errors(text: str) -> list[str]:
    """In our own words: ncu's lines can quote paths and the program's arguments."""
    if not (lines := _log_lines(text, ("==ERROR== ",))):
        return []
    causes = (cause for line in lines for sign, cause in _ERRORS.items() if sign in line)
    return [f"ncu reported an error: {next(causes, 'the file has it, on the line that starts with ==ERROR==')}"]


def _why_empty(text: str) -> str:
    if "==PROF== Report:" in text:
        return f"ncu wrote its results to a report file: export that with {_EXPORT}"
    if "ERR_NVGPUCTRPERM" in text:
        return "no kernel was profiled: give the user access to the GPU's performance counters"
    return (
        "it holds no kernel's results: check that the program runs, and ncu's `--kernel-name` and `--target-processes`"
    )


READER = Reader("ncu", 2, "ncu", _recognises, _read, report_names="raw|details")
