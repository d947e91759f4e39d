"""rocprof v1, v2 and v3 CSV: kernel statistics, kernel traces and counter files."""

from ...content import Content, Head
from ...contract import Reader, Reading
from ...delimited import find_tables
from ...metric_room import MetricRoom
from .columns import MARKERS, is_header, is_header_line, plain
from .dispatches import Dispatches
from .statistics import Statistics


def _recognises(head: Head) -> bool:
    is_text = not head.opening.startswith("{") and "\0" not in head.opening
    return is_text and any(map(is_header_line, head.lines_holding(MARKERS).values()))


def _read(content: Content) -> Reading:
    room = MetricRoom(content)
    tables: list[Statistics | Dispatches] = []
    for piece in find_tables(map(content.searchable, content.blocks()), MARKERS, is_header):
        if not piece.continues:
            tables.append(Statistics() if "calls" in map(plain, piece.names) else Dispatches(piece.names, room))
        tables[-1].add(piece)
    parts = [table.reading() for table in tables]
    captures = [capture for part in parts for capture in part.captures]
    problems = [problem for part in parts for problem in part.problems] + room.problems
    if len(captures) > 1:
        for number, capture in enumerate(captures, 1):
            capture.about.name = f"capture {number}"
    if not captures:
        problems.append(
            "it lists no kernel (API calls and copies are none): use the `kernel_stats` or `kernel_trace` file "
            "of `rocprofv3 --kernel-trace --stats`"
        )
    return Reading(captures, problems, list(dict.fromkeys(note for part in parts for note in part.notes)))


READER = Reader(
    "rocprof", 3, "rocprof", _recognises, _read, report_names="kernel_stats|kernel_trace|counter_collection|stats"
)
