"""The NVIDIA driver's errors in dmesg, syslog or the journal. Of a line, only its time, host, GPU and code are kept."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from ...schemas.hardware import LOGGED_GPU_ERRORS
from .content import BadReport, Content, Head
from .contract import About, Capture, Process, Reader, Reading
from .delimited import unreadable_rows
from .placement import host_name, moment_at, moment_in, pci_address

BURST_GAP = timedelta(minutes=10)  # an error that comes again within this is the same incident
NO_YEAR = 2000  # a leap year, so that every day is in it

_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_ADDRESS = r"(?:PCI:)?(?P<address>[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}(?:\.[0-7])?)"
_MARK = re.compile(r"NVRM:|SXid")
_ERROR = re.compile(rf"(?:NVRM: Xid|(?P<switch>SXid)) \({_ADDRESS}\): (?P<code>[0-9]{{1,6}})[,:]")
_NAMES_GPU = re.compile(rf"NVRM: (?:The NVIDIA )?GPU (?:at )?{_ADDRESS}(?:: (?P<uuid>GPU-[0-9a-f-]{{36}}))?")
_FATAL = re.compile(r"(?<![\w=-])Fatal\b")
_OFF_THE_BUS = 79
_WORDY_TIME = re.compile(
    rf"({'|'.join(_MONTHS)}) ?([0-9]{{1,2}}) ([0-9]{{2}}):([0-9]{{2}})(?::([0-9]{{2}}))?(?:\.[0-9]+)?( 20[0-9]{{2}}\b)?"
)
_EPOCH = re.compile(r"([12][0-9]{9})\.[0-9]+ ")
_UPTIME = re.compile(r"\[ ?([0-9]{1,9})\.([0-9]{6})\]|^[0-9]+,[0-9]+,([0-9]{1,15}),[^;]*;")  # or as in /dev/kmsg
_HOST = re.compile(
    r"\S (?!UTC )([A-Za-z0-9][\w.-]*) kernel(?::|\[0\]:| -) "
    r"|^(?!kern(?:el)?\b)([a-z][\w.-]*): (?=\[|20)"  # as pdsh and clush put it before dmesg's lines
)
_KERNEL_LINE = re.compile(
    r":[0-9]{2}\S* \S+ kernel: |^\[ *[0-9]+\.[0-9]{6}\] .*\n\[ *[0-9]+\.[0-9]{6}\] |\] Linux version [0-9]",
    re.MULTILINE,
)
_LONGEST_LINE = 1000
_MOST_BURSTS = 100_000


class _Line(NamedTuple):
    host: str | None
    moment: datetime | None
    uptime_ns: int | None

    @classmethod
    def of(cls, prefix: str) -> "_Line":
        host, uptime = _HOST.search(prefix), _UPTIME.search(prefix)
        microseconds = int("".join(uptime.groups(""))) if uptime else None
        return cls(
            host_name(host[1] or host[2]) if host else None, _moment(prefix), microseconds and microseconds * 1000
        )

    def follows(self, earlier: "_Line") -> bool:
        if self.uptime_ns is not None and earlier.uptime_ns is not None and self.uptime_ns < earlier.uptime_ns:
            return False  # The node was restarted, or a second dump was appended.
        if self.moment and earlier.moment:
            return timedelta(0) <= self.moment - earlier.moment <= BURST_GAP
        return (self.uptime_ns or 0) - (earlier.uptime_ns or 0) <= BURST_GAP.total_seconds() * 1e9


class _Error(NamedTuple):
    pci_bus_id: str | None
    xid: int | None
    sxid: int | None
    is_fatal: bool


@dataclass
class _Burst:
    error: _Error
    first: _Line
    last: _Line
    line_count: int = 0


@dataclass
class _Host:
    bursts: list[_Burst] = field(default_factory=list)
    latest: dict[_Error, _Burst] = field(default_factory=dict)
    uuids: dict[str | None, str] = field(default_factory=dict)
    named_last: str | None = None  # one message about a lost GPU names it two lines earlier

    def add(self, line: _Line, message: str) -> bool:
        """Returns whether a burst began."""
        if named := _NAMES_GPU.match(message):
            self.named_last = pci_address(named["address"])
            if named["uuid"] and named["uuid"][4:].strip("0-"):
                self.uuids[self.named_last] = named["uuid"]
        if not (error := self._error_in(message, is_named=bool(named))):
            return False
        burst = self.latest.get(error)
        if burst is None or not line.follows(burst.last):
            self.bursts.append(burst := _Burst(error, line, line))
        self.latest[error], burst.last = burst, line
        burst.line_count += 1
        return burst.line_count == 1

    def _error_in(self, message: str, is_named: bool) -> _Error | None:
        if found := _ERROR.match(message):
            address, code, is_fatal = pci_address(found["address"]), int(found["code"]), bool(_FATAL.search(message))
            if found["switch"]:  # Its other lines are details, or errors that the link recovered from.
                return _Error(address, None, code, True) if is_fatal else None
            return _Error(address, code, None, is_fatal)
        is_lost = "fallen off the bus" in message if is_named else message.startswith("NVRM: fallen off the bus")
        return _Error(self.named_last, _OFF_THE_BUS, None, False) if is_lost else None


def _recognises(head: Head) -> bool:
    # A crash leaves zeros in a log, so only those at the very start mark a binary file.
    if head.opening.startswith("{") or "\0" in head.opening.lstrip("\0")[:16]:
        return False
    may_have_line = " kernel: " in head.opening or "] Linux version " in head.opening or "\n[" in head.opening
    return head.holds("NVRM: ", "SXid (PCI:") or bool(may_have_line and _KERNEL_LINE.search(head.opening))


def _read(content: Content) -> Reading:
    hosts: dict[str | None, _Host] = defaultdict(_Host)
    unreadable, burst_count, last_moment = list[int](), 0, None
    line = _Line(None, None, None)
    for number, prefix, message in _lines(content):
        line = _Line.of(prefix) if prefix.strip() else line  # A message's later lines may have no prefix.
        last_moment = max(filter(None, (last_moment, line.moment)), default=None)
        if message or line.host:
            burst_count += hosts[line.host].add(line, message)
        if message.startswith("NVRM: Xid") and not _ERROR.match(message):
            unreadable.append(number)
        if burst_count + len(hosts) > _MOST_BURSTS:
            raise BadReport(f"it holds over {_MOST_BURSTS:,} incidents and hosts: split it by host or by day")
    rows = [_row(index, burst, host) for index, host in enumerate(hosts.values()) for burst in host.bursts]
    about = About(
        captured_at=last_moment if last_moment and last_moment.year != NO_YEAR else None,
        processes=[Process(node=name) for name in hosts],
        is_whole_job=True,
        is_of_job=False,
    )
    notes = ["times that state no zone were taken as UTC" if rows else "it holds no error of a GPU"]
    tables = {LOGGED_GPU_ERRORS.name: LOGGED_GPU_ERRORS.read.from_rows(rows)}
    return Reading([Capture(about, tables)], unreadable_rows(unreadable, "an Xid with no GPU or code"), notes)


def _lines(content: Content) -> Iterator[tuple[int, str, str]]:
    """The number, the prefix and the message of each of the driver's lines; then the last line, which dates the log."""
    number, last_line = 1, ""
    for block in content.blocks():
        end = 0
        while mark := _MARK.search(block, end):
            number += block.count("\n", end, mark.start())
            start, end = block.rfind("\n", 0, mark.start()) + 1, block.find("\n", mark.end())
            end = len(block) if end < 0 else end
            yield number, _tidy(block[start : mark.start()]) + " ", _tidy(block[mark.start() : end])
        number += block.count("\n", end)
        last_line = block.rstrip().rpartition("\n")[2] or last_line
    yield number, _tidy(last_line)[:100], ""


def _tidy(text: str) -> str:
    return " ".join(re.sub(r"\x1b\[[0-9;]*m", "", text.replace("\0", "")[:_LONGEST_LINE]).split())


def _moment(prefix: str) -> datetime | None:
    if wordy := _WORDY_TIME.search(prefix):
        month, day, hour, minute, second, year = wordy.groups()
        with suppress(ValueError):
            clock = int(hour), int(minute), int(second or 0)
            return datetime(int(year or NO_YEAR), _MONTHS.index(month) + 1, int(day), *clock, tzinfo=UTC)
    if epoch := _EPOCH.match(prefix):
        return moment_at(int(epoch[1]) * 10**9)
    return moment_in(prefix.replace(",", "."))


def _row(process: int, burst: _Burst, host: _Host) -> dict[str, object]:
    return burst.error._asdict() | {
        "process": process,
        "gpu_uuid": host.uuids.get(burst.error.pci_bus_id),
        "occurred_at": burst.first.moment,
        "last_occurred_at": burst.last.moment or burst.first.moment,
        "has_year": burst.first.moment and burst.first.moment.year != NO_YEAR,
        "uptime_ns": burst.first.uptime_ns,
        "last_uptime_ns": burst.last.uptime_ns,
        "line_count": burst.line_count,
    }


READER = Reader("kernel_log", 1, "kernel_log", _recognises, _read)
