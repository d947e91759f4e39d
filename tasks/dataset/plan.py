"""Works out which units are stale, and lays them out as one graph of tasks."""

from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Sequence
from datetime import date
from functools import partial
from itertools import repeat
from typing import NamedTuple, TypeVar

from .. import identity
from ..derive import interpret, registry
from ..derive.derivation import Derivation, Scope, Tables, recipe_of
from ..derive.registry import TABLES, of_scope
from ..digest import digest_of
from ..identity.models import Model
from ..identity.run_dates import is_plausible
from ..options import MIB, Rules
from ..workers import Task
from .build import DatesJob, Inputs, build_dates, derive_shard, inputs_of, stage_shards
from .build_model import build_models
from .build_part import Order, build_parts
from .commit import Dataset
from .files import WHOLE, Staged, partition_of, table_of
from .manifest import Files, Ledger, Receipt
from .parts import WEIGHT_AT_ONCE, is_part
from .units import Built, Unit, guarded

Build = Callable[..., list[Built]]
Item = TypeVar("Item")

_SCOPES_DERIVED_TOGETHER: tuple[Scope, ...] = ("run", "date", "model")
_DATES_AT_ONCE = 64
_DATES_WEIGHT_AT_ONCE = 4096 * MIB  # of facts, of which the tables that span dates read a small share
_ROWS_PER_SHARD = 1_000_000
_WEIGHT_PER_ROW = 50_000
_MODELS_AT_ONCE = 16


class Step(NamedTuple):
    units: Sequence[Unit]  # none if it only feeds another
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
        self._add_parts(sorted(days))
        self._add_dates("date", of_scope("date"), sorted(days))
        for derivation in of_scope("window"):
            changed = {*days, *(day for day, table in self._writers if table in derivation.inputs)}
            reached = _within(self._manifest.days, changed, range(-derivation.later_days, derivation.window_days + 1))
            self._add_dates(derivation.name, [derivation], reached)
        for derivation in of_scope("history"):
            self._add_history(derivation)
        self._add_models(models)

    def _add_parts(self, days: Sequence[str]) -> None:
        later = {table.name for own in registry.DERIVATIONS if own.scope != "run" for table in own.outputs}
        outputs = [table for own in of_scope("run") for table in own.outputs if table.name in TABLES]
        can_share = all("run_id" in table.schema.names for table in outputs)  # Or parts' rows cannot be told apart.
        orders = [order for day in days for order in self._stale_parts(day)]
        weights = [self.ledgers[own.unit.day].weights.get(own.unit.name, 0) for own in orders]
        for some in _chunks(orders, _DATES_AT_ONCE if can_share else 1, weights, WEIGHT_AT_ONCE):
            build = partial(build_parts, some, self._dataset.store, self._manifest.rules)
            key = f"part-{some[0].unit.day}-{some[0].unit.name[-2:]}"
            self._add(key, [order.unit for order in some], build, (), TABLES.keys() - later)

    def _stale_parts(self, day: str) -> Iterator[Order]:
        ledger, near = self.ledgers[day], _within(self.ledgers, [day], range(-1, 2))
        givers = {(d, name): self.ledgers[d].receipts[name].files for d in near for name in self.ledgers[d].giving}
        for name in sorted(ledger.parts.keys() | filter(is_part, ledger.receipts)):
            unit, is_stale = self._unit(day, name, self._recipes["run"], ledger.parts.get(name))
            if is_stale:
                yield Order(unit, ledger.parts.get(name), [files for at, files in givers.items() if at != (day, name)])

    def _add_dates(self, name: str, derivations: Sequence[Derivation], days: Sequence[str]) -> None:
        around, tables = range(-derivations[0].window_days, derivations[0].later_days + 1), inputs_of(derivations)
        self._load(days)
        changed = {day for day, table in self._writers if day and table in tables}
        reached = set(_within(set(days), changed, range(-around[-1], -around[0] + 1)))
        planned = (self._unit(day, name, self._recipes[name]) for day in days)
        units = [unit for unit, is_stale in planned if is_stale or unit.day in reached]
        weights = [sum(self.ledgers[unit.day].weights.values()) for unit in units]
        for some in _chunks(units, _DATES_AT_ONCE, weights, _DATES_WEIGHT_AT_ONCE):
            read = _within(self._manifest.days, (unit.day for unit in some), around)
            self._load(read)
            self._add_reader(f"{name}-{some[0].day}", some, derivations, read, {})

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
        job = DatesJob(
            [own.name for own in derivations],
            [unit.day for unit in units if unit.day] or self._dates,
            given,
            published,
            frozenset(days).union(day for day, _ in published),
            self._dataset.store,
            self._manifest.rules.thresholds,
        )
        outputs, needs = [table.name for own in derivations for table in own.outputs], self._needs(days, tables)
        count = self._shard_count(days, published) if derivations[0].split_by else 1
        if count == 1:
            self._add(key, units, partial(build_dates, job, units), needs, outputs)
            return
        shards = {f"{key}-{n}": Step([], Task(partial(derive_shard, job, n, count), needs)) for n in range(count)}
        self.steps |= shards
        self._add(key, units, partial(stage_shards, job, units), list(shards), outputs)

    def _shard_count(self, days: Sequence[str], published: Inputs) -> int:
        """The rows of a part that was never derived are guessed from its weight."""
        known = sum(record.rows for staged in published.values() for record in staged.files.values())
        ledgers = (self.ledgers[day] for day in days)
        new = sum(weight for own in ledgers for part, weight in own.weights.items() if part not in own.receipts)
        return 1 + (known + new // _WEIGHT_PER_ROW) // _ROWS_PER_SHARD

    def _add(self, key: str, units: Sequence[Unit], build: Build, needs: Sequence[str], outputs: Iterable[str]) -> None:
        self.steps[key] = Step(units, Task(partial(guarded, build, units), needs))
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


def _within(days: Container[str], of: Iterable[str], offsets: range) -> list[str]:
    """The `days` that lie at one of these offsets from a date in `of`."""
    ordinals = (date.fromisoformat(day).toordinal() for day in of)
    reached = {ordinal + offset for ordinal in ordinals for offset in offsets}
    dates = (date.fromordinal(own).isoformat() for own in sorted(reached) if 0 < own <= date.max.toordinal())
    return [day for day in dates if day in days]


def _chunks(items: Sequence[Item], size: int, weights: Sequence[int] = (), most_weight: int = 0) -> list[list[Item]]:
    chunks: list[list[Item]] = []
    load = 0
    for item, weight in zip(items, weights or repeat(0), strict=False):
        if not chunks or len(chunks[-1]) == size or load + weight > most_weight:
            chunks.append([])
            load = 0
        chunks[-1].append(item)
        load += weight
    return chunks
