"""Gives a header that was saved in another letter case the spelling that ncu prints."""

import re

from .measures import HEADLINES
from .page import LAUNCH_FIELDS

GUI_NAMES = ("Function Name", "Demangled Name")
GUI_LABEL = re.compile(r"(.*) \[([^\[\]]*)\](?: \([^()]*\))?")  # `gpu__time_duration.sum [us]`

_ROW_COLUMNS = (
    *("Section Name", "Metric Name", "Metric Unit", "Metric Value", "Minimum", "Maximum", "Average"),
    *("Rule Name", "Rule Type", "Rule Description", "Estimated Speedup Type", "Estimated Speedup"),
    "Original Demangled Name",
)
_KNOWN = [_ROW_COLUMNS, *LAUNCH_FIELDS.values(), *(names for _, names in HEADLINES.values())]
_SPELLINGS = {name.lower(): name for names in _KNOWN for name in names}
_TELLING = {name.lower(): name for field in ("id", "pid", "kernel") for name in LAUNCH_FIELDS[field]}


def respelled(names: list[str]) -> list[str]:
    """The first columns show whether the case was changed. Metrics' names are in lower case, but for a few."""
    if _TELLING.keys().isdisjoint(map(str.lower, set(names).difference(_TELLING.values()))):
        return names
    return [_respelled(name.lower()) for name in names]


def _respelled(name: str) -> str:
    for start in LAUNCH_FIELDS["nvtx"]:
        if name.startswith(start.lower()):
            return start + name[len(start) :]
    if name not in _SPELLINGS and (label := GUI_LABEL.fullmatch(name)):
        return f"{_SPELLINGS.get(label[1], label[1])} [{label[2]}]"
    return _SPELLINGS.get(name, name)
