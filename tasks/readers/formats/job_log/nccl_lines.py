"""Finds what NCCL says in a log. Lines have any prefix, and may cut into one another."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ...content import BadReport
from ...log_text import COLOUR, line_before
from .lines import Lines

PATTERN = (
    r"comm 0x\w+ rank \d| via (?:NET|COLLNET|P2P|SHM|direct shared)|OFI Selected|NCCL_(?:NET|IB_DISABLE)\b|FI_PROVIDER"
)

_MOST_STATEMENTS = 400_000  # different ones; a rank makes some twenty

# Each figure is followed by what must come after it, so that a cut line gives none.
_STATEMENT = re.compile(
    r"NCCL INFO (?:(?:\[Rank \d{1,7}\] )?(?:nccl\w{1,40} )?comm 0x[0-9a-f]{1,16} rank (?:"
    r"(\d{1,7}) nranks (\d{1,7}) cudaDev (\d{1,3})(?: nvmlDev \d{1,3})?(?: busId ([0-9a-f]{1,9}))?"
    r" (?:commId (0x[0-9a-f]{1,16}) |-|commId|parent|localSize)"
    r"|\d{1,7} nRanks (\d{1,7}) nNodes (\d{1,7}) (?:localRanks (\d{1,4}) )?)"
    r"|(?:Channel|Ring|CollNet) [\d/]{1,9} ?: [\w\[\] <>-]{1,70}? via (?:"
    r"(?:COLL)?NET/([A-Za-z][\w -]{0,30})/\d(?:([\w/()]{0,60})(?:[ \t]{0,9}\n| comm ))?"
    r"|(P2P|SHM|direct shared memory)))"
)
_GPU = re.compile(r"([A-Za-z0-9][\w.-]*):(\d{1,9}):\d{1,9} \[(\d{1,3})\] ")
_TCP_PROVIDER = re.compile(r"NET/OFI Selected [Pp]rovider is (?:tcp|sockets)\b")
# NCCL reports the settings that it reads. A batch script may print them too.
_SOCKET_SETTING = re.compile(
    r"(NCCL_NET|NCCL_IB_DISABLE|FI_PROVIDER)(?: set by environment to |=[\"']?)(?:(?i:sockets?)|1|tcp)\b"
)
_BEFORE_SETTING = re.compile(r".*NCCL INFO (?:\w+ )?| *(?:\d+: )?(?:\++ )?|(?:\++ )?export |declare -x ")


class Gpu(NamedTuple):
    """One GPU of one process."""

    host: str
    pid: int
    device: int


class Statement(NamedTuple):
    """What one line says: a place in a communicator, a communicator's spread over hosts, or a connection."""

    rank: str | None
    rank_count: str | None
    device: str | None
    bus_id: str | None
    communicator: str | None
    spread_rank_count: str | None
    host_count: str | None
    local_rank_count: str | None
    network: str | None
    network_options: str | None  # null where the line is cut
    local_transport: str | None


class NcclLines:
    def __init__(self) -> None:
        self._counts: Counter[tuple[str, tuple[str | None, ...]]] = Counter()
        self.tcp_hosts: set[str] = set()  # where libfabric chose its TCP provider
        self.socket_settings: set[str] = set()  # the names of those that ask for TCP

    def scan(self, lines: Lines) -> None:
        """`lines` are those that match `PATTERN`."""
        block = b"".join(lines.texts.to_pylist()).decode(errors="replace")
        for found in _STATEMENT.finditer(block):
            gpu = " ".join(line_before(block, found.start(), 120).split(" ")[-3:])
            self._counts[gpu, found.groups()] += 1
        for found in _TCP_PROVIDER.finditer(block):
            if chooser := _gpu_in(line_before(block, found.start())):
                self.tcp_hosts.add(chooser.host)
        for found in _SOCKET_SETTING.finditer(block) if "NCCL_" in block or "FI_PROVIDER" in block else ():
            if _BEFORE_SETTING.fullmatch(line_before(block, found.start())):
                self.socket_settings.add(found[1])
        if len(self._counts) > _MOST_STATEMENTS:
            raise BadReport(f"NCCL makes over {_MOST_STATEMENTS:,} different statements: save a log for each host")

    def statements(self) -> Iterator[tuple[Gpu, Statement]]:
        """Each once, in the log's order."""
        gpus = {text: _gpu_in(text) for text in {text for text, _ in self._counts}}
        lines: Counter[Gpu] = Counter()
        for (text, _), count in self._counts.items():
            if gpu := gpus[text]:
                lines[gpu] += count
        hosts = _real_hosts(lines)
        for text, groups in self._counts:
            if gpu := gpus[text]:
                statement = Statement._make(groups)
                device = int(statement.device or gpu.device)
                yield Gpu(hosts[gpu.host, gpu.pid], gpu.pid, device), statement


def _gpu_in(text: str) -> Gpu | None:
    found = _GPU.findall(re.sub(COLOUR, " ", text))
    return Gpu(found[-1][0], int(found[-1][1]), int(found[-1][2])) if found else None


def _real_hosts(lines: Counter[Gpu]) -> dict[tuple[str, int], str]:
    """A cut puts letters before a host's name, or takes some off. The process's commonest spelling is the real one."""
    by_pid: dict[tuple[int, str], Counter[str]] = defaultdict(Counter)
    overall: Counter[str] = Counter()
    for gpu, count in lines.items():
        by_pid[gpu.pid, gpu.host[-5:]][gpu.host] += count
        overall[gpu.host] += count
    hosts = {}
    for (pid, _), names in by_pid.items():
        commonest = sorted(names, key=lambda name: (-names[name], -overall[name], len(name)))[:8]
        for name in names:
            # Pods' processes share pids, so a name that is about as common as its lookalike is a host of its own.
            alike = (other for other in commonest if other.endswith(name) or name.endswith(other))
            real = next(alike, name)
            hosts[name, pid] = real if overall[real] >= 2 * overall[name] else name
    return hosts
