"""Hashes that say whether a stored entry is still what reading the file again would give."""

from functools import cache

from ..digest import number_of
from ..options import Rules
from ..readers.registry import READERS
from ..sources.listing import Found

TRY_AGAIN = 0


def state_of(found: Found) -> int:
    return number_of(found.file.fingerprint, found.sidecar)


def stamp_of(report_format: str | None, has_failed: bool, rules: Rules) -> int:
    """A new reader may know an unrecognised file, and a higher limit may let a failed one through."""
    reader = (report_format, READERS[report_format].version) if report_format else sorted(READERS)
    return _stamp(tuple(reader), rules.limits if has_failed else None)


def current_stamps(rules: Rules) -> set[int]:
    return {stamp_of(name, has_failed, rules) for name in (None, *READERS) for has_failed in (False, True)}


_stamp = cache(number_of)
