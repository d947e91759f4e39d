"""What decides how a file is read. A report's stamp is a hash of that: while it is current, reading again is no use."""

from dataclasses import dataclass
from functools import cached_property

from ..digest import number_of
from ..identity.reports import format_stamp
from ..log_patterns import LogPatterns
from ..options import Limits
from ..readers.registry import READERS
from ..sources.sources import Source


@dataclass(frozen=True)
class ReadSettings:
    limits: Limits = Limits()  # noqa: RUF009
    export_command: tuple[str, ...] = ()
    logs: LogPatterns = LogPatterns()  # noqa: RUF009
    # `select_files` adds these two, from the dataset.
    forgotten_allocations: frozenset[int] = frozenset()
    displaced_logs: tuple[tuple[int, int], ...] = ()  # the size and content hash of each that a file may begin with

    def stamp(self, source: Source, report_format: str | None, has_failed: bool) -> int:
        """A new reader may know an unrecognised or a shared file, and a higher limit may let a failed one through."""
        limits = self.limits if has_failed else None
        if report_format:
            return _in_zone(format_stamp(report_format, READERS[report_format].version, limits), source)
        return _in_zone(number_of(self._versions, self.export_command, limits), source)

    def archive_stamp(self, source: Source) -> int:
        stamp = number_of(self._versions, self.limits, self.export_command, source.include, source.exclude)
        return _in_zone(stamp, source)

    def current_stamps(self, source: Source) -> set[int]:
        by_format = {self.stamp(source, name, has_failed) for name in (None, *READERS) for has_failed in (False, True)}
        return by_format | {self.archive_stamp(source)}

    @cached_property
    def _versions(self) -> int:
        return number_of({name: reader.version for name, reader in READERS.items()}, self.logs)


def _in_zone(stamp: int, source: Source) -> int:
    return stamp if source.timezone == "UTC" else number_of(stamp, source.timezone)
