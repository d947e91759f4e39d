"""The settings that readers and derivations obey."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from .log_patterns import LogPatterns

MIB = 1 << 20
GIB = 1 << 30


@dataclass(frozen=True)
class GpuPeaks:
    """A GPU's datasheet: its memory's GB/s, and its dense TFLOP/s in each precision that it has."""

    name: str
    gbps: float
    fp32: float | None = None
    tf32: float | None = None
    fp16: float | None = None
    fp8: float | None = None


@dataclass(frozen=True)
class Thresholds:
    late_share: float = 0.10
    compute_ratio: float = 1.10
    regression_change: float = 0.10
    regression_min_runs: int = 5
    gpus: tuple[GpuPeaks, ...] = ()  # the user's, which outrank the built-in ones


@dataclass(frozen=True)
class Limits:
    """Past these a file is refused."""

    file_bytes: int = 32 * GIB
    inflated_bytes: int = 64 * GIB
    in_memory_bytes: int = 512 * MIB
    line_bytes: int = 64 * MIB
    nesting: int = 200
    archive_members: int = 100_000
    read_seconds: float = 300.0  # for one file, plus a second for each MB stored


@dataclass(frozen=True)
class KernelPattern:
    """A user's rule: kernels whose name matches the regular expression get this category and collective."""

    pattern: str
    category: str
    collective: str | None = None


@dataclass(frozen=True)
class HostMaps:
    """Which machine a name stands for, and which one ran a rank. A date of "" is every date."""

    aliases: dict[str, dict[str, str]] = field(default_factory=dict)  # alias, date, node
    ranks: dict[str, dict[str, dict[str, str]]] = field(default_factory=dict)  # run, date, rank, node

    def __bool__(self) -> bool:
        return bool(self.aliases or self.ranks)

    def about(self, names: Iterable[str], day: str) -> dict[str, object]:
        """All that the maps say of these hosts and runs on that date."""
        said = {n: [m.get(n, {}).get(d) for m in (self.aliases, self.ranks) for d in ("", day)] for n in names}
        return {name: entries for name, entries in said.items() if any(entries)}


@dataclass(frozen=True)
class Rules:
    """All settings that decide a row. The dataset keeps them, so a call without a configuration file changes none."""

    thresholds: Thresholds = Thresholds()
    limits: Limits = Limits()
    patterns: tuple[KernelPattern, ...] = ()
    hosts: HostMaps = field(default_factory=HostMaps)
    logs: LogPatterns = field(default_factory=LogPatterns)
