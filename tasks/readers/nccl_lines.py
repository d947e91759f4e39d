"""Finds what NCCL and PyTorch's watchdog say in a log. Lines have any prefix, and may cut into one another."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from .content import BadReport
from .log_text import COLOUR, line_before

WATCHDOG = "Watchdog caught collective operation timeout"
_MOST_STATEMENTS = 400_000  # different ones; a rank makes some twenty

# Each figure is followed by what must come after it, so that a cut line gives none.
_STATEMENT = re.compile(
    r"NCCL INFO (?:(?:nccl\w{1,40} )?comm 0x[0-9a-f]{1,16} rank (?:"
    r"(\d{1,7}) nranks (\d{1,7}) cudaDev (\d{1,3})(?: nvmlDev \d{1,3})?(?: busId ([0-9a-f]{1,9}))?"
    r" (?:-|commId|parent|localSize)"
    r"|\d{1,7} nRanks \d{1,7} nNodes (\d{1,7}) )"
    r"|(?:Channel|Ring|CollNet) [\d/]{1,9} ?: [\w\[\] <>-]{1,70}? via (?:"
    r"(?:COLL)?NET/([A-Za-z][\w -]{0,30})/\d(?:([\w/()]{0,60})(?:[ \t]{0,9}\n| comm ))?"
    r"|(P2P|SHM|direct shared memory)))"
)
_WRITER = re.compile(r"([A-Za-z0-9][\w.-]*):(\d{1,9}):\d{1,9} \[(\d{1,3})\] $")
_TIMEOUT = re.compile(
    rf"{WATCHDOG}: WorkNCCL\((?:SeqNum=(\d{{1,18}}), )?OpType=(\w{{1,40}}),"
    r"(?:[^\n]{0,300}?Timeout\(ms\)=(\d{1,10})\))?"
)
# `[Rank 3]` counts within a group, which is the job only if it is group 0.
_GLOBAL_RANK = re.compile(r"\[rank(\d{1,7})\]:|\[PG (?:ID )?0 (?:PG GUID 0)?(?:\(default_pg\))? ?Rank (\d{1,7})\]")


class Writer(NamedTuple):
    """One GPU of one process."""

    host: str
    pid: int
    device: int


class Statement(NamedTuple):
    """What one line says: a place in a communicator, a count of hosts, or a connection."""

    rank: str | None
    rank_count: str | None
    device: str | None
    bus_id: str | None
    host_count: str | None
    network: str | None
    network_options: str | None  # null where the line is cut
    local_transport: str | None


class Lines:
    def __init__(self) -> None:
        self._counts: Counter[tuple[str, tuple[str | None, ...]]] = Counter()
        self.timeouts: dict[int | None, dict[str, object]] = {}  # each rank's first

    def scan(self, block: str) -> None:
        for found in _STATEMENT.finditer(block) if "NCCL INFO" in block else ():
            writer = " ".join(line_before(block, found.start(), 120).split(" ")[-3:])
            self._counts[writer, found.groups()] += 1
        for found in _TIMEOUT.finditer(block) if WATCHDOG in block else ():
            named = _GLOBAL_RANK.findall(line_before(block, found.start()))
            rank = int("".join(named[-1])) if named else None
            number, operation, milliseconds = found.groups()
            row = {"global_rank": rank, "operation": operation, "sequence_number": number and int(number)}
            self.timeouts.setdefault(rank, row | {"timeout_ns": milliseconds and int(milliseconds) * 10**6})
        if len(self._counts) + len(self.timeouts) > _MOST_STATEMENTS:
            raise BadReport(f"NCCL makes over {_MOST_STATEMENTS:,} different statements: save a log for each host")

    def statements(self) -> Iterator[tuple[Writer, Statement]]:
        """Each once, in the log's order."""
        writers = {text: _writer(text) for text in {text for text, _ in self._counts}}
        lines: Counter[Writer] = Counter()
        for (text, _), count in self._counts.items():
            if writer := writers[text]:
                lines[writer] += count
        hosts = _real_hosts(lines)
        for text, groups in self._counts:
            if writer := writers[text]:
                statement = Statement._make(groups)
                device = int(statement.device or writer.device)
                yield Writer(hosts[writer.host, writer.pid], writer.pid, device), statement


def _writer(text: str) -> Writer | None:
    found = _WRITER.search(re.sub(COLOUR, " ", text))
    return Writer(found[1], int(found[2]), int(found[3])) if found else None


def _real_hosts(lines: Counter[Writer]) -> dict[tuple[str, int], str]:
    """A cut puts letters before a host's name, or takes some off. The process's commonest spelling is the real one."""
    by_pid: dict[tuple[int, str], Counter[str]] = defaultdict(Counter)
    overall: Counter[str] = Counter()
    for writer, count in lines.items():
        by_pid[writer.pid, writer.host[-5:]][writer.host] += count
        overall[writer.host] += count
    hosts = {}
    for (pid, _), names in by_pid.items():
        commonest = sorted(names, key=lambda name: (-names[name], -overall[name], len(name)))[:8]
        for name in names:
            # Pods' processes share pids, so a name that is about as common as its lookalike is a host of its own.
            alike = (other for other in commonest if other.endswith(name) or name.endswith(other))
            real = next(alike, name)
            hosts[name, pid] = real if overall[real] >= 2 * overall[name] else name
    return hosts
