"""Where and when a capture was made, spelled one way whichever tool stated it."""

import re
from contextlib import suppress
from datetime import UTC, datetime

PLAUSIBLE_NS = range(1_500_000_000 * 10**9, 4_200_000_000 * 10**9)  # since 1970; other clocks count from boot

_NO_HOSTS = ("", "localhost", "127.0.0.1", "::1")
_PCI_ADDRESS = re.compile(r"([0-9a-f]{4,8}):([0-9a-f]{2}):([0-9a-f]{2})(?:\.([0-7]))?")
_MOMENT = re.compile(r"20\d\d-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d{1,9})?(?:[+-]\d\d:?\d\d)?")


def host_name(stated: object) -> str | None:
    return stated if isinstance(stated, str) and stated not in _NO_HOSTS else None


def pci_address(stated: object) -> str | None:
    """As `0000:07:00.0`. A bus without its domain is none: virtual machines give every GPU the same bus."""
    if not (parts := _PCI_ADDRESS.fullmatch(str(stated).strip().lower())):
        return None
    return f"{int(parts[1], 16):04x}:{parts[2]}:{parts[3]}.{parts[4] or 0}"


def moment_at(epoch_ns: object) -> datetime | None:
    """To the millisecond, if the number is a date at all."""
    if type(epoch_ns) is not int or epoch_ns not in PLAUSIBLE_NS:
        return None
    return datetime.fromtimestamp(epoch_ns // 10**6 / 1000, UTC)


def moment_in(text: str) -> datetime | None:
    """The first ISO date and time in the text. One with no zone is taken as UTC."""
    if found := _MOMENT.search(text):
        with suppress(ValueError):
            moment = datetime.fromisoformat(found[0])
            return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    return None
