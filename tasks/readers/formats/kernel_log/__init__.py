"""The NVIDIA driver's errors, and the node's boots, in dmesg, syslog, the journal or nvidia-bug-report.log.

Of a line, only its time, host, GPU and code are kept.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, tzinfo

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from .....schemas.hardware import GPU_SAMPLES, LOGGED_GPU_ERRORS, LOGGED_RESTARTS
from ...content import BadReport, Content, Head
from ...contract import About, Capture, Process, Reader, Reading
from ...delimited import unreadable_rows
from ...placement import zone_note
from .. import nvidia_smi
from .hosts import Burst, Host
from .messages import is_template, is_unreadable_xid
from .prefixes import NO_YEAR, Prefix

_BOOT = "Linux version "
_BOOT_MARK = r"-- (?:Boot [0-9a-f]{32}|Reboot) --\n"  # The journal's. Only the line after it has a time.
_TIME_AND_HOST = re.compile(r".{0,40}?:[0-9]{2}:[0-9]{2}\S* (?:UTC )?\S+")
_MARK = re.compile(rf"NVRM:|SXid|{_BOOT}(?=[0-9])|{_BOOT_MARK}")
_OF_THE_KERNEL = re.compile(r"(?:kernel(?:\[0\])?:|[\];0-9]| -) $")  # and not a program that prints the version
_KERNEL_LINE = re.compile(
    r":[0-9]{2}\S* \S+ kernel: |^\[ *[0-9]+\.[0-9]{6}\] .*\n\[ *[0-9]+\.[0-9]{6}\] "
    r"|(?:\]|:[0-9]{2}) Linux version [0-9]",
    re.MULTILINE,
)
_LONGEST_LINE, _LONGEST_PREFIX = 1000, 100
_MOST_BURSTS = 100_000
_UNKNOWN_DATE = "its date is in no known language or order: use `--output=short-iso` or `dmesg --time-format=iso`"


def _recognises(head: Head) -> bool:
    # A crash leaves zeros in a log, so only those at the very start mark a binary file.
    if head.opening.startswith("{") or "\0" in head.opening.lstrip("\0")[:16]:
        return False
    if head.holds(*nvidia_smi.KERNEL_LOG_MARKERS):
        return True
    may_have_line = " kernel: " in head.opening or _BOOT in head.opening or "\n[" in head.opening
    return bool(may_have_line and _KERNEL_LINE.search(head.opening)) and not nvidia_smi.rendering_of(head)


class _Log:
    def __init__(self, zone: tzinfo) -> None:
        self.zone = zone
        self.hosts: dict[str | None, Host] = defaultdict(Host)
        self.last_moment: datetime | None = None
        self.unreadable_xids: list[int] = []
        self.undated_lines: list[int] = []
        self._prefix = Prefix()
        self._burst_count = 0

    def add(self, line_number: int, before: str, message: str) -> None:
        if is_template(before + message) or (message.startswith(_BOOT) and not _OF_THE_KERNEL.search(before)):
            return
        # A message's later lines may have no prefix.
        prefix = self._prefix = Prefix.of(before, self.zone, self._prefix) if before.strip() else self._prefix
        self.last_moment = max(filter(None, (self.last_moment, prefix.moment)), default=None)
        if message.startswith(_BOOT):
            self.hosts[prefix.host].boot(prefix)
        elif message or prefix.host:
            host = self.hosts[prefix.host]
            known = len(host.bursts)
            host.add(prefix, message)
            self._burst_count += len(host.bursts) - known
            if prefix.has_unknown_date and len(host.bursts) > known:
                self.undated_lines.append(line_number)
        if is_unreadable_xid(message):
            self.unreadable_xids.append(line_number)
        if self._burst_count + len(self.hosts) > _MOST_BURSTS:
            raise BadReport(f"it holds over {_MOST_BURSTS:,} incidents and hosts: split it by host or by day")


def _read(content: Content) -> Reading:
    log, rendering = _Log(content.timezone), nvidia_smi.rendering_of(content.head)
    first_line_number, last_line = 1, ""
    for block in content.blocks():
        for offset, before, message in _marked_lines(block):
            log.add(first_line_number + offset, before, message)
        first_line_number += block.count("\n")
        last_line = block.rstrip().rpartition("\n")[2] or last_line
        rendering = rendering or nvidia_smi.rendering_within(block)
    log.add(first_line_number, _tidy(last_line)[:_LONGEST_PREFIX], "")  # The last line dates the log.
    reading = _reading_of(log)
    return _with_snapshots(reading, nvidia_smi.read(content, rendering)) if rendering else reading


def _marked_lines(block: str) -> Iterator[tuple[int, str, str]]:
    """Each line of the driver or of a boot: how many lines are above it, its prefix and its message."""
    offset, counted, end = 0, 0, 0
    while mark := _MARK.search(block, end):
        offset, counted = offset + block.count("\n", counted, mark.start()), mark.start()
        line_end = block.find("\n", mark.end())
        line_end = len(block) if line_end < 0 else line_end
        if mark[0].startswith("--"):
            if following := _TIME_AND_HOST.match(_tidy(block[mark.end() : line_end])):
                yield offset, f"{following[0]} kernel: ", _BOOT
            end = mark.end()
        else:
            start, end = block.rfind("\n", 0, mark.start()) + 1, line_end
            yield offset, _tidy(block[start : mark.start()]) + " ", _tidy(block[mark.start() : end])


def _tidy(text: str) -> str:
    return " ".join(re.sub(r"\x1b\[[0-9;]*m", "", text.replace("\0", "")[:_LONGEST_LINE]).split())


def _reading_of(log: _Log) -> Reading:
    hosts = list(enumerate(log.hosts.values()))
    errors = [_row(index, burst, host, log.zone) for index, host in hosts for burst in host.bursts.values()]
    boots = [
        {
            "process": index,
            "restarted_at": moment,
            "has_year": moment.year > NO_YEAR,
            "timezone": _clock_zone(moment, log.zone),
        }
        for index, host in hosts
        for moment in sorted(host.boots)
    ]
    about = About(
        captured_at=log.last_moment if log.last_moment and log.last_moment.year != NO_YEAR else None,
        processes=[Process(node=name) for name in log.hosts],
        is_whole_job=True,
        is_of_job=False,
    )
    tables = {
        LOGGED_GPU_ERRORS.name: LOGGED_GPU_ERRORS.read.from_rows(errors),
        LOGGED_RESTARTS.name: LOGGED_RESTARTS.read.from_rows(boots),
    }
    problems = unreadable_rows(log.unreadable_xids, "an Xid with no GPU or code")
    problems += unreadable_rows(log.undated_lines, _UNKNOWN_DATE)
    notes = [zone_note(log.zone) if errors else "the kernel's lines hold no error of a GPU"]
    if None in log.hosts and log.hosts[None].bursts:
        notes.append("its errors name no host: the path or a `node` label must, as in `node=gpu-17/dmesg.txt`")
    return Reading([Capture(about, tables)], problems, notes)


def _row(process: int, burst: Burst, host: Host, zone: tzinfo) -> dict[str, object]:
    return burst.error._asdict() | {
        "process": process,
        "gpu_uuid": host.uuids.get(burst.error.pci_bus_id),
        "occurred_at": burst.first.moment,
        "last_occurred_at": burst.last.moment or burst.first.moment,
        "has_year": burst.first.moment and burst.first.moment.year != NO_YEAR,
        "timezone": _clock_zone(burst.first.moment, zone),
        "uptime_ns": burst.first.uptime_ns,
        "last_uptime_ns": burst.last.uptime_ns,
        "line_count": burst.line_count,
        "ended_by": burst.ended_by,
    }


def _clock_zone(moment: datetime | None, zone: tzinfo) -> str | None:
    """The zone of a time that is still local, for lack of a year."""
    return str(zone) if moment and moment.year <= NO_YEAR and str(zone) != "UTC" else None


def _with_snapshots(log: Reading, snapshots: Reading) -> Reading:
    """A bug report is of one node, so a host that its journal names is also that of its dmesg and its snapshot."""
    if not snapshots.captures:
        return Reading(log.captures, log.problems + snapshots.problems, log.notes)
    (lines,), (gpus,) = log.captures, snapshots.captures
    names = {process.node for process in lines.about.processes} - {None}
    about = msgspec.structs.replace(
        lines.about,
        node=names.pop() if len(names) == 1 else None,
        captured_at=gpus.about.captured_at or lines.about.captured_at,
        processes=[*lines.about.processes, *gpus.about.processes],
    )
    samples = gpus.tables[GPU_SAMPLES.name]
    processes = pc.add(samples["process"], pa.scalar(len(lines.about.processes)))
    tables = lines.tables | {GPU_SAMPLES.name: samples.drop_columns("process").append_column("process", processes)}
    return Reading([Capture(about, tables)], log.problems + snapshots.problems, log.notes + snapshots.notes)


READER = Reader("kernel_log", 2, "kernel_log", _recognises, _read)
