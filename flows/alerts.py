"""Tells people and monitors what a call found. Nothing here fails the ingestion."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from ..tasks.dataset.commit import Dataset
from ..tasks.dataset.logbook import SourceOutcome
from ..tasks.errors import StorageError
from ..tasks.serve.alerts import Alerter, Change, Known, news_since
from ..tasks.serve.listing import Finding, read_findings
from ..tasks.serve.prometheus import write_metrics
from .request import Request

_EVENTS = "prefect"
_RECENT_DAYS = 7
_FLOWS = ("nightly", "backfill")


class Announced(NamedTuple):
    open_findings: list[Finding]
    changes: list[Change]  # since a flow last ran
    warnings: list[str]


def announce(dataset: Dataset, request: Request, sources: Sequence[SourceOutcome]) -> Announced:
    before, warnings = dataset.manifest.announced, list[str]()
    try:
        findings = read_findings(dataset.store)
    except StorageError as error:
        return Announced([], [], [f"The findings could not be read; try `fleetprof verify`: {error}"])
    today = datetime.now(UTC).date()

    def is_timely(finding: Finding) -> bool:
        """A call on part of the fleet may be of old data, or of a source that nobody else knows."""
        is_recent = finding["topic"] != "source" and (today - finding["last_date"]).days <= _RECENT_DAYS
        return request.is_whole_fleet or is_recent

    told, changes = dict[str, Known](before), list[Change]()
    if request.routes:
        told = Alerter(findings, is_timely, request.report_url, today, warnings.append).send(request.routes, before)
    if request.command in _FLOWS:
        changes, told[_EVENTS] = news_since(before.get(_EVENTS, {}), findings, is_timely, today)
    if request.command == "forget":
        _forget_records(dataset, findings, told)
    elif told != before:
        dataset.commit(announced=told)
    try:
        if request.metrics_file:
            write_metrics(
                request.metrics_file,
                findings,
                sources if request.is_whole_fleet else None,
                dataset.manifest.last_success,
            )
    except StorageError as error:
        warnings.append(f"The metrics could not be written: {error}")
    return Announced([finding for finding in findings if finding["is_open"]], changes, warnings)


def _forget_records(dataset: Dataset, findings: Sequence[Finding], told: Mapping[str, Known]) -> None:
    """What the manifest remembers of a finding goes with the finding, since it holds the subject's name."""
    ids, subjects = ({finding[name] for finding in findings} for name in ("finding_id", "subject"))
    # A resolution may be kept under a name that its subject no longer has.
    resolved = {(finding["topic"], finding["last_date"]) for finding in findings if finding["is_resolved"]}
    dataset.commit(
        announced={audience: {key: known[key] for key in known if key in ids} for audience, known in told.items()},
        resolutions=[
            resolution
            for resolution in dataset.manifest.resolutions
            if resolution.subject in subjects or (resolution.topic, resolution.last_date) in resolved
        ],
        snoozes=[snooze for snooze in dataset.manifest.snoozes if snooze.subject in subjects],
        known_ids=[known for known in dataset.manifest.known_ids or () if known.finding_id in ids],
    )
