"""Chooses the files to read, by comparing the listing with the dataset's index."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from functools import cache
from typing import NamedTuple

from ..tasks.dataset.index import Index
from ..tasks.digest import number_of
from ..tasks.extract.stamps import Extraction
from ..tasks.identity.labels import outside_labels
from ..tasks.identity.run_dates import is_plausible
from ..tasks.labels import Given
from ..tasks.sources.changes import Known, Reason, reason_to_read
from ..tasks.sources.listing import SourceFile
from ..tasks.sources.sources import ARCHIVE_ENDING, Source
from .request import Request

_NOTHING_GIVEN = number_of(Given())


class Chosen(NamedTuple):
    likely_date: str
    file: SourceFile
    reason: Reason
    is_date_sure: bool
    known: Known | None


@dataclass
class Choice:
    chosen: list[Chosen] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)  # by the reason, in words
    latest_dates: dict[Source, str] = field(default_factory=dict)  # of the unchanged files
    earlier_problems: int = 0  # reports that were bad before, and have not changed


def choose(
    files: Sequence[SourceFile], index: Index, lost: Sequence[int], settings: Extraction, request: Request
) -> Choice:
    known, stamps = index.known(file.uri for file in files), cache(settings.stamps)
    to_restore = set(lost)
    forgotten_until = str((request.to_forget and request.to_forget.until) or date.min)
    choice, unchanged = Choice(), []
    for file in files:
        stored = known.get(file.uri)
        reason = reason_to_read(file, stored, stamps(file.source), request.force)
        if (
            reason in (None, "relabelled")
            and stored
            and not stored.is_forgotten
            and to_restore
            and number_of(file.uri) in to_restore
        ):
            reason = "retry"
        if reason is None:
            unchanged.append(file.uri)
            choice.latest_dates[file.source] = max(choice.latest_dates.get(file.source, ""), _delivered(stored))
            choice.skipped["forgotten" if stored and stored.is_forgotten else "unchanged"] += 1
            continue
        day, is_sure = _date_before_reading(file, stored, reason)
        if is_sure and not (request.window.holds(day) and day > forgotten_until):
            choice.skipped["outside the dates"] += 1
        else:
            choice.chosen.append(Chosen(day, file, reason, is_sure, stored))
    choice.chosen.sort(key=lambda chosen: (chosen.likely_date, chosen.file.uri))
    earlier = [*(known[uri] for uri in unchanged), *index.members(unchanged)]
    choice.earlier_problems = sum(stored.is_bad and request.window.holds(stored.run_date) for stored in earlier)
    return choice


def _delivered(stored: Known | None) -> str:
    return stored.run_date if stored and not stored.is_bad and is_plausible(stored.run_date) else ""


def _date_before_reading(file: SourceFile, stored: Known | None, reason: Reason) -> tuple[str, bool]:
    is_archive = ARCHIVE_ENDING.search(file.uri)
    if label := outside_labels(file.uri, file.source.given, dict(file.sidecar.labels)).get("date"):
        keeps_stored_labels = stored and not file.source.given and stored.given != _NOTHING_GIVEN
        return label.value, not (keeps_stored_labels or is_archive)
    if stored and reason == "forced" and not is_archive:
        return stored.run_date, True
    return datetime.fromtimestamp(file.listed.modified, UTC).date().isoformat(), False
