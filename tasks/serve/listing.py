"""The table `findings`, as people read it."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import groupby
from typing import Any, Self

from ...schemas.findings import FINDINGS
from ..dataset.files import WHOLE, file_name, read_file
from ..dataset.manifest import FORMAT_VERSION, read_manifest
from ..display import counted, printable, shortened
from ..errors import UsageError
from ..storage.store import Store

Finding = Mapping[str, Any]

# To Slurm, ALL means every node. The other words stand in for a name that was not known.
_HOST_NAME = re.compile(r"(?!(?:all|localhost|none|null|unknown|\d+)$)[a-z0-9][\w.-]{0,252}", re.ASCII | re.IGNORECASE)
_NUMBERED = re.compile(r"(.*?)(\d{1,9})")


@dataclass(frozen=True)
class FindingFilter:
    """Each field is the values to keep; with none, all are."""

    team: Collection[str] = ()
    cluster: Collection[str] = ()
    kind: Collection[str] = ()
    severity: Collection[str] = ()

    def accepts(self, finding: Finding) -> bool:
        return all(not values or finding[name] in values for name, values in vars(self).items())

    def checked(self) -> Self:
        """A mistyped kind would silently match nothing."""
        kinds = []
        if self.kind:  # Only then is it worth loading the detectors.
            from ..derive.findings.detectors import DETECTORS

            kinds = sorted(detector.kind for detector in DETECTORS)
        for name, known in (("kind", kinds), ("severity", ["act", "watch"])):
            if unknown := set(getattr(self, name)) - set(known):
                raise UsageError(f"there is no {name} {min(unknown)!r}: choose from {', '.join(known)}")
        return self


def is_snoozed(finding: Finding, today: date) -> bool:
    return bool(finding["snoozed_until"] and today <= finding["snoozed_until"])


def read_findings(store: Store) -> list[Finding]:
    """In the order in which an operator works through them."""
    manifest, name = read_manifest(store)[0], file_name(FINDINGS, WHOLE, WHOLE)
    if manifest.format_version < FORMAT_VERSION:
        from .query.database import open_database, rows_of

        return list(rows_of(open_database(store, needed=[FINDINGS.name]), f"FROM {FINDINGS.name}"))
    has_any = any(name in receipt.files for receipt in manifest.undated.values())
    rows: list[Finding] = FINDINGS.conform(read_file(store, name)).to_pylist() if has_any else []
    return rows


def cost_in_words(finding: Finding) -> str:
    if hours := finding["lost_gpu_hours"]:
        whose = f", which names {finding['owner']} as the owner" if finding["owner"] else ""
        return f"It has cost {_figure(hours)} GPU-hours in the jobs timed by the {finding['cost_basis']}{whose}."
    if finding["is_open"] and (rate := finding["lost_gpus"]):
        return f"It costs {_figure(rate)} GPU-hours for each hour that the job runs."
    return ""


def finding_lines(findings: Sequence[Finding], limit: int | None, today: date) -> Iterator[str]:
    for finding in findings[:limit]:
        state = finding["severity"] if finding["is_open"] else "resolved" if finding["is_resolved"] else "closed"
        state += ", stale" if finding["is_stale"] else ""
        state += f", snoozed until {finding['snoozed_until']}" if is_snoozed(finding, today) else ""
        yield printable("  ".join(filter(None, [finding["finding_id"], state, finding["kind"], finding["cluster"]])))
        details = (
            finding["headline"],
            cost_in_words(finding),
            finding["is_open"] and finding["action"],
            finding["note"],
        )
        yield from (f"    {printable(detail)}" for detail in details if detail)
        yield ""
    left_out = len(findings) - len(findings[:limit])
    total = counted(sum(finding["is_open"] for finding in findings), "open finding")
    yield f"{total}; --limit left out {left_out:,}" if left_out else total


def nodes_to_drain(
    store: Store, findings: Sequence[Finding], warn: Callable[[str], None], is_of_one_cluster: bool
) -> str:
    """As a host list, without any name for which Slurm could drain another machine than the one that is meant."""
    names = {finding["subject"] for finding in findings if finding["should_drain"]}
    for name in sorted(name for name in names if not _HOST_NAME.fullmatch(name)):
        warn(f"{shortened(name)!r} should be drained, but is left out: it is not a host's name.")
        names.remove(name)
    for name in sorted(names & _in_several_clusters(store) if names and not is_of_one_cluster else ()):
        warn(f"{name} should be drained, but is left out: several clusters have such a node. Give --cluster.")
        names.remove(name)
    return host_list(names)


def _in_several_clusters(store: Store) -> set[str]:
    from .query.database import open_database, rows_of

    query = """
    SELECT subject FROM (SELECT subject, cluster FROM passed_checks UNION SELECT subject, cluster FROM symptoms)
    GROUP BY subject HAVING count(cluster) > 1
    """
    with open_database(store, needed=["passed_checks", "symptoms"]) as database:
        return {row["subject"] for row in rows_of(database, query)}


def host_list(nodes: Iterable[str]) -> str:
    """In Slurm's notation, as in `gpu[001-003,007],login`."""
    names = sorted(set(nodes), key=lambda name: (name.rstrip("0123456789"), len(name), name))
    parts = ((match[1], match[2]) if (match := _NUMBERED.fullmatch(name)) else (name, "") for name in names)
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
