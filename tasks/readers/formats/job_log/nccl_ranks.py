"""Where each rank ran and what it talked over, from what NCCL says in a log."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import pyarrow as pa

from .....schemas.job_evidence import RANK_LINKS
from ....display import counted
from ...contract import Process
from ...placement import host_name
from .nccl_lines import Gpu, NcclLines, Statement

Value = TypeVar("Value")
Statements = Mapping[Gpu, Sequence[Statement]]
Claimants = dict[Gpu, str | None]  # those that say they are one rank, each with its bus id

_NO_WORLD = "no communicator is known to span the job, so its processes have no rank"


class NcclRanks(NamedTuple):
    world_size: int | None
    processes: list[Process]
    links: pa.Table
    notes: list[str]


def ranks_in(log: NcclLines) -> NcclRanks:
    statements: dict[Gpu, list[Statement]] = defaultdict(list)
    for gpu, statement in log.statements():
        statements[gpu].append(statement)
    world_size, ranks = _ranks(statements)
    processes = [_process(rank, claimants) for rank, claimants in ranks]
    links = [_link(claimants, statements, log) | {"process": index} for index, (_, claimants) in enumerate(ranks)]
    notes = [_NO_WORLD] if ranks and not world_size else []
    if moved := sum(len({(gpu.host, bus) for gpu, bus in claimants.items()}) > 1 for _, claimants in ranks):
        notes.append(f"{counted(moved, 'rank')} not placed: several GPUs have the same number, as after a restart")
    return NcclRanks(None if moved else world_size, processes, RANK_LINKS.read.from_rows(links), notes)


def _ranks(statements: Statements) -> tuple[int | None, list[tuple[int | None, Claimants]]]:
    """The job's size, and who claims each of its ranks. If no communicator spans it, each GPU has no rank."""
    size = max((int(line.rank_count or 0) for lines in statements.values() for line in lines), default=0)
    claims: dict[int, Claimants] = defaultdict(dict)
    for gpu, lines in statements.items():
        for line in lines:
            if line.rank and int(line.rank) < int(line.rank_count or 0) == size:
                claims[int(line.rank)][gpu] = line.bus_id
                break
    if claims and not _has_crossing_groups(statements, size) and not _has_siblings(statements, claims.values()):
        return size, sorted(claims.items())
    return None, [
        (None, {gpu: next((line.bus_id for line in lines if line.bus_id), None)})
        for gpu, lines in sorted(statements.items())
    ]


def _has_crossing_groups(statements: Statements, size: int) -> bool:
    """Whether every GPU is also in a communicator that leads out of its largest, as in a grid of parallel groups.

    A group that only some are in, such as one that sends weights to an inference server, does not widen the job.
    """
    crossings = []
    for lines in statements.values():
        spreads = [
            (int(line.spread_rank_count), int(line.host_count), int(line.local_rank_count))
            for line in lines
            if line.spread_rank_count and line.host_count and line.local_rank_count
        ]
        if largest := next((spread for spread in spreads if spread[0] == size), None):
            _, host_count, local_count = largest
            crossings.append(
                any((hosts > host_count and local == 1) or local > local_count for _, hosts, local in spreads)
            )
    return bool(crossings) and all(crossings)


def _has_siblings(statements: Statements, claims: Iterable[Claimants]) -> bool:
    """Whether two claimants of one rank are peers in another communicator. After a restart they would not be."""
    for claimants in claims:
        places = {(line.communicator, line.rank) for gpu in claimants for line in statements[gpu]}
        communicators = [communicator for communicator, _ in places if communicator]
        if len(claimants) > 1 and len(set(communicators)) < len(communicators):
            return True
    return False


def _process(rank: int | None, claimants: Claimants) -> Process:
    host = _agreed(gpu.host for gpu in claimants)
    if host is None:
        return Process(rank)
    pid, device = _agreed(gpu.pid for gpu in claimants), _agreed(gpu.device for gpu in claimants)
    bus_id = _agreed(claimants.values())
    return Process(rank, host_name(host), pid, device, pci_bus_id=bus_id and _pci_address(int(bus_id, 16)))


def _pci_address(bus_id: int) -> str:
    return f"{bus_id >> 20:04x}:{bus_id >> 12 & 0xFF:02x}:{bus_id >> 4 & 0xFF:02x}.{bus_id & 0xF:x}"


def _link(claimants: Claimants, statements: Statements, log: NcclLines) -> dict[str, object]:
    """The slowest way that it talks is the one that matters."""
    lines = [line for gpu in claimants for line in statements[gpu]]
    networks = {line.network for line in lines if line.network}
    local = {"P2P" if line.local_transport == "P2P" else "SHM" for line in lines if line.local_transport}
    options = [line.network_options for line in lines if line.network_options is not None]
    uses_libfabric = any("Libfabric" in network or "OFI" in network for network in networks)
    has_tcp_provider = uses_libfabric and any(gpu.host in log.tcp_hosts for gpu in claimants)
    deciding_settings = {"FI_PROVIDER"} if uses_libfabric else {"NCCL_NET", "NCCL_IB_DISABLE"}
    return {
        "transport": "Socket" if "Socket" in networks else max(networks or local, default=None),
        "has_gpudirect": all("/GDRDMA" in option for option in options) if options else None,
        "host_count": max((int(line.host_count) for line in lines if line.host_count), default=None),
        "has_tcp_provider": has_tcp_provider,
        "is_socket_chosen": not deciding_settings.isdisjoint(log.socket_settings),
    }


def _agreed(values: Iterable[Value]) -> Value | None:
    first, *others = set(values)
    return None if others else first
