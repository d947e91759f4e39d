"""A few hashes for each report, so that a listing is compared with all of history without loading any report."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import date
from typing import NamedTuple

import msgspec
import numpy as np
import numpy.typing as npt

from ..digest import number_of
from ..identity.entries import Entry
from ..identity.identify import KeyUse
from ..identity.models import Weights, weights_in
from ..identity.reports import ARCHIVE
from ..sources.listing import SourceFile
from ..storage.store import Store
from .manifest import DayObjects, load_object

_HASHES = ("uri", "folder", "twin", "fingerprint", "sidecar", "given", "stamp", "content", "content_size")
_FLAGS = [("is_bad", "?"), ("is_forgotten", "?")]
_ROW = np.dtype([*((name, "<u8") for name in _HASHES), ("generation", "<u4"), ("day", "<u4"), *_FLAGS])
_KEY_USE = np.dtype([("key", "<u8"), ("day", "<u4"), ("is_log", "?")])
_DAYS_AT_ONCE = 32
# Each log that is read is compared with so many. One that was read longer ago than these has stopped growing.
_MOST_DISPLACED_LOGS = 2000

Rows = npt.NDArray[np.void]
Numbers = npt.NDArray[np.uint64]


class IndexRow(NamedTuple):
    """A file as it was last recorded. What is only compared is kept as its hash."""

    run_date: str
    uri: int
    fingerprint: int
    sidecar: int
    given: int
    stamp: int
    content: int
    content_size: int
    generation: int
    is_bad: bool
    is_forgotten: bool


class DayIndex(msgspec.Struct):
    rows: bytes = b""  # one for each report, and for each that was forgotten
    weights: list[Weights] = []
    keys: bytes = b""  # the link keys of its entries
    logs: list[int] = []  # the positions of the rows whose files can grow

    @classmethod
    def of(cls, entries: Sequence[Entry], forgotten: Sequence[Entry], earlier: "DayIndex") -> "DayIndex":
        rows = np.array([*(_row(e, False) for e in entries), *(_row(e, True) for e in forgotten)], _ROW)
        # A forgotten report's row goes once its file has a later one, which is then the one that a listing finds.
        before = _rows(earlier)
        latest = (
            dict(np.sort(rows, order="generation")[["uri", "generation"]].tolist())
            if before["is_forgotten"].any()
            else {}
        )
        still_forgotten = b"".join(
            row.tobytes()
            for row in before[before["is_forgotten"]]
            if latest.get(int(row["uri"]), -1) < int(row["generation"])
        )
        uses = {(key.number, _ordinal(e.link_date), e.is_log) for e in entries for key in e.link_keys()}
        logs = [position for position, entry in enumerate(entries) if entry.report.can_grow]
        keys = np.array(sorted(uses), _KEY_USE)
        return cls(rows.tobytes() + still_forgotten, weights_in(entries), keys.tobytes(), logs)


class _Day(NamedTuple):
    """What is held in memory of one date."""

    rows: Rows  # those of the listed files' folders, and of their members if they are archives
    weights: list[Weights]
    keys: Rows
    displaced: Numbers  # the content of reports that the listing does not show as they were read
    forgotten: Numbers  # the content of forgotten reports whose files it does not show


class Index:
    """As much of every date's index as bears on one listing."""

    def __init__(self, store: Store, days: Mapping[str, DayObjects], files: Collection[SourceFile] = ()) -> None:
        self._uris = _sorted(number_of(file.uri) for file in files)
        self._fingerprints = _sorted(number_of(file.listed.fingerprint) for file in files)
        self._folders = np.union1d(self._uris, _sorted(map(number_of, {f.uri.rpartition("/")[0] for f in files})))
        self._days: dict[str, _Day] = {}
        self._displaced_logs: Rows = np.empty(0, _ROW)
        dates = list(days)
        for some in (dates[start : start + _DAYS_AT_ONCE] for start in range(0, len(dates), _DAYS_AT_ONCE)):
            indexes = store.each(lambda day: load_object(store, days[day].index, DayIndex), some)
            for day, index in zip(some, indexes, strict=True):
                self.replace(day, index)
                logs = np.concatenate([self._displaced_logs, self._displaced(_rows(index)[index.logs])])
                self._displaced_logs = logs[np.argsort(logs["generation"], kind="stable")[-_MOST_DISPLACED_LOGS:]]

    def replace(self, day: str, index: DayIndex) -> None:
        rows, keys = _rows(index), np.frombuffer(index.keys, _KEY_USE)
        in_folders = rows[_is_in(rows["folder"], self._folders)]
        forgotten = rows["content"][rows["is_forgotten"] & ~_is_in(rows["uri"], self._uris)]
        self._days[day] = _Day(in_folders, index.weights, keys, self._displaced(rows)["content"].copy(), forgotten)

    @property
    def weights(self) -> Iterator[Weights]:
        return (weights for day in sorted(self._days) for weights in self._days[day].weights)

    def current(self, uris: Iterable[str]) -> dict[str, IndexRow]:
        """The latest report of each of these files that has one."""
        by_number = {number_of(uri): uri for uri in uris}
        return {by_number[row.uri]: row for row in self._latest("uri", by_number)}

    def members(self, archives: Iterable[str]) -> list[IndexRow]:
        return self._latest("folder", map(number_of, archives))

    def dates_with_twins(self, twins: Iterable[int]) -> set[str]:
        """Those on which a file's latest report may be a rendering of one of these captures."""
        return {row.run_date for row in self._latest("twin", twins)}

    def key_uses(self, numbers: Iterable[int]) -> dict[int, list[KeyUse]]:
        found, wanted = defaultdict(list), _sorted(numbers)
        for run_date, day in self._days.items():
            for key, link_date, is_log in day.keys[_is_in(day.keys["key"], wanted)].tolist():
                found[key].append(KeyUse(run_date, _date(link_date), is_log))
        return found

    def displaced_logs(self) -> tuple[tuple[int, int], ...]:
        """The size and the content of the latest logs that may since have been rotated or moved."""
        return tuple(sorted(set(self._displaced_logs[["content_size", "content"]].tolist())))

    def dates_of_displaced(self, contents: Iterable[int]) -> dict[int, list[str]]:
        """In order, by content, the dates of the reports that may have been moved."""
        found, wanted = defaultdict(list), _sorted(contents)
        for run_date, day in sorted(self._days.items()):
            for content in set(day.displaced[_is_in(day.displaced, wanted)].tolist()):
                found[content].append(run_date)
        return found

    def forgotten_among(self, contents: Iterable[int]) -> set[int]:
        """Those of forgotten reports whose files may have been moved."""
        wanted = _sorted(contents)
        return {found for day in self._days.values() for found in day.forgotten[_is_in(day.forgotten, wanted)].tolist()}

    def _displaced(self, rows: Rows) -> Rows:
        is_listed = _is_in(rows["uri"], self._uris) & _is_in(rows["fingerprint"], self._fingerprints)
        found: Rows = rows[~is_listed & ~rows["is_forgotten"]]
        return found

    def _latest(self, field: str, numbers: Iterable[int]) -> list[IndexRow]:
        wanted = _sorted(numbers)
        by_day = (day.rows[_is_in(day.rows[field], wanted)] for day in self._days.values() if len(day.rows))
        matches = np.concatenate([np.empty(0, _ROW), *by_day])
        newest_first = matches[np.argsort(matches["generation"])[::-1]]
        latest = newest_first[np.unique(newest_first["uri"], return_index=True)[1]]
        return [IndexRow(_date(day), *rest) for day, *rest in latest[["day", *IndexRow._fields[1:]]].tolist()]


def _row(entry: Entry, is_forgotten: bool) -> tuple[object, ...]:
    report = entry.report
    return (
        number_of(report.uri),
        number_of(report.archive or report.uri.rpartition("/")[0]),
        entry.naming.twin if entry.naming and not is_forgotten else 0,
        *map(number_of, (report.fingerprint, report.sidecar, report.given)),
        report.stamp,
        report.content_number,
        report.content_size,
        entry.generation,
        _ordinal(entry.run_date),
        report.status not in ("ok", ARCHIVE) and not is_forgotten,
        is_forgotten,
    )


def _rows(index: DayIndex) -> Rows:
    return np.frombuffer(index.rows, _ROW)


def _ordinal(day: str) -> int:
    return date.fromisoformat(day).toordinal()


def _date(ordinal: int) -> str:
    return date.fromordinal(ordinal).isoformat()


def _sorted(numbers: Iterable[int]) -> Numbers:
    return np.sort(np.fromiter(numbers, np.uint64))


def _is_in(numbers: Numbers, wanted: Numbers) -> npt.NDArray[np.bool_]:
    """`wanted` is sorted, which spares sorting it for every date."""
    if not len(wanted):
        return np.zeros(len(numbers), bool)
    found: npt.NDArray[np.bool_] = wanted.take(np.searchsorted(wanted, numbers), mode="clip") == numbers
    return found
