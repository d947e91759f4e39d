"""Where and when a capture was made, spelled one way whichever tool stated it."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo

PLAUSIBLE_NS = range(1_500_000_000 * 10**9, 4_200_000_000 * 10**9)  # since 1970; other clocks count from boot

_NO_HOSTS = ("", "localhost", "127.0.0.1", "::1")
_PCI_ADDRESS = re.compile(r"([0-9a-f]{4,8}):([0-9a-f]{2}):([0-9a-f]{2})(?:\.([0-7]))?")
_MOMENT = re.compile(r"20\d\d-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d{1,9})?(?:[+-]\d\d:?\d\d|Z| UTC\b)?")
_OUT_OF_ORDER = timedelta(minutes=1)  # Lines of several writers may be this far out of order.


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


def in_utc(moment: datetime, zone: tzinfo, after: datetime | None = None) -> datetime:
    """A time that states no zone is in `zone`.

    The clocks show one hour twice when daylight saving ends. A time in that hour is of the first pass, unless the
    time before it in the file, `after`, shows that they have been put back.
    """
    if moment.tzinfo:
        return moment.astimezone(UTC)
    first, second = (moment.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))
    return second if after and first + _OUT_OF_ORDER < after < second + _OUT_OF_ORDER else first


def moment_in(text: str, zone: tzinfo = UTC, after: datetime | None = None) -> datetime | None:
    """The first ISO date and time in the text, as `in_utc` gives it."""
    if found := _MOMENT.search(text):
        with suppress(ValueError):
            return in_utc(datetime.fromisoformat(found[0].replace(" UTC", "Z")), zone, after)
    return None


def zone_note(zone: tzinfo) -> str:
    return f"times that state no zone were taken as {zone}"
