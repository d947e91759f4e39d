"""A few hashes for each report, so that a listing is compared with all of history without loading any report."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from typing import NamedTuple

import msgspec
import numpy as np
import numpy.typing as npt

from ..digest import number_of
from ..extract.report import ARCHIVE
from ..identity.models import Weights, weights_in
from ..identity.placed import Placed
from ..identity.submissions import day_of, keys_of
from ..sources.changes import Known
from .commit import Dataset
from .objects import load_object

_HASHES = ("uri", "folder", "twin", "fingerprint", "sidecar", "given", "stamp", "content", "content_size")
_ROW = np.dtype(
    [
        *((name, "<u8") for name in _HASHES),
        ("generation", "<u4"),
        ("day", "<u4"),
        ("is_bad", "?"),
        ("is_forgotten", "?"),
    ]
)
_KEYED = np.dtype([("key", "<u8"), ("day", "<u4"), ("is_log", "?")])
_KNOWN = ["uri", "day", *Known._fields[1:]]
_DAYS_AT_ONCE = 32

Rows = npt.NDArray[np.void]


class Keyed(NamedTuple):
    """Some files with one key, by which logs are tied to runs."""

    run_date: str
    day: str  # before any tie
    is_log: bool


class DayIndex(msgspec.Struct):
    rows: bytes = b""  # one for each report, and for each that was forgotten
    weights: list[Weights] = []
    keys: bytes = b""

    @classmethod
    def of(cls, reports: Sequence[Placed], forgotten: Sequence[Placed], earlier: "DayIndex") -> "DayIndex":
        rows = np.array([*(_row(p, False) for p in reports), *(_row(p, True) for p in forgotten)], _ROW)
        before = np.frombuffer(earlier.rows, _ROW)
        still_forgotten = before[before["is_forgotten"] & ~np.isin(before["uri"], rows["uri"])]
        keys = {
            (key.number, date.fromisoformat(day_of(p)).toordinal(), p.is_log) for p in reports for key in keys_of(p)
        }
        keyed = np.array(sorted(keys), _KEYED).tobytes()
        return cls(rows.tobytes() + still_forgotten.tobytes(), weights_in(reports), keyed)


class Index:
    """The rows that bear on some files: those of their folders, and of their members if they are archives."""

    def __init__(self, dataset: Dataset, uris: Iterable[str] = ()) -> None:
        places = {place for uri in uris for place in (uri, uri.rpartition("/")[0])}
        self._folders = _sorted(map(number_of, places))
        self._rows: dict[str, Rows] = {}
        self._weights: dict[str, list[Weights]] = {}
        self._keys: dict[str, Rows] = {}
        days = list(dataset.manifest.days.items())
        for some in (days[start : start + _DAYS_AT_ONCE] for start in range(0, len(days), _DAYS_AT_ONCE)):
            loaded = dataset.store.each(lambda day: load_object(dataset.store, day[1].index, DayIndex), some)
            for (day, _), index in zip(some, loaded, strict=True):
                self.replace(day, index)

    def replace(self, day: str, index: DayIndex) -> None:
        self._rows[day] = _among(np.frombuffer(index.rows, _ROW), "folder", self._folders)
        self._weights[day] = index.weights
        self._keys[day] = np.frombuffer(index.keys, _KEYED)

    @property
    def weights(self) -> Iterator[Weights]:
        return (weights for day in sorted(self._weights) for weights in self._weights[day])

    def known(self, uris: Iterable[str]) -> dict[str, Known]:
        """The current report of each of these files that has one."""
        by_number = {number_of(uri): uri for uri in uris}
        rows = self._current("uri", by_number)[_KNOWN].tolist()
        return {by_number[uri]: Known(_day(day), *rest) for uri, day, *rest in rows}

    def twins(self, twins: Iterable[int]) -> set[tuple[str, int]]:
        """The run date and the URI's hash of each current report that may be a rendering of these captures."""
        return {(_day(day), uri) for uri, day in self._current("twin", twins)[["uri", "day"]].tolist()}

    def keyed(self, numbers: Iterable[int]) -> dict[int, list[Keyed]]:
        found, wanted = defaultdict(list), _sorted(numbers)
        for run_date, rows in self._keys.items():
            for key, day, is_log in _among(rows, "key", wanted).tolist():
                found[key].append(Keyed(run_date, _day(day), is_log))
        return found

    def members(self, archives: Iterable[str]) -> list[Known]:
        return [
            Known(_day(day), *rest)
            for _, day, *rest in self._current("folder", map(number_of, archives))[_KNOWN].tolist()
        ]

    def _current(self, field: str, numbers: Iterable[int]) -> Rows:
        wanted = _sorted(numbers)
        matches = np.concatenate(
            [np.empty(0, _ROW), *(_among(rows, field, wanted) for rows in self._rows.values() if len(rows))]
        )
        newest_first = matches[np.argsort(matches["generation"])[::-1]]
        current: Rows = newest_first[np.unique(newest_first["uri"], return_index=True)[1]]
        return current


def content_number(placed: Placed) -> int:
    report = placed.report
    return number_of(report.content_hash or report.head_hash or report.fingerprint)


def _row(placed: Placed, is_forgotten: bool) -> tuple[object, ...]:
    report = placed.report
    return (
        number_of(report.uri),
        number_of(report.archive or report.uri.rpartition("/")[0]),
        placed.naming.twin if placed.naming and not is_forgotten else 0,
        *map(number_of, (report.fingerprint, report.sidecar, report.given)),
        report.stamp,
        content_number(placed),
        report.content_size,
        placed.generation,
        date.fromisoformat(placed.run_date).toordinal(),
        report.status not in ("ok", ARCHIVE) and not is_forgotten,
        is_forgotten,
    )


def _day(ordinal: int) -> str:
    return date.fromordinal(ordinal).isoformat()


def _sorted(numbers: Iterable[int]) -> npt.NDArray[np.uint64]:
    return np.sort(np.fromiter(numbers, np.uint64))


def _among(rows: Rows, field: str, wanted: npt.NDArray[np.uint64]) -> Rows:
    if not len(wanted):
        return rows[:0].copy()
    found: Rows = rows[wanted.take(np.searchsorted(wanted, rows[field]), mode="clip") == rows[field]]
    return found
