"""Follows one host through a log: its bursts of errors, what ended each, and its boots."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

from ...placement import pci_address
from .messages import NAMES_GPU, GpuError, error_in
from .prefixes import Prefix


@dataclass
class Burst:
    error: GpuError
    first: Prefix
    last: Prefix
    line_count: int = 0
    ended_by: str | None = None


@dataclass
class Host:
    bursts: dict[tuple[GpuError, Prefix], Burst] = field(
        default_factory=dict
    )  # A second dump replaces what it repeats.
    boots: set[datetime] = field(default_factory=set)
    uuids: dict[str | None, str] = field(default_factory=dict)
    _since_boot: list[Burst] = field(default_factory=list)
    _demands: dict[str | None, list[Burst]] = field(default_factory=dict)  # those not yet withdrawn, by GPU
    _latest: dict[GpuError, Burst] = field(default_factory=dict)
    _named_last: str | None = None
    _previous: Prefix = field(default_factory=Prefix)

    def boot(self, prefix: Prefix) -> None:
        if prefix.moment:
            self.boots.add(prefix.moment - timedelta(microseconds=(prefix.uptime_ns or 0) // 1000))
        self._end(self._since_boot, "restart", prefix)
        self._since_boot, self._demands, self._latest, self._previous = [], {}, {}, prefix

    def add(self, prefix: Prefix, message: str) -> None:
        if self._has_booted_before(prefix):
            self.boot(prefix)
        self._previous = prefix
        if named := NAMES_GPU.match(message):
            self._named_last = pci_address(named["address"])
            if named["uuid"] and named["uuid"][4:].strip("0-"):
                self.uuids[self._named_last] = named["uuid"]
        if not (error := error_in(message, self._named_last)):
            return
        if error.condition == "recovered":
            self._end(self._demands.pop(error.pci_bus_id, []), "driver", prefix)
        burst = self._latest.get(error)
        if burst is None or burst.ended_by or not prefix.closely_follows(burst.last):
            burst = self._latest[error] = self.bursts[error, prefix] = Burst(error, prefix, prefix)
            self._since_boot.append(burst)
            if error.is_demand:
                self._demands.setdefault(error.pci_bus_id, []).append(burst)
        burst.last = prefix
        burst.line_count += 1

    def _has_booted_before(self, prefix: Prefix) -> bool:
        """Syslog states both times, so it shows a boot even where it was filtered down to the driver's lines."""
        earlier = self._previous
        if not (prefix.moment and earlier.moment and prefix.counts_from_a_later_boot(earlier)):
            return False
        # Lines of one moment may be out of order, but then the boot that they imply lies long before.
        seconds_between = (prefix.moment - earlier.moment).total_seconds()
        return seconds_between > 0 and (prefix.uptime_ns or 0) / 1e9 <= seconds_between

    @staticmethod
    def _end(bursts: list[Burst], cause: str, prefix: Prefix) -> None:
        for burst in bursts:
            if not burst.ended_by and prefix.can_end(burst.last):
                burst.ended_by = cause
