"""Packs a run date's families into parts."""

from collections import Counter
from collections.abc import Mapping, Sequence

from ..identity.entries import Entry
from ..options import MIB

MAX_PARTS = 64
_PLANNED_PARTS = 56
_PART_BYTES = 72 * MIB  # of facts; enough to make the derivations' fixed cost small
WEIGHT_AT_ONCE = 96 * MIB  # a worker needs about five times as much
_BYTES_PER_REPORT = 100_000  # what a report costs a worker, however small it is


def assign_parts(entries: Sequence[Entry], earlier: Mapping[str, str], reports_to_come: int) -> dict[str, str]:
    """Each family's part. A family stays where it is, so a late rank rewrites only its own part."""
    sizes: Counter[str] = Counter()
    for entry in entries:
        sizes[entry.family] += weight_of(entry)
    parts = {family: earlier[family] for family in sizes if family in earlier}
    loads = dict.fromkeys((f"part-{number:02d}" for number in range(MAX_PARTS)), 0)
    for family, part in parts.items():
        loads[part] += sizes[family]
    target = max(_PART_BYTES, sizes.total() * (1 + reports_to_come / max(len(entries), 1)) / _PLANNED_PARTS)
    filling = None
    for family in (family for family in sizes if family not in earlier):
        if filling is None or loads[filling] >= target:
            # Topping up a part rewrites it, which is worth it only while it is small.
            filling = next(
                (name for name, load in loads.items() if load < target / 4), min(loads, key=loads.__getitem__)
            )
        parts[family] = filling
        loads[filling] += sizes[family]
    return parts


def weight_of(entry: Entry) -> int:
    facts = entry.report.facts
    return _BYTES_PER_REPORT + facts.in_memory if facts else _BYTES_PER_REPORT // 32


def is_part(name: str) -> bool:
    return name.startswith("part-")
