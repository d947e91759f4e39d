"""Derives one part on a worker: stored facts in, one staged file for each table out."""

from collections.abc import Callable, Collection, Sequence
from typing import TypeVar

import pyarrow as pa

from ...schemas.common import OWNERS
from ...schemas.runs import REPORTS, RUNS
from ..derive.derivation import Tables, derive
from ..derive.describe import describe_reports, describe_runs, first_runs
from ..derive.gather import gathered
from ..derive.interpret import interpreted
from ..derive.registry import TABLES, of_scope
from ..digest import digest_of
from ..display import counted
from ..extract.packs import fetch_facts, unpack
from ..identity.hosts import aliases_of, node_named
from ..identity.placed import Placed
from ..identity.runs import Run, name_nodes, runs_of
from ..options import Rules
from ..readers.contract import Capture
from ..storage.store import Store
from .kept import Kept, kept_rows, of_absent_plugins
from .manifest import Files, Receipt
from .objects import load_object
from .units import Built, Unit, stage_unit, with_owners

Item = TypeVar("Item")

FACTS_LOST = "its stored facts are missing or damaged; the next run that lists the file reads it again"


def build_part(
    unit: Unit, reports_object: str | None, givers: Sequence[Files], store: Store, rules: Rules
) -> list[Built]:
    """A run that cannot be derived keeps its published rows, which may lie in the files of `givers`."""
    reports: list[Placed] = load_object(store, reports_object, list[Placed]) if reports_object else []
    part = _Part(unit.partition, rules)
    faults = part.load(store, reports)
    lost = [placed.report for placed in reports if faults.get(placed.uri) == FACTS_LOST]

    def attempt() -> tuple[Kept, list[Run], Tables]:
        kept = kept_rows(store, [unit.published, *givers], reports, faults)
        runs = part.runs([p for p in reports if p.uri not in faults and p.uri not in kept.runs], kept.runs.values())
        return kept, runs, part.tables(runs)

    try:
        kept, runs, tables = attempt()
    except _Broke:
        faults |= part.culprits([placed for placed in reports if placed.uri not in faults])
        kept, runs, tables = attempt()
    failures = {uri: cause for uri, cause in faults.items() if uri not in kept.runs}
    tables[REPORTS.name] = describe_reports(reports, kept.runs | first_runs(runs), failures, rules.hosts)
    owners = [tables.get(OWNERS.name, OWNERS.empty()), kept.tables.get(RUNS.name, OWNERS.empty())]
    tables = with_owners(tables, pa.concat_tables(own.select(OWNERS.schema.names) for own in owners))
    for name, rows in kept.tables.items():
        tables[name] = pa.concat_tables([TABLES[name].conform(tables[name]), rows]) if name in tables else rows

    built = stage_unit(
        store, unit, tables, of_absent_plugins(store, unit, {*kept.runs.values(), *(r.run_id for r in runs)})
    )
    names = sorted(part.mapped_names)
    # Lost facts stay lost, but a derivation's error may pass.
    built.receipt = Receipt(
        unit.digest(rules.hosts, names) if len(faults) == len(lost) else "", built.receipt.files, names
    )
    built.failures, built.lost = failures, [report.archive or report.uri for report in lost]
    if held := sorted(faults.keys() & kept.runs.keys()):
        built.error = (
            f"{counted(len(set(kept.runs.values())), 'run')} of {unit.partition} kept the rows published earlier: "
            f"{held[0].removeprefix('file://')}: {faults[held[0]]}"
        )
    return [built]


class _Broke(Exception):
    """A derivation raised. The message says so of a report."""


class _Part:
    def __init__(self, day: str, rules: Rules) -> None:
        self._day = day
        self._rules = rules
        self._captures: dict[str, list[Capture]] = {}
        self.mapped_names: set[str] = set()

    def load(self, store: Store, reports: Sequence[Placed]) -> dict[str, str]:
        """Returns, by URI, why a report's facts cannot be used."""
        places = {placed.uri: placed.report.facts for placed in reports if placed.is_counted and placed.report.facts}
        stored, faults = fetch_facts(store, list(places.values())), {}
        for uri, at in places.items():
            if at not in stored:
                faults[uri] = FACTS_LOST
                continue
            try:
                self._captures[uri] = [interpreted(own, self._rules.patterns) for own in unpack(at, stored.pop(at))]
            except MemoryError:
                raise
            except Exception as error:
                faults[uri] = _cause(error)
        for placed in reports if self._rules.hosts else ():
            self.mapped_names.update(aliases_of(placed.label("node"), placed.label("pod")))
        return faults

    def runs(self, reports: Sequence[Placed], taken_ids: Collection[str] = ()) -> list[Run]:
        runs, taken = runs_of(reports), set(taken_ids)
        for run in runs:
            while run.run_id in taken:
                run.run_id = digest_of(run.run_id)
            self.mapped_names.update(name_nodes(run, self._rules.hosts))
        return runs

    def tables(self, runs: Sequence[Run]) -> Tables:
        try:
            inputs = gathered(runs, self._captures, self._node_named) | describe_runs(runs, self._captures)
            return derive(of_scope("run"), inputs, self._rules.thresholds) if runs else {}
        except MemoryError:
            raise
        except Exception as error:
            raise _Broke(_cause(error)) from error

    def culprits(self, reports: Sequence[Placed]) -> dict[str, str]:
        """By URI, the reports that break a derivation: alone if that is enough, else with their whole run."""
        culprits: dict[str, str] = {}
        for runs, _ in _breaking(self.runs(reports), self.tables):
            own = list({r.placed.uri: r.placed for run in runs for r in run.renderings}.values())
            for some, cause in _breaking(own, lambda some: self.tables(self.runs(some))):
                culprits |= {placed.uri: cause for placed in some}
        return culprits

    def _node_named(self, host: str) -> str:
        self.mapped_names.update(aliases_of(host, None) if self._rules.hosts else ())
        return node_named(host, None, self._rules.hosts, self._day) or host


def _breaking(items: Sequence[Item], attempt: Callable[[Sequence[Item]], object]) -> list[tuple[Sequence[Item], str]]:
    """By halving, the smallest groups of items that `attempt` breaks on, with the cause."""
    try:
        attempt(items)
    except _Broke as broke:
        middle = len(items) // 2
        smaller = _breaking(items[:middle], attempt) + _breaking(items[middle:], attempt) if middle else []
        return smaller or [(items, str(broke))]
    return []


def _cause(error: Exception) -> str:
    return f"its tables could not be derived: {type(error).__name__}: {str(error).partition(chr(10))[0][:300]}"
