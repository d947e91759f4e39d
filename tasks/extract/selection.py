"""Lists the sources, and selects the files to read by comparing that listing with the dataset's index."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, timedelta
from functools import cache
from typing import Literal, NamedTuple

from ..dataset.commit import Dataset
from ..dataset.index import IndexRow
from ..dataset.logbook import SourceOutcome
from ..dates import DateRange
from ..digest import number_of
from ..identity.labels import outside_labels
from ..labels import Given
from ..sources.listing import SourceFile, list_sources
from ..sources.sources import ARCHIVE_ENDING, Source
from ..storage.backend import Access
from ..storage.location import Location
from .settings import ReadSettings

Reason = Literal["new", "changed", "retry", "relabelled", "forced"]

_NOTHING_GIVEN = number_of(Given())


class Discovered(NamedTuple):
    files: dict[str, SourceFile]  # by URI
    sources: dict[Source, SourceOutcome]
    whole_roots: tuple[str, ...]  # the URIs below which every file was listed

    @property
    def counts(self) -> Mapping[str, int]:
        failed = sum(bool(source.errors) for source in self.sources.values())
        return {"sources": len(self.sources), "sources failed": failed, "files": len(self.files)}


class SelectedFile(NamedTuple):
    file: SourceFile
    reason: Reason = "new"
    likely_date: str = ""
    is_date_sure: bool = False
    earlier: IndexRow | None = None


@dataclass
class Selection:
    discovered: Discovered
    settings: ReadSettings
    dates: DateRange
    force: bool
    to_read: list[SelectedFile] = field(default_factory=list)  # in the order of their likely dates
    to_relabel: list[SelectedFile] = field(default_factory=list)  # their stored reports only get new labels
    skipped: Counter[str] = field(default_factory=Counter)  # files, by the reason in words
    earlier_problems: int = 0  # reports that were bad before, and have not changed


def discover(sources: Sequence[Source], dataset: Location, access: Access) -> Discovered:
    """A source that cannot be listed has its errors in its outcome."""
    files: dict[str, SourceFile] = {}
    outcomes, roots, tomorrow = {}, [], datetime.now(UTC) + timedelta(1)
    for listing in list_sources(list(dict.fromkeys(sources)), dataset, access):
        source, times = listing.source, (datetime.fromtimestamp(file.listed.modified, UTC) for file in listing.files)
        newest = max((time for time in times if time < tomorrow), default=None)
        outcomes[source] = SourceOutcome(source.location.uri, source.node, len(listing.files), newest, listing.errors)
        roots += [] if listing.errors else [listing.root]
        for file in listing.files:
            files.setdefault(file.uri, file)
    return Discovered(files, outcomes, tuple(roots))


def select_files(
    dataset: Dataset,
    discovered: Discovered,
    settings: ReadSettings,
    dates: DateRange = DateRange(),  # noqa: B008
    force: bool = False,
    expired_until: date | None = None,
) -> Selection:
    """It writes nothing. Files of dates up to `expired_until` are left out, since they would be forgotten at once."""
    index = dataset.load_index(discovered.files.values())
    rows, stamps, lost = index.current(discovered.files), cache(settings.current_stamps), set(dataset.manifest.lost)
    forgotten = frozenset(() if force else dataset.manifest.forgotten_allocations)
    settings = replace(settings, forgotten_allocations=forgotten, displaced_logs=index.displaced_logs())
    selection, unchanged = Selection(discovered, settings, dates, force), []
    for file in discovered.files.values():
        row = rows.get(file.uri)
        reason = _reason_to_read(file, row, stamps(file.source), lost, force)
        if row and reason is None:
            unchanged.append(file.uri)
            selection.skipped["forgotten" if row.is_forgotten else "unchanged"] += 1
            discovered.sources[file.source].delivered("" if row.is_bad else row.run_date)
            continue
        selected = SelectedFile(file, reason or "new", *_date_before_reading(file, row, reason), row)
        day = selected.likely_date
        if selected.is_date_sure and not (dates.holds(day) and day > str(expired_until or date.min)):
            selection.skipped["outside the dates"] += 1
        elif row and reason == "relabelled" and row.stamp != settings.archive_stamp(file.source):
            selection.to_relabel.append(selected)
        else:
            selection.to_read.append(selected)
    selection.to_read.sort(key=lambda selected: (selected.likely_date, selected.file.uri))
    earlier = [*(rows[uri] for uri in unchanged), *index.members(unchanged)]
    selection.earlier_problems = sum(row.is_bad and dates.holds(row.run_date) for row in earlier)
    return selection


def _reason_to_read(
    file: SourceFile, row: IndexRow | None, stamps: Collection[int], lost: Collection[int], force: bool
) -> Reason | None:
    if row is None:
        return "new"
    if row.fingerprint != number_of(file.listed.fingerprint):
        return "changed"
    if row.is_forgotten:
        return "forced" if force else None
    if row.stamp not in stamps or file.sidecar.problem or row.uri in lost:
        return "retry"
    if force:
        return "forced"
    # A call that gives no labels keeps the stored ones.
    has_other_labels = file.source.given and row.given != number_of(file.source.given)
    return "relabelled" if has_other_labels or row.sidecar != number_of(file.sidecar.labels) else None


def _date_before_reading(file: SourceFile, row: IndexRow | None, reason: Reason | None) -> tuple[str, bool]:
    """With whether it is sure."""
    is_archive = ARCHIVE_ENDING.search(file.uri)
    if label := outside_labels(file.uri, file.source.given, dict(file.sidecar.labels)).get("date"):
        keeps_stored_labels = row and not file.source.given and row.given != _NOTHING_GIVEN
        return label.value, not (keeps_stored_labels or is_archive)
    if row and reason == "forced" and not is_archive:
        return row.run_date, True
    return datetime.fromtimestamp(file.listed.modified, UTC).date().isoformat(), False
