"""What NCCL, PyTorch and CUDA print in a job's log: where each rank ran, what it talked over, and what went wrong."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from ....schemas.job_evidence import GPU_ERROR_LINES, RANK_LINKS, WATCHDOG_TIMEOUTS
from ...display import counted
from ..content import BadReport, Content, Head, count_lines
from ..contract import About, Capture, Process, Reader, Reading
from ..gpu_error_lines import GPU_ERROR_MARKERS, GpuError, gpu_errors_in
from ..log_text import SchedulerIds, log_blocks, text_of
from ..nccl_lines import NcclLines, Statement, Writer
from ..placement import host_name
from ..pytorch_lines import TIMEOUT_MARKERS, Timeout, timeouts_in

Value = TypeVar("Value")
Statements = Mapping[Writer, Sequence[Statement]]
Claimants = dict[Writer, str | None]  # those that say they are one rank, each with its bus id

_MOST_FAILURES = 400_000  # different ones; a rank has one or two
_NOTHING = "NCCL's lines in it place no rank and report no timeout: run the job with NCCL_DEBUG=INFO"
_NO_WORLD = "no communicator is known to span the job, so its processes have no rank"


def _recognises(head: Head) -> bool:
    log = text_of(head)
    if log.holds("] NCCL INFO ", " NCCL WARN ", *TIMEOUT_MARKERS) and log.holds("NCCL"):
        return True
    return log.holds(*GPU_ERROR_MARKERS) and any(gpu_errors_in(log.text))


class _Failures:
    """Each rank's first timeout, and the first line of each GPU error."""

    def __init__(self) -> None:
        self._timeouts: dict[int | None, Timeout] = {}
        self._line_count = 0
        self.gpu_errors: dict[GpuError, int] = {}

    def scan(self, block: str) -> None:
        for timeout in timeouts_in(block):
            earlier = self._timeouts.get(timeout.global_rank)
            if not (earlier and earlier.operation):
                self._timeouts[timeout.global_rank] = timeout
        for error, lines_before in gpu_errors_in(block):
            self.gpu_errors.setdefault(error, self._line_count + lines_before + 1)
        self._line_count += count_lines(block)
        if len(self._timeouts) + len(self.gpu_errors) > _MOST_FAILURES:
            raise BadReport(f"over {_MOST_FAILURES:,} processes report a failure: save a log for each host")

    @property
    def timeouts(self) -> list[Timeout]:
        """A timeout is printed several times, and not always with its rank."""
        return [timeout for rank, timeout in self._timeouts.items() if rank is not None] or [*self._timeouts.values()]


def _read(content: Content) -> Reading:
    lines, failures, ids = NcclLines(), _Failures(), SchedulerIds()
    for block in log_blocks(content):
        for scanner in (lines, failures, ids):
            scanner.scan(block)
    statements: dict[Writer, list[Statement]] = defaultdict(list)
    for writer, statement in lines.statements():
        statements[writer].append(statement)
    if not statements and not failures.timeouts and not failures.gpu_errors:
        return Reading([], [_NOTHING])
    world_size, ranks = _ranks(statements)
    processes = [_process(rank, claimants) for rank, claimants in ranks]
    links = [_link(claimants, statements, lines) | {"process": at} for at, (_, claimants) in enumerate(ranks)]
    tables = {
        RANK_LINKS.name: RANK_LINKS.read.from_rows(links),
        WATCHDOG_TIMEOUTS.name: WATCHDOG_TIMEOUTS.read.from_rows(timeout._asdict() for timeout in failures.timeouts),
        GPU_ERROR_LINES.name: GPU_ERROR_LINES.read.from_rows(_error_rows(failures.gpu_errors, processes)),
    }
    notes = [_NO_WORLD] if ranks and not world_size else []
    if moved := sum(len({(writer.host, bus) for writer, bus in claimants.items()}) > 1 for _, claimants in ranks):
        notes.append(f"{counted(moved, 'rank')} not placed: several GPUs have the same number, as after a restart")
    about = About(world_size=None if moved else world_size, processes=processes, scheduler_id=ids.sole)
    return Reading([Capture(about, tables)], notes=notes)


def _ranks(statements: Statements) -> tuple[int | None, list[tuple[int | None, Claimants]]]:
    """The job's size, and who claims each of its ranks. If no communicator spans it, each writer has no rank."""
    size = max((int(line.rank_count or 0) for lines in statements.values() for line in lines), default=0)
    claims: dict[int, Claimants] = defaultdict(dict)
    for writer, lines in statements.items():
        for line in lines:
            if line.rank and int(line.rank) < int(line.rank_count or 0) == size:
                claims[int(line.rank)][writer] = line.bus_id
                break
    if claims and not _has_crossing_groups(statements, size) and not _has_siblings(statements, claims.values()):
        return size, sorted(claims.items())
    return None, [
        (None, {writer: next((line.bus_id for line in lines if line.bus_id), None)})
        for writer, lines in sorted(statements.items())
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
        places = {(line.communicator, line.rank) for writer in claimants for line in statements[writer]}
        communicators = [communicator for communicator, _ in places if communicator]
        if len(claimants) > 1 and len(set(communicators)) < len(communicators):
            return True
    return False


def _process(rank: int | None, claimants: Claimants) -> Process:
    host = _agreed(writer.host for writer in claimants)
    if host is None:
        return Process(rank)
    pid, device = _agreed(writer.pid for writer in claimants), _agreed(writer.device for writer in claimants)
    bus_id = _agreed(claimants.values())
    return Process(rank, host_name(host), pid, device, pci_bus_id=bus_id and _pci_address(int(bus_id, 16)))


def _pci_address(bus_id: int) -> str:
    return f"{bus_id >> 20:04x}:{bus_id >> 12 & 0xFF:02x}:{bus_id >> 4 & 0xFF:02x}.{bus_id & 0xF:x}"


def _link(claimants: Claimants, statements: Statements, log: NcclLines) -> dict[str, object]:
    """The slowest way that it talks is the one that matters."""
    lines = [line for writer in claimants for line in statements[writer]]
    networks = {line.network for line in lines if line.network}
    local = {"P2P" if line.local_transport == "P2P" else "SHM" for line in lines if line.local_transport}
    options = [line.network_options for line in lines if line.network_options is not None]
    uses_libfabric = any("Libfabric" in network or "OFI" in network for network in networks)
    has_tcp_provider = uses_libfabric and any(writer.host in log.tcp_hosts for writer in claimants)
    deciding_settings = {"FI_PROVIDER"} if uses_libfabric else {"NCCL_NET", "NCCL_IB_DISABLE"}
    return {
        "transport": "Socket" if "Socket" in networks else max(networks or local, default=None),
        "has_gpudirect": all("/GDRDMA" in option for option in options) if options else None,
        "host_count": max((int(line.host_count) for line in lines if line.host_count), default=None),
        "has_tcp_provider": has_tcp_provider,
        "is_socket_chosen": not deciding_settings.isdisjoint(log.socket_settings),
    }


def _error_rows(errors: Mapping[GpuError, int], processes: Sequence[Process]) -> Iterator[dict[str, object]]:
    """A line of NCCL's names its process. Where that is a placed rank, the rank's place is used for it."""
    by_gpu = defaultdict(list)
    for process in processes:
        by_gpu[process.pid, process.device].append(process)
    for error, line_number in errors.items():
        rank, host = error.global_rank, host_name(error.host)
        if host and error.pid:
            # A cut line can put letters before the host's name.
            writers = [known for known in by_gpu[error.pid, error.device] if known.node and host.endswith(known.node)]
            if writer := max(writers, key=lambda known: len(known.node or ""), default=None):
                rank, host = writer.rank, writer.node if writer.rank is None else None
        yield {"hosts": host, "global_rank": rank, "meaning": error.meaning, "line_number": line_number}


def _agreed(values: Iterable[Value]) -> Value | None:
    first, *others = set(values)
    return None if others else first


READER = Reader("nccl_log", 2, "log", _recognises, _read, is_log=True)
