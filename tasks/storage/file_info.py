"""Reads fsspec's description of a file, in which each file system has its own keys for time and version."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from typing import Any

from .backend import Listed

Details = dict[str, Any]

_TIMES = ("mtime", "last_modified", "last-modified", "lastmodified", "modified", "modify", "updated", "created")
_VERSIONS = ("etag", "generation", "sha")


def listed(path: str, details: Details) -> Listed:
    """A file with no stated time counts as written now, and with no version either, as unchanged while its size is."""
    stated = {key.lower(): value for key, value in details.items() if value is not None}
    time = next((stated[key] for key in _TIMES if key in stated), None)
    version = next((stated[key] for key in _VERSIONS if key in stated), time)
    # Azure quotes an ETag in one call and not in another.
    fingerprint = f"{stated['size']}:{version}".replace('"', "")
    return Listed(path, int(stated["size"]), _seconds(time), fingerprint)


def _seconds(time: object) -> float:
    if isinstance(time, int | float):
        return time
    for parse in _PARSERS:
        with suppress(ValueError):
            moment = parse(str(time))
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return datetime.now(UTC).timestamp()


def _utc(text: str, layout: str) -> datetime:
    return datetime.strptime(text, layout).replace(tzinfo=UTC)


def _within_last_year(text: str) -> datetime:
    """`ls -l` leaves the year out for recent files. Its clock may be in any time zone."""
    latest = datetime.now(UTC) + timedelta(days=1)
    moment = _utc(f"{latest.year} {text}", "%Y %b %d %H:%M")
    return moment if moment <= latest else moment.replace(year=latest.year - 1)


_PARSERS: tuple[Callable[[str], datetime], ...] = (
    lambda text: _utc(text.partition(".")[0], "%Y%m%d%H%M%S"),  # FTP
    lambda text: _utc(text, "%b %d %Y"),  # FTP servers that only have `ls -l`
    _within_last_year,
    datetime.fromisoformat,
    parsedate_to_datetime,  # HTTP
)
