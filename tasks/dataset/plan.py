"""Works out which units are stale, and lays them out as one graph of tasks."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from datetime import date
from functools import partial
from typing import NamedTuple

from .. import identity
from ..derive import interpret
from ..derive.derivation import Scope, recipe_of
from ..derive.registry import TABLES, of_scope
from ..digest import digest_of
from ..errors import NotFound, PipelineError
from ..identity.models import Model
from ..options import Rules
from ..storage.store import Store
from ..workers import Task, WorkerDied
from .build import Inputs, build_date, build_models, build_window, inputs_of
from .build_part import build_part
from .commit import Dataset
from .files import Staged, table_of
from .manifest import Ledger, Receipt
from .parts import is_part
from .units import Built, Unit

_SCOPES: tuple[Scope, ...] = ("run", "date", "window", "model")
_WINDOW_DAYS_AT_ONCE = 32
_MODELS_AT_ONCE = 16


class Step(NamedTuple):
    units: Sequence[Unit]
    task: Task


class Plan(NamedTuple):
    steps: dict[str, Step]
    ledgers: dict[str, Ledger]


def recipes(rules: Rules) -> dict[Scope, str]:
    """For each scope, a digest of the code and the settings that its rows depend on."""
    by_scope = {scope: recipe_of(of_scope(scope), rules.thresholds) for scope in _SCOPES}
    derived = {table.name for scope in _SCOPES for derivation in of_scope(scope) for table in derivation.outputs}
    stated = {name: table.schema.names for name, table in TABLES.items() if name not in derived}
    return by_scope | {"run": digest_of(by_scope["run"], identity.VERSION, interpret.VERSION, rules.patterns, stated)}


def plan(dataset: Dataset, days: Collection[str], models: Sequence[Model]) -> Plan:
    """For these run dates, those whose windows reach back to them, and these models, which are all that there are."""
    manifest, store = dataset.manifest, dataset.store
    rules, recipe = manifest.rules, recipes(manifest.rules)
    reach = max((derivation.window_days for derivation in of_scope("window")), default=0)
    later = _within(manifest.days, days, range(reach + 1))
    ledgers = dataset.ledgers(_within(manifest.days, later, range(-reach, 1)))
    steps: dict[str, Step] = {}
    keys: dict[str, list[str]] = {day: [] for day in ledgers}  # of the steps that change each date's tables

    def unit_of(day: str, name: str, *inputs: object) -> tuple[Unit, bool]:
        receipt = ledgers[day].receipts.get(name, Receipt())
        unit = Unit(day, name, digest_of(*inputs), receipt.files)
        return unit, receipt.digest != unit.digest(rules.hosts, receipt.mapped_names)

    def add(
        key: str, units: Sequence[Unit], build: Callable[..., list[Built]], scope: Scope, read: Sequence[str]
    ) -> None:
        call = partial(
            _with_inputs, partial(build, store=store, thresholds=rules.thresholds), _published(ledgers, read, scope)
        )
        steps[key] = Step(units, Task(partial(_guarded, call, units), [need for day in read for need in keys[day]]))

    for day in sorted(days):
        ledger = ledgers[day]
        near = _within(ledgers, [day], range(-1, 2))
        givers = {
            (other, name): ledgers[other].receipts[name].files for other in near for name in ledgers[other].giving
        }
        for name in sorted(ledger.parts.keys() | filter(is_part, ledger.receipts)):
            unit, is_stale = unit_of(day, name, recipe["run"], ledger.parts.get(name))
            if is_stale:
                others = [files for place, files in givers.items() if place != (day, name)]
                call = partial(build_part, unit, ledger.parts.get(name), others, store, rules)
                steps[key := f"part-{day}-{name[-2:]}"] = Step([unit], Task(partial(_guarded, call, [unit])))
                keys[day].append(key)
        unit, is_stale = unit_of(day, "date", recipe["date"])
        if is_stale or keys[day]:
            add(f"date-{day}", [unit], partial(build_date, unit), "date", [day])
            keys[day].append(f"date-{day}")

    reached = set(_within(later, [day for day in days if keys[day]], range(reach + 1)))
    windows = [
        unit
        for day in later
        for unit, is_stale in [unit_of(day, "window", recipe["window"])]
        if is_stale or day in reached
    ]
    for units in _chunks(windows, _WINDOW_DAYS_AT_ONCE):
        read = _within(ledgers, [unit.partition for unit in units], range(-reach, 1))
        add(f"window-{units[0].partition}", units, partial(build_window, units), "window", read)
    return Plan(steps | dict(_model_steps(store, rules, recipe["model"], models, manifest.models)), ledgers)


def _model_steps(
    store: Store, rules: Rules, recipe: str, models: Sequence[Model], receipts: Mapping[str, Receipt]
) -> Iterator[tuple[str, Step]]:
    by_key = {model.key: model for model in models}
    units = [
        Unit(key, "model", digest_of(recipe, by_key.get(key)), receipts.get(key, Receipt()).files)
        for key in sorted(by_key.keys() | receipts.keys())
    ]
    stale = [unit for unit in units if receipts.get(unit.partition, Receipt()).digest != unit.digest(rules.hosts, [])]
    for some in _chunks(stale, _MODELS_AT_ONCE):
        own = {unit.partition: by_key[unit.partition] for unit in some if unit.partition in by_key}
        call = partial(build_models, some, own, store, rules.thresholds)
        yield f"models-{some[0].partition}", Step(some, Task(partial(_guarded, call, some)))


def _published(ledgers: Mapping[str, Ledger], days: Iterable[str], scope: Scope) -> Inputs:
    tables = inputs_of(scope)
    return {
        (day, name): Staged({file: record for file, record in receipt.files.items() if table_of(file) in tables}, {})
        for day in days
        for name, receipt in ledgers[day].receipts.items()
    }


def _with_inputs(
    build: Callable[[Inputs], list[Built]], published: Inputs, *needs: list[Built] | WorkerDied
) -> list[Built]:
    built = (own for need in needs if not isinstance(need, WorkerDied) for own in need)
    return build({**published, **{(own.unit.partition, own.unit.name): own.staged for own in built}})


def _guarded(build: Callable[..., list[Built]], units: Sequence[Unit], *needs: list[Built]) -> list[Built]:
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


def _chunks(units: Sequence[Unit], size: int) -> list[Sequence[Unit]]:
    return [units[start : start + size] for start in range(0, len(units), size)]
