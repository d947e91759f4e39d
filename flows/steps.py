"""The pipeline's steps. Each can be stopped anywhere and run again, and each result carries its counts."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date, timedelta
from functools import partial
from typing import Literal, NamedTuple

from ..tasks.dataset.commit import Dataset
from ..tasks.dataset.forget import forget
from ..tasks.dataset.logbook import SourceOutcome
from ..tasks.dataset.publish import Published, publish
from ..tasks.dataset.verify import plan_repair
from ..tasks.dates import is_plausible
from ..tasks.display import counted, listed, shortened
from ..tasks.errors import StorageError
from ..tasks.serve.alerts import Change
from ..tasks.serve.report.deliver import closing_words, deliver_report
from ..tasks.serve.resolving import carried_over
from ..tasks.workers import WorkerDied, Workers
from .announcing import announce
from .progress import Progress
from .request import Request

_FINDINGS_LISTED = 5


class Recovered(NamedTuple):
    counts: Mapping[str, int]


class Reported(NamedTuple):
    findings: list[str]
    warnings: list[str]
    changes: list[Change]

    @property
    def counts(self) -> Mapping[str, int]:
        return {"findings": len(self.findings), "warnings": len(self.warnings), "changes": len(self.changes)}


def recover(dataset: Dataset, request: Request) -> Recovered:
    """Takes up the call's settings, and plans a repair if asked to."""
    if dataset.manifest.known_ids is None:
        dataset.update(known_ids=[])
        with suppress(StorageError):  # Damaged findings are derived anew, with ids of their own.
            resolutions, known_ids = carried_over(dataset.store, dataset.manifest.resolutions)
            dataset.update(resolutions=resolutions, known_ids=known_ids)
    if request.repair:
        plan_repair(dataset)
    resolutions = [*dataset.manifest.resolutions, *filter(None, [request.resolution])]
    dataset.update(rules=request.rules or dataset.manifest.rules, resolutions=list(dict.fromkeys(resolutions)))
    return Recovered({"dates left open": len(dataset.manifest.stale_days)})


def derive(dataset: Dataset, request: Request, workers: Workers, progress: Progress) -> Published:
    """Also removes what is to be forgotten."""
    if request.to_forget and (forgotten := forget(dataset, request.to_forget)).days:
        progress.say(
            f"Forgetting {counted(forgotten.report_count, 'report')} of {counted(len(forgotten.days), 'date')}"
        )
    return publish(dataset, workers)


def report(
    dataset: Dataset, days: Sequence[str], request: Request, sources: Sequence[SourceOutcome], workers: Workers
) -> Reported:
    still_open, changes, warnings = announce(dataset, request, sources)
    lines = [finding["headline"] for finding in still_open[:_FINDINGS_LISTED]]
    if more := still_open[_FINDINGS_LISTED:]:
        lines.append(f"`fleetprof findings` lists {len(more):,} more.")
    if unlisted := [shortened(finding["subject"]) for finding in more if finding["should_drain"]]:
        lines.append(f"Among those, {listed(unlisted)} should be drained.")
    held = sorted(day for day, own in dataset.manifest.days.items() if own.has_reports and is_plausible(day))
    touched = sorted(set(days).intersection(held))
    said: dict[Literal["notes", "warnings"], list[str]] = {"notes": lines, "warnings": warnings}
    for kind, words in workers.map(partial(closing_words, dataset.store, held, touched), said if touched else ()):
        said[kind] += () if isinstance(words, WorkerDied) else words
    if request.report:
        since = date.fromisoformat(held[-1]) - timedelta(request.report_days - 1) if held else None
        deliver_report(dataset.store, request.report, since, None)
    return Reported(lines, warnings, changes)
