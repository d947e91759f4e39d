"""Removes reports at their owner's word: their rows, their stored facts and their names."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date

from ..extract.report import ARCHIVE
from ..identity.placed import Placed
from ..identity.runs import runs_of
from .catalog import Catalog
from .commit import Dataset
from .index import Index
from .manifest import Pending
from .months import months_of
from .selection import Selection


@dataclass
class Forgotten:
    report_count: int = 0
    runs: Counter[str] = field(default_factory=Counter)  # by job, those that lose a report
    days: list[str] = field(default_factory=list)


def forget(dataset: Dataset, index: Index, selection: Selection, is_dry_run: bool = False) -> Forgotten:
    """The next commit makes it true, and the next publish removes the rows."""
    forgotten, last = Forgotten(), str(selection.until or date.max)
    for day in sorted(day for day, own in dataset.manifest.days.items() if own.has_reports and day <= last):
        catalog = Catalog(dataset, index)
        reports = sorted(catalog.reports(day).values(), key=lambda placed: placed.uri)
        if not (chosen := {placed.uri: placed for placed in _chosen(reports, selection)}):
            continue
        forgotten.report_count += sum(placed.report.status != ARCHIVE for placed in chosen.values())
        forgotten.runs.update(
            run.job for run in runs_of(reports) if any(r.placed.uri in chosen for r in run.renderings)
        )
        forgotten.days.append(day)
        if not is_dry_run:
            for placed in chosen.values():
                catalog.forget(placed)
            catalog.save()
    if not is_dry_run:
        dataset.update(Pending(garbage=months_of(forgotten.days)))
    return forgotten


def _chosen(reports: Sequence[Placed], selection: Selection) -> Iterator[Placed]:
    uris = {p.uri for p in reports if all(p.label(key) == value for key, value in selection.labels.items())}
    if selection.job or selection.run_id:
        runs = (run for run in runs_of(reports) if selection.run_id in (None, run.run_id))
        uris &= {
            r.placed.uri
            for run in runs
            if f"/{run.job}".endswith(f"/{selection.job or run.job}")
            for r in run.renderings
        }
        # A copy would take its original's place.
        uris |= {placed.uri for placed in reports if placed.duplicate_of in uris}
    return (placed for placed in reports if placed.uri in uris)
