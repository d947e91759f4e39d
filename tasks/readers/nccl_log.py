"""`NCCL_DEBUG=INFO` output and PyTorch's watchdog: where each rank ran, what it talked over, and who timed out."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TypeVar

from ...schemas.job_evidence import RANK_LINKS, WATCHDOG_TIMEOUTS
from ..display import counted
from .content import Content, Head
from .contract import About, Capture, Process, Reader, Reading
from .log_text import SchedulerIds, log_blocks, text_of
from .nccl_lines import WATCHDOG, Lines, Statement, Writer
from .placement import host_name

Value = TypeVar("Value")

_NOTHING = "NCCL's lines in it place no rank and report no timeout: run the job with NCCL_DEBUG=INFO"


def _recognises(head: Head) -> bool:
    log = text_of(head)
    return log.holds("] NCCL INFO ", " NCCL WARN ", WATCHDOG) and log.holds("NCCL")


def _read(content: Content) -> Reading:
    lines, ids = Lines(), SchedulerIds()
    for block in log_blocks(content):
        lines.scan(block)
        ids.scan(block)
    said: dict[Writer, list[Statement]] = defaultdict(list)
    for writer, statement in lines.statements():
        said[writer].append(statement)
    world_size, claims = _claims(said)
    processes = [_process(rank, own) for rank, own in claims.items()]
    links = [_link([each for writer in own for each in said[writer]]) for own in claims.values()]
    timeouts = [row for rank, row in lines.timeouts.items() if rank is not None] or [*lines.timeouts.values()]
    if not processes and not timeouts:
        return Reading([], [_NOTHING])
    moved = sum(len({(writer.host, bus) for writer, bus in own.items()}) > 1 for own in claims.values())
    about = About(world_size=None if moved else world_size, processes=processes, scheduler_id=ids.sole)
    tables = {
        RANK_LINKS.name: RANK_LINKS.read.from_rows(link | {"process": at} for at, link in enumerate(links)),
        WATCHDOG_TIMEOUTS.name: WATCHDOG_TIMEOUTS.read.from_rows(timeouts),
    }
    unplaced = f"{counted(moved, 'rank')} not placed: several GPUs have the same number, as after a restart"
    return Reading([Capture(about, tables)], notes=[unplaced] * bool(moved))


def _claims(said: dict[Writer, list[Statement]]) -> tuple[int | None, dict[int, dict[Writer, str | None]]]:
    """The job is the largest communicator. For each of its ranks, who claims to be it, and on which bus."""
    size = max((int(each.rank_count or 0) for own in said.values() for each in own), default=0)
    claims: dict[int, dict[Writer, str | None]] = defaultdict(dict)
    for writer, own in said.items():
        first = next((each for each in own if each.rank and int(each.rank) < int(each.rank_count or 0) == size), None)
        if first and first.rank:
            claims[int(first.rank)][writer] = first.bus_id
    return size or None, dict(sorted(claims.items()))


def _process(rank: int, claims: dict[Writer, str | None]) -> Process:
    host = _agreed(writer.host for writer in claims)
    if host is None:
        return Process(rank)
    pid, device = _agreed(writer.pid for writer in claims), _agreed(writer.device for writer in claims)
    bus_id = _agreed(claims.values())
    return Process(rank, host_name(host), pid, device, pci_bus_id=bus_id and _pci_address(int(bus_id, 16)))


def _pci_address(bus_id: int) -> str:
    return f"{bus_id >> 20:04x}:{bus_id >> 12 & 0xFF:02x}:{bus_id >> 4 & 0xFF:02x}.{bus_id & 0xF:x}"


def _link(statements: Sequence[Statement]) -> dict[str, object]:
    """The slowest way that it talks is the one that matters."""
    networks = {each.network for each in statements if each.network}
    local = {"P2P" if each.local_transport == "P2P" else "SHM" for each in statements if each.local_transport}
    options = [each.network_options for each in statements if each.network_options is not None]
    return {
        "transport": "Socket" if "Socket" in networks else max(networks or local, default=None),
        "has_gpudirect": all("/GDRDMA" in own for own in options) if options else None,
        "host_count": max((int(each.host_count) for each in statements if each.host_count), default=None),
    }


def _agreed(values: Iterable[Value]) -> Value | None:
    first, *others = set(values)
    return None if others else first


READER = Reader("nccl_log", 1, "log", _recognises, _read, is_log=True)
