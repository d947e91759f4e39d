"""Nsight Compute: CSV and text pages, per-kernel summaries and the GUI's exports."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from ...content import Content, Head
from ...contract import Reader, Reading
from ...delimited import unreadable_rows
from ...metric_room import MetricRoom
from ...prefixes import by_label, without_prefix
from ...search import Searchable
from .capture import Run
from .csv_pages import csv_pages, gui_pages, has_csv_page, is_gui_export
from .page import Page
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
    return has_csv_page(head) or has_text_page(head) or bool(_log_lines(head, _LOG_MARKERS)) or _is_labelled(head)


def _is_labelled(head: Head) -> bool:
    """Whether a launcher put a label before ncu's lines, as it does where each rank runs under its own ncu."""
    lines = head.lines_holding(["==PROF== "]).values()
    return any(not line.startswith("==") and without_prefix(line).lstrip().startswith("==PROF== ") for line in lines)


def _log_lines(text: Searchable, markers: tuple[str, ...]) -> list[str]:
    return [line for line in text.lines_holding(markers).values() if line.startswith(markers)]


def _pages(content: Content, log: list[str]) -> Iterator[Page]:
    """Also gathers ncu's own log lines. Only the command line's CSV, which grows largest, is read in pieces."""
    layouts = {"gui": is_gui_export(content.head), "text": has_text_page(content.head)}

    def watched() -> Iterator[Searchable]:
        for block in map(content.searchable, content.blocks()):
            log.extend(_log_lines(block, ("==ERROR== ", "==PROF== Report:")))
            layouts["text"] = layouts["text"] or has_text_page(block)
            yield block

    yield from csv_pages(watched())
    if layouts["gui"]:
        yield from gui_pages(content.text)
    if layouts["text"]:
        yield from text_pages(content.searchable(content.text))


def _read(content: Content) -> Reading:
    room, log = MetricRoom(content), list[str]()
    writers: list[tuple[Content, Sequence[int] | None]] = [(content, None)]
    if _is_labelled(content.head):
        writers = [
            (Content.of(text.encode(), content.limits), lines) for text, lines in by_label(content.text).values()
        ]
    runs: list[Run] = []
    unreadable, unfinished = list[int](), list[int]()
    for written, line_numbers in writers:
        for page in _pages(written, log):
            runs += [] if page.continues else [Run(room, content.timezone)]
            page = _in_file(page, line_numbers) if line_numbers else page
            runs[-1].add(page)
            unreadable += page.unreadable_lines
            unfinished += filter(None, [page.unfinished_line])
    parts = [run.reading() for run in runs]
    captures = [capture for part in parts for capture in part.captures]
    if len(captures) > 1:
        for number, capture in enumerate(captures, 1):
            capture.about.name = f"capture {number}"
    problems = _errors(log) + unreadable_rows(unreadable)
    problems += [f"line {line} has no line end, so its last value may be cut and was left out" for line in unfinished]
    problems += [problem for part in parts for problem in part.problems] + room.problems
    if not captures:
        problems.append(_why_empty("\n".join(log)))
    return Reading(captures, problems, list(dict.fromkeys(note for part in parts for note in part.notes)))


def _in_file(page: Page, line_numbers: Sequence[int]) -> Page:
    """With the file's line numbers in place of one writer's."""
    numbers = np.array([0, *line_numbers])
    lines = pa.array(numbers.take(page.metrics["line"].to_numpy(), mode="clip"))
    return replace(
        page,
        metrics=page.metrics.drop_columns("line").append_column("line", lines),
        unreadable_lines=numbers.take(np.array(page.unreadable_lines, int), mode="clip").tolist(),
        unfinished_line=page.unfinished_line and line_numbers[-1],
    )


def _errors(log: list[str]) -> list[str]:
    """In our own words: ncu's lines can quote paths and the program's arguments."""
    if not (lines := [line for line in log if line.startswith("==ERROR== ")]):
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


READER = Reader("ncu", 4, "ncu", _recognises, _read, report_names="raw|details")
