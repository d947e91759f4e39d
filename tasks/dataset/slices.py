"""Runs the derivations over some whole families of a date, and finds the reports that break them."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from ..derive.derivation import Tables, derive
from ..derive.describe import describe_runs
from ..derive.gather import gathered, with_host_names
from ..derive.interpret import interpreted
from ..derive.pools import Pool, Pooled
from ..derive.registry import of_scope
from ..digest import digest_of
from ..extract.packs import fetch_facts, unpack
from ..extract.report import StoredAt
from ..identity.hosts import aliases_of, node_named
from ..identity.placed import Placed
from ..identity.runs import Run, name_nodes, runs_of
from ..options import Rules
from ..storage.store import Store

Item = TypeVar("Item")

FACTS_LOST = "its stored facts are missing or damaged; the next run that lists the file reads it again"


class Broke(Exception):
    """A derivation raised. The message says so of a report."""


@dataclass
class Slice:
    reports: Sequence[Placed]  # counted ones, of one date
    rules: Rules
    taken_ids: Collection[str]
    # It adds to these two, which are its part's.
    faults: dict[str, str]
    mapped_names: set[str]
    captures: dict[StoredAt | None, list[Pooled]] = field(default_factory=dict)

    def load(self, stored: dict[StoredAt, bytes]) -> None:
        pool = Pool()
        for placed, at in ((placed, placed.report.facts) for placed in self.reports):
            if at is None or at not in stored:
                self.faults[placed.uri] = FACTS_LOST
                continue
            try:
                captures = (interpreted(own, self.rules.patterns) for own in unpack(at, stored[at]))
                self.captures[at] = [pool.add(with_host_names(own, self._node_named)) for own in captures]
            except MemoryError:
                raise
            except Exception as error:
                self.faults[placed.uri] = _cause(error)
        pool.close()

    def runs(self, reports: Sequence[Placed] | None = None) -> list[Run]:
        runs = runs_of([placed for placed in reports or self.reports if placed.uri not in self.faults])
        for run in runs:
            while run.run_id in self.taken_ids:
                run.run_id = digest_of(run.run_id)
            self.mapped_names.update(name_nodes(run, self.rules.hosts))
        return runs

    def blame(self) -> bool:
        """Notes the reports that break a derivation: alone if that is enough, else with their whole run."""

        def attempt(runs: Sequence[Run]) -> Tables:
            return tables_of([(self, runs)], self.rules)

        culprits: dict[str, str] = {}
        for runs, _ in _breaking(self.runs(), attempt):
            own = list({r.placed.uri: r.placed for run in runs for r in run.renderings}.values())
            for some, cause in _breaking(own, lambda some: attempt(self.runs(some))):
                culprits |= {placed.uri: cause for placed in some}
        self.faults |= culprits
        return bool(culprits)

    def _node_named(self, host: str) -> str:
        self.mapped_names.update(aliases_of(host, None) if self.rules.hosts else ())
        return node_named(host, None, self.rules.hosts, self.reports[0].run_date) or host


def load_slices(store: Store, slices: Sequence[Slice]) -> None:
    stored = fetch_facts(store, [p.report.facts for own in slices for p in own.reports if p.report.facts])
    for own in slices:
        own.load(stored)


def tables_of(runs_by_slice: Sequence[tuple[Slice, Sequence[Run]]], rules: Rules) -> Tables:
    runs = [run for _, own in runs_by_slice for run in own]
    captures = {at: loaded for own, _ in runs_by_slice for at, loaded in own.captures.items()}
    try:
        inputs = gathered(runs, captures) | describe_runs(runs, captures)
        return derive(of_scope("run"), inputs, rules.thresholds) if runs else {}
    except MemoryError:
        raise
    except Exception as error:
        raise Broke(_cause(error)) from error


def _breaking(items: Sequence[Item], attempt: Callable[[Sequence[Item]], object]) -> list[tuple[Sequence[Item], str]]:
    """By halving, the smallest groups of items that `attempt` breaks on, with the cause."""
    try:
        attempt(items)
    except Broke as broke:
        middle = len(items) // 2
        smaller = _breaking(items[:middle], attempt) + _breaking(items[middle:], attempt) if middle else []
        return smaller or [(items, str(broke))]
    return []


def _cause(error: Exception) -> str:
    return f"its tables could not be derived: {type(error).__name__}: {str(error).partition(chr(10))[0][:300]}"
