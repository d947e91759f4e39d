"""Works out which units are stale, and lays them out as one graph of tasks."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import date
from functools import partial
from typing import NamedTuple, TypeVar

from .. import identity
from ..derive import interpret, registry
from ..derive.derivation import Derivation, Scope, Tables, recipe_of
from ..derive.registry import TABLES, of_scope
from ..digest import digest_of
from ..errors import NotFound, PipelineError
from ..identity.models import Model
from ..identity.run_dates import is_plausible
from ..options import Rules
from ..workers import Task, WorkerDied
from .build import Inputs, build_dates, build_models, inputs_of
from .build_part import build_part
from .commit import Dataset
from .files import WHOLE, Staged, partition_of, table_of
from .manifest import Files, Ledger, Receipt
from .parts import is_part
from .units import Built, Unit

Build = Callable[..., list[Built]]
Item = TypeVar("Item")

_SCOPES_DERIVED_TOGETHER: tuple[Scope, ...] = ("run", "date", "model")
_WINDOW_DAYS_AT_ONCE = 32
_MODELS_AT_ONCE = 16


class Step(NamedTuple):
    units: Sequence[Unit]
    task: Task


def recipes(rules: Rules) -> dict[str, str]:
    """For each kind of unit, a digest of the code and the settings that its rows depend on."""
    by_kind: dict[str, str] = {
        scope: recipe_of(of_scope(scope), rules.thresholds) for scope in _SCOPES_DERIVED_TOGETHER
    }
    alone = {own.name: recipe_of([own], rules.thresholds) for own in (*of_scope("window"), *of_scope("history"))}
    later = {table.name for own in registry.DERIVATIONS if own.scope != "run" for table in own.outputs}
    stated = {name: table.schema.names for name, table in TABLES.items() if name not in later}
    of_runs = digest_of(by_kind["run"], identity.VERSION, interpret.VERSION, rules.patterns, stated)
    return {**by_kind, **alone, "run": of_runs}


class Plan:
    """A unit is stale if its receipt has another digest, or if a unit that it reads is stale."""

    def __init__(self, dataset: Dataset, days: Collection[str], models: Sequence[Model]) -> None:
        """For these run dates and what reads them, and for the models, which are all that there are."""
        self._dataset, self._manifest = dataset, dataset.manifest
        self._recipes = recipes(dataset.manifest.rules)
        self._writers: dict[tuple[str, str], set[str]] = defaultdict(set)  # by date and table, the steps that write it
        self._dates = [day for day, own in sorted(self._manifest.days.items()) if own.has_reports and is_plausible(day)]
        self.steps: dict[str, Step] = {}
        self.ledgers: dict[str, Ledger] = {}
        self._load(_within(self._manifest.days, days, range(-1, 2)))
        for day in sorted(days):
            self._add_parts(day)
            self._add_dates("date", of_scope("date"), [day])
        for derivation in of_scope("window"):
            changed = {*days, *(day for day, table in self._writers if table in derivation.inputs)}
            reached = _within(self._manifest.days, changed, range(-derivation.later_days, derivation.window_days + 1))
            for some in _chunks(reached, _WINDOW_DAYS_AT_ONCE):
                self._add_dates(derivation.name, [derivation], some)
        for derivation in of_scope("history"):
            self._add_history(derivation)
        self._add_models(models)

    def _add_parts(self, day: str) -> None:
        ledger, near = self.ledgers[day], _within(self.ledgers, [day], range(-1, 2))
        givers = {(d, name): self.ledgers[d].receipts[name].files for d in near for name in self.ledgers[d].giving}
        later = {table.name for own in registry.DERIVATIONS if own.scope != "run" for table in own.outputs}
        for name in sorted(ledger.parts.keys() | filter(is_part, ledger.receipts)):
            unit, is_stale = self._unit(day, name, self._recipes["run"], ledger.parts.get(name))
            if is_stale:
                others = [files for place, files in givers.items() if place != (day, name)]
                build = partial(
                    build_part, unit, ledger.parts.get(name), others, self._dataset.store, self._manifest.rules
                )
                self._add(f"part-{day}-{name[-2:]}", [unit], build, (), TABLES.keys() - later)

    def _add_dates(self, name: str, derivations: Sequence[Derivation], days: Sequence[str]) -> None:
        around = range(-derivations[0].window_days, derivations[0].later_days + 1)
        read, tables = _within(self._manifest.days, days, around), inputs_of(derivations)
        self._load(read)
        changed = [day for day in read if self._needs([day], tables)]
        reached = set(_within(days, changed, range(-around[-1], -around[0] + 1)))
        planned = (self._unit(day, name, self._recipes[name]) for day in days)
        if units := [unit for unit, is_stale in planned if is_stale or unit.day in reached]:
            self._add_reader(f"{name}-{units[0].day}", units, derivations, read, {})

    def _add_history(self, derivation: Derivation) -> None:
        given = {name: rows for name, rows in self._manifest.tables().items() if name in derivation.inputs}
        logs = {name: record for name, record in self._manifest.files.items() if table_of(name) in derivation.inputs}
        inputs = self._recipes[derivation.name], self._dates, logs, [rows.to_pylist() for rows in given.values()]
        unit, is_stale = self._unit(WHOLE, derivation.name, *inputs)
        if is_stale or self._needs(self._manifest.days, derivation.inputs):
            self._load(self._manifest.days)
            self._add_reader(derivation.name, [unit], [derivation], sorted(self._manifest.days), given, logs)

    def _add_models(self, models: Sequence[Model]) -> None:
        by_key = {model.key: model for model in models}
        keys = by_key.keys() | (self._manifest.undated.keys() - self._recipes.keys())
        planned = (self._unit(key, "model", self._recipes["model"], by_key.get(key)) for key in sorted(keys))
        for units in _chunks([unit for unit, is_stale in planned if is_stale], _MODELS_AT_ONCE):
            own = {unit.partition: by_key[unit.partition] for unit in units if unit.partition in by_key}
            build = partial(build_models, units, own, self._dataset.store, self._manifest.rules.thresholds)
            self._add(f"models-{units[0].partition}", units, build, (), ())

    def _add_reader(
        self,
        key: str,
        units: Sequence[Unit],
        derivations: Sequence[Derivation],
        days: Sequence[str],
        given: Tables,
        logs: Files | None = None,
    ) -> None:
        """A step that reads the published tables of these dates, or their staged replacements."""
        tables = inputs_of(derivations)
        published = {
            (day, name): Staged(files, {})
            for day in days
            for name, receipt in self.ledgers[day].receipts.items()
            if (files := {file: record for file, record in receipt.files.items() if table_of(file) in tables})
        }
        published |= {(partition_of(name), name): Staged({name: record}, {}) for name, record in (logs or {}).items()}
        store, thresholds = self._dataset.store, self._manifest.rules.thresholds
        build = partial(
            build_dates,
            units,
            [unit.day for unit in units if unit.day] or self._dates,
            [own.name for own in derivations],
            given,
            store=store,
            thresholds=thresholds,
        )
        outputs = [table.name for own in derivations for table in own.outputs]
        self._add(key, units, partial(_with_inputs, build, published), self._needs(days, tables), outputs)

    def _add(self, key: str, units: Sequence[Unit], build: Build, needs: Sequence[str], outputs: Iterable[str]) -> None:
        self.steps[key] = Step(units, Task(partial(_guarded, build, units), needs))
        for table in outputs:
            for unit in units:
                self._writers[unit.day, table].add(key)

    def _needs(self, days: Iterable[str], tables: Sequence[str]) -> list[str]:
        return sorted({key for day in days for table in tables for key in self._writers.get((day, table), ())})

    def _unit(self, partition: str, name: str, *inputs: object) -> tuple[Unit, bool]:
        """With whether its receipt has another digest."""
        unit = Unit(partition, name, digest_of(*inputs), {})
        receipt = (self.ledgers[unit.day].receipts if unit.day else self._manifest.undated).get(unit.key, Receipt())
        is_stale = receipt.digest != unit.digest(self._manifest.rules.hosts, receipt.mapped_names)
        return unit._replace(published=receipt.files), is_stale

    def _load(self, days: Iterable[str]) -> None:
        self.ledgers |= self._dataset.ledgers(day for day in days if day not in self.ledgers)


def _with_inputs(
    build: Callable[[Inputs], list[Built]], published: Inputs, *needs: list[Built] | WorkerDied
) -> list[Built]:
    built = (own for need in needs if not isinstance(need, WorkerDied) for own in need)
    return build({**published, **{(own.unit.partition, own.unit.name): own.staged for own in built}})


def _guarded(build: Build, units: Sequence[Unit], *needs: list[Built]) -> list[Built]:
    """A unit that fails keeps its files, and costs no other."""
    try:
        return build(*needs)
    except Exception as error:
        cause = str(error) if isinstance(error, PipelineError) else f"{type(error).__name__}: {error}"
        cure = "; `fleetprof verify --repair` rebuilds it" * isinstance(error, NotFound)
        return [Built.failed(unit, cause.partition("\n")[0][:500] + cure) for unit in units]


def _within(days: Iterable[str], of: Iterable[str], offsets: range) -> list[str]:
    """The `days` that lie at one of these offsets from a date in `of`."""
    ordinals = (date.fromisoformat(day).toordinal() for day in of)
    reached = {ordinal + offset for ordinal in ordinals for offset in offsets}
    return sorted(day for day in days if date.fromisoformat(day).toordinal() in reached)


def _chunks(items: Sequence[Item], size: int) -> list[Sequence[Item]]:
    return [items[start : start + size] for start in range(0, len(items), size)]
