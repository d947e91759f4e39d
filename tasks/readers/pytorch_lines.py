"""Finds the collective timeouts that PyTorch reports in a log, and which rank wrote a line."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from .log_text import COLOUR, line_before

_WATCHDOG = "Watchdog caught collective operation timeout"
_SIGNALS = ("Received a dump signal", "Received a global ", "Received a timeout signal", "flight recorder dump signal")
TIMEOUT_MARKERS = (_WATCHDOG, *_SIGNALS)

_TIMEOUT = re.compile(
    rf"{_WATCHDOG}: WorkNCCL\((?:SeqNum=(\d{{1,18}}), )?OpType=(\w{{1,40}}),"
    r"(?:[^\n]{0,300}?Timeout\(ms\)=(\d{1,10})\))?"
)
# The rank that times out tells all others to dump their flight recorders.
_SIGNAL = re.compile(
    r"Rank \d{1,7}\] (?:Observed flight recorder dump signal|Received a (?:global )?(?:dump signal|timeout(?: signal)?)"
    r"(?: due to a collective timeout)?) from {1,2}(?:rank (\d{1,7})\b|(this local rank)|another rank)"
)
# PyTorch puts the global rank before its own log lines and tracebacks. `torchrun --tee` can put the local rank, spelled
# alike, before any line. `[Rank 3]` counts within a group, which is the job only if it is group 0.
_GLOBAL_RANK = re.compile(
    r"\[rank(\d{1,7})\]:(?=\[[EWIF][\d ]| \S)|\[PG (?:ID )?0 (?:PG GUID 0)?(?:\(default_pg\))? ?Rank (\d{1,7})\]"
)


class Timeout(NamedTuple):
    """Only the rank is known of one that another rank reports."""

    global_rank: int | None
    operation: str | None = None
    sequence_number: int | None = None
    timeout_ns: int | None = None


def global_rank_in(line_start: str) -> int | None:
    named = _GLOBAL_RANK.findall(re.sub(COLOUR, "", line_start))
    return int("".join(named[-1])) if named else None


def timeouts_in(block: str) -> Iterator[Timeout]:
    for found in _TIMEOUT.finditer(block) if _WATCHDOG in block else ():
        number, operation, milliseconds = found.groups()
        rank = global_rank_in(line_before(block, found.start()))
        yield Timeout(
            rank, operation, int(number) if number else None, int(milliseconds) * 10**6 if milliseconds else None
        )
    for found in _SIGNAL.finditer(block) if "Received a " in block or "dump signal" in block else ():
        sender, is_local = found.groups()
        if is_local:
            yield Timeout(global_rank_in(line_before(block, found.end())))
        else:
            yield Timeout(int(sender) if sender else None)
