"""The table `findings`, as people read it."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from ...schemas.findings import FINDINGS
from ..dataset.files import WHOLE, file_name, read_file
from ..dataset.manifest import FORMAT_VERSION, Resolution, read_manifest
from ..display import counted, printable
from ..errors import PipelineError, WrongCall
from ..storage.store import Store

Finding = Mapping[str, Any]

_NOTE_LENGTH = 2000
_NUMBERED = re.compile(r"(.*?)(\d{1,9})")


def read_findings(store: Store) -> list[Finding]:
    """The open ones first, and the most costly first among them."""
    manifest, name = read_manifest(store)[0], file_name(FINDINGS, WHOLE, WHOLE)
    if manifest.format_version < FORMAT_VERSION:
        from .query.database import open_database, rows_of

        return list(rows_of(open_database(store, needed=[FINDINGS.name]), f"FROM {FINDINGS.name}"))
    has_any = any(name in receipt.files for receipt in manifest.undated.values())
    rows: list[Finding] = FINDINGS.conform(read_file(store, name)).to_pylist() if has_any else []
    return rows


def resolution_of(store: Store, finding_id: str, note: str | None, is_accepted: bool) -> tuple[Resolution, str]:
    """With the finding's headline."""
    finding = next((own for own in read_findings(store) if own["finding_id"] == finding_id), None)
    if finding is None or not finding["is_open"]:
        raise WrongCall(f"no open finding has the id {finding_id!r}: `fleetprof findings` lists them")
    if is_accepted and finding["kind"] != "regression":
        raise WrongCall(f"--accept is for regressions, and {finding_id} is of the kind {finding['kind']}")
    text = note and printable(note)[:_NOTE_LENGTH]
    return Resolution(finding["topic"], finding["subject"], finding["last_date"], is_accepted, text), finding[
        "headline"
    ]


def cost_in_words(finding: Finding) -> str:
    if hours := finding["lost_gpu_hours"]:
        whose = f", which names {finding['owner']} as the owner" * bool(finding["owner"])
        return f"It has cost {_figure(hours)} GPU-hours in the jobs timed by the {finding['cost_basis']}{whose}."
    return (
        f"It costs {_figure(rate)} GPU-hours for each hour that the job runs." if (rate := finding["lost_gpus"]) else ""
    )


def finding_lines(findings: Sequence[Finding]) -> Iterator[str]:
    for finding in findings:
        state = finding["severity"] if finding["is_open"] else "resolved" if finding["is_resolved"] else "closed"
        yield f"{finding['finding_id']}  {state}{', stale' * finding['is_stale']}  {finding['kind']}"
        details = (
            finding["headline"],
            cost_in_words(finding),
            finding["is_open"] and finding["action"],
            finding["note"],
        )
        yield from (f"    {printable(detail)}" for detail in details if detail)
        yield ""
    yield counted(sum(finding["is_open"] for finding in findings), "open finding")


def host_list(nodes: Iterable[str]) -> str:
    """In Slurm's notation, as in `gpu[001-003,007],login`. A name that a shell or Slurm would misread is refused."""
    names = sorted(set(nodes), key=lambda name: (name.rstrip("0123456789"), len(name), name))
    if odd := [name for name in names if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", name, re.ASCII)]:
        raise PipelineError(f"{odd[0]!r} is not a host's name, so it cannot be in a host list")
    parts = ((own[1], own[2]) if (own := _NUMBERED.fullmatch(name)) else (name, "") for name in names)
    lists = []
    for (prefix, width), same in groupby(parts, lambda part: (part[0], len(part[1]))):
        numbers = [number for _, number in same]
        spans = [
            [n for _, n in span] for _, span in groupby(enumerate(numbers), lambda pair: int(pair[1] or 0) - pair[0])
        ]
        ranges = ",".join(f"{span[0]}-{span[-1]}" if span[1:] else span[0] for span in spans)
        lists.append(f"{prefix}[{ranges}]" if width and numbers[1:] else prefix + ranges)
    return ",".join(lists)


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"
