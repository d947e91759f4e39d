"""Works out which tables of which units are stale, and lays out their rebuilding in rounds of tasks.

Each round is planned from what the rounds before it changed. So the work ends where a file comes out the same, and a
derivation that has no input costs no task.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import repeat
from typing import NamedTuple, TypeVar

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from ...schemas.declare import RECORD_DATE
from ...schemas.findings import FINDING_RUNS
from ..dates import is_plausible
from ..derive.derivation import Derivation, Reach, Tables
from ..derive.registry import PART_TABLES, TABLES, of_scope, published_by, recipes
from ..digest import digest_of
from ..errors import NotFound
from ..identity.models import models_in
from ..workers import Task, Workers
from .build import DatesJob, build_dates, build_models, derive_shard, stage_shards
from .build_parts import PartJob, build_parts
from .commit import Dataset
from .contents import Contents
from .files import WHOLE, TableFile, read_file, table_of
from .manifest import BuildRecord, is_placeholder
from .months import read_dated
from .parts import WEIGHT_AT_ONCE, is_part
from .repeats import RepeatsWindow
from .units import MODEL, Built, Unit, cause_of, guarded, stage_unit
from .windows import Window, around

Item = TypeVar("Item")

_PARTS_AT_ONCE = 64
_ROWS_PER_SHARD = 1_000_000
_MODELS_AT_ONCE = 16
_NEIGHBOURS = Reach(1, 1)  # days to which a run's rows may have moved, and still be carried over


class Step(NamedTuple):
    task: Task
    units: Sequence[Unit] = ()  # none if it only feeds another
    parts: Sequence[PartJob] = ()


Steps = dict[str, Step]


@dataclass(frozen=True)
class _Prices:
    """The rows of `finding_runs` that price an allocation, by the date of the allocation's record."""

    by_day: Mapping[str, pa.Table] = field(default_factory=dict)
    changed_days: Collection[str] = ()
    unreadable: Mapping[str, str] = field(default_factory=dict)  # for each date that has prices, why they are not known

    def of_days(self, days: Iterable[str]) -> pa.Table:
        return pa.concat_tables([FINDING_RUNS.empty(), *(self.by_day[day] for day in days if day in self.by_day)])


class Plan:
    """A unit's table is stale if the unit's inputs have changed, or if that table's recipe has."""

    def __init__(self, dataset: Dataset, days: Collection[str], workers: Workers) -> None:
        """For these run dates, for all that reads them, and for the models."""
        self._dataset, self._manifest, self._days, self._workers = dataset, dataset.manifest, days, workers
        self._recipes = recipes(dataset.manifest.rules)
        self._dated_tables = set(published_by(of_scope("date", "window")))
        self.contents = Contents(dataset)
        self.built: list[Built] = []
        self.price_digests = dataset.manifest.prices  # of the prices that are built into each date's GPU-hours

    def rounds(self) -> Iterator[Steps]:
        """Each round's results must be given to `add` before the next is asked for."""
        self._outdate_uninstalled()
        if steps := self._part_steps() | self._model_steps():
            yield steps
        waiting = of_scope("date", "window", "history")
        while waiting:
            steps, unsettled, later = {}, set[str](), []
            for derivation in waiting:
                if not unsettled.isdisjoint(derivation.inputs):
                    later.append(derivation)
                elif ready := self._steps_of(derivation):
                    steps |= ready
                else:
                    continue
                unsettled.update(published_by([derivation]))
            if steps:
                yield steps
            waiting = later

    def add(self, results: Iterable[Built]) -> None:
        for built in results:
            self.built.append(built)
            self.contents.add(built)

    def _outdate_uninstalled(self) -> None:
        """A plug-in misses what changes while it is not installed. So its files stay, but are stale once it is back."""
        self.contents.load(self._days)
        by_partition = {day: self.contents.day_manifests[day].builds for day in self._days}
        for partition, builds in (by_partition | {WHOLE: self._manifest.undated}).items():
            for name, record in builds.items():
                if _is_uninstalled(record) and any(record.recipes.values()):
                    unit = Unit(partition, name, "", record.files, {}, frozenset())
                    self.add([Built(unit, replace(record, recipes=dict.fromkeys(record.recipes, "")))])

    def _part_steps(self) -> Steps:
        self.contents.load(around(self._days, _NEIGHBOURS) & self._manifest.days.keys())
        # Without a `run_id`, the rows of parts that were derived together could not be told apart.
        can_share = all("run_id" in TABLES[name].schema.names for name in PART_TABLES)
        jobs = [job for day in sorted(self._days) for job in self._stale_parts(day)]
        weights = [self.contents.day_manifests[job.unit.day].weights.get(job.unit.name, 0) for job in jobs]
        steps = {}
        for some in _chunks(jobs, _PARTS_AT_ONCE if can_share else 1, weights, WEIGHT_AT_ONCE):
            build, first = partial(build_parts, some, self._dataset.store, self._manifest.rules), some[0].unit
            steps[f"part-{first.day}-{first.name[-2:]}"] = _step(build, [job.unit for job in some], parts=some)
        return steps

    def _stale_parts(self, day: str) -> Iterator[PartJob]:
        manifests = self.contents.day_manifests
        of_day, near = manifests[day], sorted(around([day], _NEIGHBOURS) & manifests.keys())
        outgoing = {(d, p): manifests[d].builds[p].files for d in near for p in manifests[d].outgoing}
        for name in sorted(of_day.parts.keys() | filter(is_part, of_day.builds)):
            record = self.contents.record(day, name)
            if (unit := self._unit(day, name, PART_TABLES, record, of_day.parts.get(name))).stale:
                others = [files for part, files in outgoing.items() if part != (day, name)]
                yield PartJob(unit, of_day.parts.get(name), others, list(record.too_large))

    def _model_steps(self) -> Steps:
        models = {model.key: model for model in models_in(self._dataset.index.weights)}
        of_history = {derivation.name for derivation in of_scope("history")}
        recorded = {key for key, record in self._manifest.undated.items() if not _is_uninstalled(record)}
        keys = sorted(models.keys() | (recorded - of_history))
        tables = published_by(of_scope("model"))
        planned = (self._unit(key, MODEL, tables, self._undated(key), models.get(key)) for key in keys)
        steps = {}
        for units in _chunks([unit for unit in planned if unit.stale], _MODELS_AT_ONCE):
            some = {unit.partition: models[unit.partition] for unit in units if unit.partition in models}
            build = partial(build_models, units, some, self._dataset.store, self._manifest.rules.thresholds)
            steps[f"models-{units[0].partition}"] = _step(build, units)
        return steps

    def _steps_of(self, derivation: Derivation) -> Steps:
        return self._history_steps(derivation) if derivation.scope == "history" else self._dated_steps(derivation)

    def _dated_steps(self, derivation: Derivation) -> Steps:
        all_days, takes_prices = self._manifest.days.keys(), FINDING_RUNS.name in derivation.inputs
        window = (RepeatsWindow if derivation.repeats else Window)(derivation, self.contents, all_days)
        prices, reached = self._prices if takes_prices else _Prices(), window.reached_days()
        self.contents.load(candidates := sorted({*self._days, *reached, *prices.changed_days} & all_days))
        planned = (self._dated_unit(day, derivation, prices.by_day.get(day), day in reached) for day in candidates)
        units = {unit.day: unit for unit in planned if unit.stale}

        survey = window.survey(units.keys(), self._dataset.store, self._workers)
        units |= {day: self._dated_unit(day, derivation, prices.by_day.get(day), True) for day in survey.affected}
        units = {day: units[day]._replace(span=survey.spans.get(day)) for day in sorted(units)}
        failures = {**prices.unreadable, **survey.failures}
        self.add(Built.failed(units.pop(day), cause) for day, cause in failures.items() if day in units)

        to_derive = [day for day in units if window.has_input(day) or day in prices.by_day]
        self._add_empty(units[day] for day in sorted(units.keys() - to_derive))
        steps: Steps = {}
        for days in window.batches(to_derive):
            given = {FINDING_RUNS.name: prices.of_days(days)} if takes_prices else {}
            steps |= self._deriving(derivation, [units[day] for day in days], days, given, window.files(days))
        return steps

    def _dated_unit(self, day: str, derivation: Derivation, prices: pa.Table | None, has_new_inputs: bool) -> Unit:
        """It takes over its tables' files from whichever derivation made them before."""
        tables, record = published_by([derivation]), self.contents.record(day, derivation.name)
        unit = self._unit(day, derivation.name, tables, record, prices and prices.to_pylist(), has_new_inputs)
        builds = self.contents.day_manifests[day].builds
        spanning = (build.files for name, build in builds.items() if not is_part(name))
        published = {name: file for files in spanning for name, file in files.items() if table_of(name) in tables}
        published |= {name: file for name, file in record.files.items() if table_of(name) not in self._dated_tables}
        return unit._replace(published=published)

    @cached_property
    def _prices(self) -> _Prices:
        if not (self._days or self.built):
            return _Prices()
        try:
            files = [read_file(self._dataset.store, file.place) for file in self.contents.files(FINDING_RUNS.name)]
        except NotFound as error:
            return _Prices(unreadable=dict.fromkeys(self._manifest.prices, cause_of(error)))
        rows = pa.concat_tables([FINDING_RUNS.empty(), *map(FINDING_RUNS.conform, files)])
        days = rows[RECORD_DATE.name].drop_null().unique().to_pylist()
        by_day = {str(day): rows.filter(pc.field(RECORD_DATE.name) == day) for day in days}
        self.price_digests = {day: digest_of(rows.to_pylist()) for day, rows in by_day.items()}
        return _Prices(by_day, {day for day, _ in self.price_digests.items() ^ self._manifest.prices.items()})

    def _history_steps(self, derivation: Derivation) -> Steps:
        manifest, record = self._manifest, self._undated(derivation.name)
        dates = sorted(day for day, objects in manifest.days.items() if objects.has_reports and is_plausible(day))
        unit_with = partial(self._unit, WHOLE, derivation.name, published_by([derivation]), record)
        given = {name: rows for name, rows in manifest.tables().items() if name in derivation.inputs}
        try:
            at_hand = given | {name: reduce(self._log(name)) for name, reduce in derivation.reductions.items()}
        except NotFound as error:
            self.add([Built.failed(unit_with(), cause_of(error))])
            return {}
        others = [name for name in derivation.inputs if name not in at_hand]
        logs = {n: file for n, file in manifest.files.items() if table_of(n) in others and not is_placeholder(n)}
        inputs = (dates, logs, [rows.to_pylist() for rows in at_hand.values()])
        if not (unit := unit_with(inputs, any(self.contents.changed[name] for name in others))).stale:
            return {}
        self.contents.load(manifest.days)
        files = {name: self.contents.files(name) for name in derivation.inputs if name not in given}
        if any((files | at_hand)[name] for name in derivation.deciding_inputs):
            return self._deriving(derivation, [unit], dates, given, files)
        self._add_empty([unit])
        return {}

    def _log(self, name: str) -> pa.Table:
        return read_dated(self._dataset.store, TABLES[name], self.contents.files(name), by_month=True)

    def _deriving(
        self,
        derivation: Derivation,
        units: Sequence[Unit],
        days: Sequence[str],
        given: Tables,
        files: Mapping[str, Sequence[TableFile]],
    ) -> Steps:
        job = DatesJob(derivation.name, days, given, files, self._dataset.store, self._manifest.rules.thresholds)
        key = f"{derivation.name}-{units[0].partition}"
        count = 1 + sum(file.record.rows for some in files.values() for file in some) // _ROWS_PER_SHARD
        if count == 1 or not derivation.split_by:
            return {key: _step(partial(build_dates, job, units), units)}
        shards = {f"{key}-{n}": Step(Task(partial(derive_shard, job, n, count))) for n in range(count)}
        return shards | {key: _step(partial(stage_shards, job, units), units, needs=list(shards))}

    def _add_empty(self, units: Iterable[Unit]) -> None:
        self.add(stage_unit(self._dataset.store, unit, {}) for unit in units)

    def _unit(
        self,
        partition: str,
        name: str,
        tables: Iterable[str],
        record: BuildRecord,
        inputs: object = None,
        has_new_inputs: bool = False,
    ) -> Unit:
        """A table that the unit no longer makes is stale too, so that its file goes."""
        wanted = {table: self._recipes[table] for table in tables}
        unit = Unit(partition, name, digest_of(inputs), record.files, wanted, frozenset())
        stale = wanted.keys() | (set(map(table_of, record.files)) & TABLES.keys())
        if not has_new_inputs and record.digest == unit.digest(self._manifest.rules.hosts, record.mapped_names):
            stale = {table for table in stale if wanted.get(table) != record.recipes.get(table)}
        return unit._replace(stale=frozenset(stale))

    def _undated(self, key: str) -> BuildRecord:
        return self._manifest.undated.get(key, BuildRecord())


def _is_uninstalled(record: BuildRecord) -> bool:
    """Whether all of its tables are those of a plug-in that is gone."""
    return bool(record.recipes) and TABLES.keys().isdisjoint(record.recipes)


def _step(
    build: Callable[..., list[Built]], units: Sequence[Unit], needs: Sequence[str] = (), parts: Sequence[PartJob] = ()
) -> Step:
    return Step(Task(partial(guarded, build, units), needs), units, parts)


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
