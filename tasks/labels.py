"""Labels as users give them: on the command line, in `fleet.toml` or in a sidecar."""

import re

import msgspec

from .dates import parse_date

ALIASES = {"run_date": "date", "dt": "date", "host": "node"}
_KEY = re.compile(r"[A-Za-z_][\w.-]{0,63}")


class Given(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """What a call says about a source's files."""

    labels: tuple[tuple[str, str], ...] = ()
    layout: str | None = None

    def __bool__(self) -> bool:
        return bool(self.labels or self.layout)


def checked(key: str, value: str) -> tuple[str, str]:
    """A label in its one spelling. Raises `ValueError` with the reason."""
    key = ALIASES.get(key, key)
    if not _KEY.fullmatch(key):
        raise ValueError(f"{key!r} is not a label's name: use letters, digits and underscores")
    if not value.strip() or len(value) > 1000:
        raise ValueError(f"label {key} must have 1 to 1,000 characters")
    if key == "date":
        if not (day := parse_date(value)):
            raise ValueError(f"label date must be YYYY-MM-DD, not {value!r}")
        return key, day.isoformat()
    if key == "rank":
        if not (number := re.fullmatch(r"(?:rank[-_=]?)?([0-9]{1,9})", value)):
            raise ValueError(f"label rank must be a whole number, not {value!r}")
        return key, str(int(number[1]))
    return key, value.encode(errors="backslashreplace").decode()
