"""A stamp says what read a file. While it is a current one, reading the file again would give the same."""

from dataclasses import dataclass
from functools import cached_property

from ..digest import number_of
from ..options import Limits
from ..readers.registry import READERS
from ..sources.sources import Source

TRY_AGAIN = 0


@dataclass(frozen=True)
class Extraction:
    """The settings that decide what is read of a file."""

    limits: Limits = Limits()  # noqa: RUF009
    export_command: tuple[str, ...] = ()

    def stamp(self, report_format: str | None, has_failed: bool) -> int:
        """A new reader may know an unrecognised or a shared file, and a higher limit may let a failed one through."""
        if report_format:
            return format_stamp(report_format, READERS[report_format].version, self.limits if has_failed else None)
        return number_of(self._versions, self.export_command, self.limits if has_failed else None)

    def archive_stamp(self, source: Source) -> int:
        return number_of(self._versions, self.limits, self.export_command, source.include, source.exclude)

    def stamps(self, source: Source) -> set[int]:
        by_format = {self.stamp(name, has_failed) for name in (None, *READERS) for has_failed in (False, True)}
        return by_format | {self.archive_stamp(source)}

    @cached_property
    def _versions(self) -> int:
        return number_of({name: reader.version for name, reader in READERS.items()})


def format_stamp(report_format: str, version: int, limits: Limits | None = None) -> int:
    return number_of(report_format, version, limits)
