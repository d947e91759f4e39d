"""Works out anew the ties between logs and runs that a change can alter. The index says which dates to open."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cache

from ..identity.captures import grouped
from ..identity.placed import Placed
from ..identity.submissions import Key, day_of, keys_of
from ..identity.ties import is_reused, retied
from .index import Index

Reports = Callable[[str], Mapping[str, Placed]]  # a run date's, which this opens


def changed_ties(
    touched: Sequence[Placed], index: Index, opened: Collection[str], reports: Reports
) -> list[tuple[Placed, Placed]]:
    """Each report that changes: before and after."""
    latest: dict[int, tuple[Placed, Placed]] = {}  # by the stored report's identity
    for key, files in _to_tie(touched, index, opened, reports):
        current = [latest[id(own)][1] if id(own) in latest else own for own in files]
        stored = dict(zip(map(id, current), files, strict=True))
        for before, after in retied(key, current):
            latest[id(stored[id(before)])] = stored[id(before)], after
    return list(latest.values())


def _to_tie(
    touched: Sequence[Placed], index: Index, opened: Collection[str], reports: Reports
) -> Iterator[tuple[Key, list[Placed]]]:
    @cache
    def by_key(run_date: str) -> dict[Key, list[Placed]]:
        return _by_key([*reports(run_date).values()])

    @cache
    def in_opened() -> dict[Key, list[Placed]]:
        return _by_key([own for run_date in opened for own in reports(run_date).values()])

    changes = _by_key(touched)
    indexed = index.keyed(key.number for key in changes)
    for key, changed in changes.items():
        entries = indexed[key.number]
        if not (any(own.is_log for own in changed) or any(entry.is_log for entry in entries)):
            continue
        closed = [entry for entry in entries if entry.run_date not in opened]
        files = list(in_opened()[key])
        days = {entry.day for entry in closed} | set(map(day_of, files))
        is_split = is_reused(key, days)
        if is_split and is_reused(key, {entry.day for entry in entries}):
            days = set(map(day_of, changed))
        run_dates = {entry.run_date for entry in closed if entry.day in days}
        files += [own for run_date in run_dates for own in by_key(run_date)[key]]
        files = [own for own in files if day_of(own) in days]
        yield from ((key, some) for some in (grouped(files, day_of) if is_split else [files]))


def _by_key(reports: Sequence[Placed]) -> dict[Key, list[Placed]]:
    found: dict[Key, list[Placed]] = defaultdict(list)
    for placed in reports:
        for key in keys_of(placed):
            found[key].append(placed)
    return found
