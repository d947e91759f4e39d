"""Turns findings into the records that the dataset keeps of them: resolutions, snoozes, and older ids."""

from collections.abc import Sequence
from datetime import date

from ..dataset.manifest import KnownId, Resolution, Snooze
from ..display import job_title, listed, printable
from ..errors import UsageError
from ..sources.sources import expand_nodes
from ..storage.store import Store
from .listing import Finding, read_findings

_NOTE_LENGTH = 2000
_LATEST_RUNS = """
SELECT finding_id, run_id, evidence_date AS run_date FROM findings JOIN finding_runs USING (finding_id)
WHERE run_id = latest_run_id AND list_contains($ids, finding_id)
"""


def named_findings(store: Store, names: Sequence[str], cluster: str | None) -> list[Finding]:
    """The open findings with these ids, or about these nodes or jobs. A name may be a Slurm host list."""
    still_open = [f for f in read_findings(store) if f["is_open"] and cluster in (None, f["cluster"])]
    found: dict[str, Finding] = {}
    for given in names:
        for name in [given] if _named(still_open, given) or "[" not in given else expand_nodes(given):
            if not (findings := _named(still_open, name)):
                raise UsageError(f"no open finding has the id or subject {name!r}: `fleetprof findings` lists them")
            if len({(finding["subject"], finding["cluster"]) for finding in findings}) > 1:
                ids = listed([finding["finding_id"] for finding in findings])
                raise UsageError(f"{name!r} names several nodes or jobs: give --cluster, or choose among {ids}")
            found |= {finding["finding_id"]: finding for finding in findings}
    return list(found.values())


def _named(findings: Sequence[Finding], name: str) -> list[Finding]:
    """By id or subject; or else by what the list shows of a subject, in any letter case."""
    exact = [finding for finding in findings if name in (finding["finding_id"], finding["subject"])]
    return exact or [finding for finding in findings if name.casefold() == job_title(finding["subject"]).casefold()]


def resolutions_of(
    store: Store, findings: Sequence[Finding], note: str | None, is_accepted: bool, today: date
) -> list[Resolution]:
    if is_accepted and (other := next((finding for finding in findings if finding["kind"] != "regression"), None)):
        raise UsageError(f"--accept is for regressions, and {other['finding_id']} is of the kind {other['kind']}")
    return [
        Resolution(
            **reference,
            is_accepted=is_accepted,
            note=_note(note, finding),
            last_seen_at=finding["last_seen_at"],
            last_uptime_ns=finding["last_uptime_ns"],
            resolved_on=today,
        )
        for finding, reference in zip(findings, _references(store, findings), strict=True)
    ]


def snoozes_of(store: Store, findings: Sequence[Finding], note: str | None, until: date) -> list[Snooze]:
    return [
        Snooze(
            **reference, until=until, severity=finding["severity"], faults=finding["faults"], note=_note(note, finding)
        )
        for finding, reference in zip(findings, _references(store, findings), strict=True)
    ]


def _note(note: str | None, finding: Finding) -> str | None:
    """With no new note, a finding keeps the one that it has."""
    return printable(note)[:_NOTE_LENGTH] if note else finding["note"]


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
