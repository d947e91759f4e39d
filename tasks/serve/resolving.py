"""Turns findings into the records that the dataset keeps of them: resolutions, and ids from before an upgrade."""

from collections.abc import Sequence

from ..dataset.manifest import KnownId, Resolution
from ..display import printable
from ..errors import UsageError
from ..storage.store import Store
from .listing import Finding, read_findings

_NOTE_LENGTH = 2000
_LATEST_RUNS = """
SELECT finding_id, run_id, evidence_date AS run_date FROM findings JOIN finding_runs USING (finding_id)
WHERE run_id = latest_run_id AND list_contains($ids, finding_id)
"""


def resolution_of(store: Store, finding_id: str, note: str | None, is_accepted: bool) -> tuple[Resolution, str]:
    """With the finding's headline."""
    finding = next((finding for finding in read_findings(store) if finding["finding_id"] == finding_id), None)
    if finding is None or not finding["is_open"]:
        raise UsageError(f"no open finding has the id {finding_id!r}: `fleetprof findings` lists them")
    if is_accepted and finding["kind"] != "regression":
        raise UsageError(f"--accept is for regressions, and {finding_id} is of the kind {finding['kind']}")
    resolution = Resolution(
        **_references(store, [finding])[0],
        is_accepted=is_accepted,
        note=note and printable(note)[:_NOTE_LENGTH],
        last_seen_at=finding["last_seen_at"],
        last_uptime_ns=finding["last_uptime_ns"],
    )
    return resolution, finding["headline"]


def carried_over(store: Store, resolutions: Sequence[Resolution]) -> tuple[list[Resolution], list[KnownId]]:
    """For findings that an earlier release derived: its resolutions with their whole references, and its ids."""
    findings = read_findings(store)
    references = _references(store, findings)
    by_key = {(row["topic"], row["subject"], row["last_date"]): row for row in references}
    completed = [
        Resolution(**reference, is_accepted=old.is_accepted, note=old.note)
        if (reference := by_key.get((old.topic, old.subject, old.last_date))) and not old.last_seen_at
        else old
        for old in resolutions
    ]
    known_ids = [
        KnownId(**reference, finding_id=finding["finding_id"], first_date=finding["first_date"])
        for finding, reference in zip(findings, references, strict=True)
    ]
    return completed, known_ids


def _references(store: Store, findings: Sequence[Finding]) -> list[Finding]:
    if not findings:
        return []
    from .query.database import blaming_files, open_database, rows_of

    with blaming_files(store), open_database(store, needed=["findings", "finding_runs"]) as database:
        runs = rows_of(database, _LATEST_RUNS, ids=[finding["finding_id"] for finding in findings])
    with (
        blaming_files(store),
        open_database(store, {str(run["run_date"]) for run in runs}, needed=["run_reports"]) as database,
    ):
        rows = rows_of(database, "SELECT run_id, min(report_id) AS report_id FROM run_reports GROUP BY run_id")
    reports = {row["run_id"]: row["report_id"] for row in rows}
    latest = {run["finding_id"]: {"run_date": run["run_date"], "report_id": reports.get(run["run_id"])} for run in runs}
    names = ("topic", "subject", "last_date", "cluster", "job", "rank")
    return [{name: finding[name] for name in names} | latest.get(finding["finding_id"], {}) for finding in findings]
