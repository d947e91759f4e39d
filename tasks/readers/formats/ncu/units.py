"""ncu scales each value to a handy unit. This undoes it."""

import re
from functools import lru_cache

from ...numbers import NANOSECONDS_PER

_PREFIXED = re.compile(r"([KkMmGgTtPp]?)(byte|hz|Hz|cycle|sector|inst|request|flop|op)s?")
_PREFIXES = {"": 1.0, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12, "p": 1e15}


@lru_cache(maxsize=1024)
def base_unit(printed: str | None) -> tuple[str | None, float]:
    """The base unit, and how many of it the printed unit is. Times are in ns, rates per second."""
    if not printed or not printed.strip():
        return None, 1.0
    quantity, _, per = printed.strip().partition("/")
    unit, scale = _unprefixed(quantity)
    if per in NANOSECONDS_PER:
        return "hz" if unit == "cycle" else f"{unit}/s", scale * 1e9 / NANOSECONDS_PER[per]
    if per:
        per_unit, per_scale = _unprefixed(per)
        return f"{unit}/{per_unit}", scale / per_scale
    return unit, scale


def _unprefixed(unit: str) -> tuple[str, float]:
    if unit in NANOSECONDS_PER:
        return "ns", float(NANOSECONDS_PER[unit])
    if prefixed := _PREFIXED.fullmatch(unit):
        return prefixed[2].lower(), _PREFIXES[prefixed[1].lower()]
    return unit, 1.0
