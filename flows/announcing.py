"""Tells people and monitors what a call found. Nothing here fails the ingestion."""

from collections.abc import Sequence
from typing import NamedTuple

from ..tasks.dataset.commit import Dataset
from ..tasks.dataset.logbook import SourceOutcome
from ..tasks.errors import StorageError
from ..tasks.serve.alerts import Change, changes_since, open_among, send_alerts
from ..tasks.serve.listing import Finding, read_findings
from ..tasks.serve.prometheus import write_metrics
from .request import Request

_EVENTS = "prefect"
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
    told, changes = dict(before), []
    if request.alerts_env:
        told |= send_alerts(request.alerts_env, before, findings, warnings.append)
    if request.command in _FLOWS:
        changes, told[_EVENTS] = changes_since(before.get(_EVENTS, {}), findings), open_among(findings)
    if request.command == "forget":
        ids = {finding["finding_id"] for finding in findings}
        told = {
            audience: {own: about for own, about in known.items() if own in ids} for audience, known in told.items()
        }
    subjects = {finding["subject"] for finding in findings}
    resolutions = [
        own for own in dataset.manifest.resolutions if own.subject in subjects or request.command != "forget"
    ]
    if (told, resolutions) != (before, dataset.manifest.resolutions):
        dataset.commit(announced=told, resolutions=resolutions)
    try:
        if request.metrics_file:
            write_metrics(request.metrics_file, findings, sources, dataset.manifest.last_success)
    except StorageError as error:
        warnings.append(f"The metrics could not be written: {error}")
    return Announced([finding for finding in findings if finding["is_open"]], changes, warnings)
