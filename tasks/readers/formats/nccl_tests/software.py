"""The libraries and the tuning that a log states, so that only like runs are compared."""

import re

from ....digest import digest_of

_LIBRARY = re.compile(r"([NR]CCL) version[ :]+(\d+\.\d+\.\d+)|(aws-ofi-nccl) (\d+\.\d+\.\d+)")
_NUMBERED_NCCL = re.compile(r"nccl-library=(\d)(\d\d)(\d\d)\b")
_VARIABLE = r"\b((?:NCCL|RCCL|FI|UCX|OFI_NCCL)_[A-Z0-9_]{1,60})"
_ASSIGNED = re.compile(rf"{_VARIABLE}=['\"]?([^\s'\"]{{0,200}})")
_REPORTED = re.compile(rf"{_VARIABLE} set by environment to ([^\s]{{1,200}}?)\.?(?:\s|$)")
# These differ from job to job, or only change what is logged.
_NO_TUNING = re.compile(r"DEBUG|LOG|_ID$|HOSTID|FILE|PATH|DIR$|HOME|ROOT|VERSION|PORT$|ADDR$|^NCCL_TESTS")
_MOST_VARIABLES = 100


def libraries_in(line: str) -> dict[str, str]:
    """Each library's version."""
    if numbered := _NUMBERED_NCCL.search(line):
        return {"NCCL": ".".join(str(int(part)) for part in numbered.groups())}
    stated = _LIBRARY.search(line)
    return {stated[1] or stated[3]: stated[2] or stated[4]} if stated else {}


def tuning_in(line: str) -> dict[str, str]:
    """By variable, a short hash of its value: enough to tell values apart, and too little to keep a secret in."""
    stated = (_REPORTED.findall(line) or _ASSIGNED.findall(line))[:_MOST_VARIABLES]
    return {name: digest_of(value)[:4] for name, value in stated if not _NO_TUNING.search(name)}


def listed(values: dict[str, str], separator: str) -> str | None:
    return ",".join(f"{name}{separator}{value}" for name, value in sorted(values.items())[:_MOST_VARIABLES]) or None
