"""Works out which tables of which units are stale, and lays out their rebuilding as one graph of tasks."""

from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from datetime import date
from functools import partial
from itertools import repeat
from typing import NamedTuple, TypeVar

import pyarrow as pa

from ...schemas.findings import FINDING_RUNS
from ..dates import is_plausible
from ..derive.derivation import Derivation, Tables
from ..derive.registry import PART_TABLES, TABLES, of_scope, published_by, recipes
from ..digest import digest_of
from ..identity.models import models_in
from ..options import MIB
from ..workers import Task
from .build import DatesJob, Inputs, build_dates, build_models, derive_shard, stage_shards
from .build_parts import PartJob, build_parts
from .commit import Dataset
from .files import WHOLE, Staged, partition_of, table_of
from .manifest import BuildRecord, DayManifest, Files
from .parts import WEIGHT_AT_ONCE, is_part
from .units import MODEL, Built, Unit, guarded

Item = TypeVar("Item")

_DATES_AT_ONCE = 64
_DATES_WEIGHT_AT_ONCE = 4096 * MIB  # of facts, of which the tables that span dates read a small share
_ROWS_PER_SHARD = 1_000_000
_WEIGHT_PER_ROW = 50_000
_MODELS_AT_ONCE = 16
_NEIGHBOURS = range(-1, 2)  # days to which a run's rows may have moved, and still be carried over


class Step(NamedTuple):
    task: Task
    units: Sequence[Unit] = ()  # none if it only feeds another
    parts: Sequence[PartJob] = ()


class Plan:
    """A unit's table is stale if the unit's inputs have changed, or if that table's recipe has."""

    def __init__(self, dataset: Dataset, days: Collection[str], prices: Mapping[str, pa.Table]) -> None:
        """For these run dates, for all that reads them, and for the models. `prices` are `finding_runs`, by date."""
        self._prices = prices
        self._dataset, self._manifest = dataset, dataset.manifest
        self._recipes = recipes(dataset.manifest.rules)
        self._writers: dict[tuple[str, str], set[str]] = defaultdict(set)  # by date and table, the steps that write it
        self._makers = {table: each.name for each in of_scope("date", "window") for table in published_by([each])}
        self.steps: dict[str, Step] = {}
        self.day_manifests: dict[str, DayManifest] = {}
        self._load(_within(self._manifest.days, days, _NEIGHBOURS))
        self._add_parts(sorted(days))
        for derivation in of_scope("date", "window"):
            self._add_dates(derivation, days)
        for derivation in of_scope("history"):
            self._add_history(derivation)
        self._add_models()

    def _add_parts(self, days: Sequence[str]) -> None:
        # Without a `run_id`, the rows of parts that were derived together could not be told apart.
        can_share = all("run_id" in TABLES[name].schema.names for name in PART_TABLES)
        jobs = [job for day in days for job in self._stale_parts(day)]
        weights = [self.day_manifests[job.unit.day].weights.get(job.unit.name, 0) for job in jobs]
        for some in _chunks(jobs, _DATES_AT_ONCE if can_share else 1, weights, WEIGHT_AT_ONCE):
            build = partial(build_parts, some, self._dataset.store, self._manifest.rules)
            self._add(
                f"part-{some[0].unit.day}-{some[0].unit.name[-2:]}", [job.unit for job in some], build, parts=some
            )

    def _stale_parts(self, day: str) -> Iterator[PartJob]:
        of_day, near = self.day_manifests[day], _within(self.day_manifests, [day], _NEIGHBOURS)
        outgoing = {(d, p): self.day_manifests[d].builds[p].files for d in near for p in self.day_manifests[d].outgoing}
        for name in sorted(of_day.parts.keys() | filter(is_part, of_day.builds)):
            record = of_day.builds.get(name, BuildRecord())
            if (unit := self._unit(day, name, PART_TABLES, record, of_day.parts.get(name))).stale:
                others = [files for part, files in outgoing.items() if part != (day, name)]
                yield PartJob(unit, of_day.parts.get(name), others, list(record.too_large))

    def _add_dates(self, derivation: Derivation, days: Collection[str]) -> None:
        written = {day for day, table in self._writers if day and table in derivation.inputs}
        reach = range(-derivation.later_days, derivation.window_days + 1)
        reached = set(_within(self._manifest.days, written, reach))
        candidates = _within(self._manifest.days, {*days, *written}, reach)
        self._load(candidates)
        planned = (self._dated_unit(day, derivation, has_new_inputs=day in reached) for day in candidates)
        units = [unit for unit in planned if unit.stale]
        weights = [sum(self.day_manifests[unit.day].weights.values()) for unit in units]
        around = range(-derivation.window_days, derivation.later_days + 1)
        for some in _chunks(units, _DATES_AT_ONCE, weights, _DATES_WEIGHT_AT_ONCE):
            read = _within(self._manifest.days, (unit.day for unit in some), around)
            dates = [unit.day for unit in some]
            self._add_reader(
                f"{derivation.name}-{dates[0]}", some, derivation, dates, read, self._given(derivation, dates)
            )

    def _given(self, derivation: Derivation, days: Sequence[str]) -> Tables:
        if FINDING_RUNS.name not in derivation.inputs:
            return {}
        prices = (self._prices[day] for day in days if day in self._prices)
        return {FINDING_RUNS.name: pa.concat_tables([FINDING_RUNS.empty(), *prices])}

    def _dated_unit(self, day: str, derivation: Derivation, has_new_inputs: bool) -> Unit:
        """It takes over its tables' files from whichever derivation made them before."""
        tables, builds = published_by([derivation]), self.day_manifests[day].builds
        record = builds.get(derivation.name, BuildRecord())
        prices = [rows.to_pylist() for rows in self._given(derivation, [day]).values()] or None
        unit = self._unit(day, derivation.name, tables, record, prices, has_new_inputs)
        spanning = (build.files for name, build in builds.items() if not is_part(name))
        published = {name: file for files in spanning for name, file in files.items() if table_of(name) in tables}
        published |= {name: file for name, file in record.files.items() if table_of(name) not in self._makers}
        return unit._replace(published=published)

    def _add_history(self, derivation: Derivation) -> None:
        manifest, days = self._manifest, sorted(self._manifest.days)
        dates = [day for day in days if manifest.days[day].has_reports and is_plausible(day)]
        given = {name: rows for name, rows in manifest.tables().items() if name in derivation.inputs}
        logs = {name: record for name, record in manifest.files.items() if table_of(name) in derivation.inputs}
        inputs, record = (dates, logs, [rows.to_pylist() for rows in given.values()]), self._undated(derivation.name)
        has_new_inputs = bool(self._needs(days, derivation.inputs))
        unit = self._unit(WHOLE, derivation.name, published_by([derivation]), record, inputs, has_new_inputs)
        if unit.stale:
            self._add_reader(derivation.name, [unit], derivation, dates, days, given, logs)

    def _add_models(self) -> None:
        models = {model.key: model for model in models_in(self._dataset.index.weights)}
        of_history = {derivation.name for derivation in of_scope("history")}
        tables, keys = (
            published_by(of_scope("model")),
            sorted(models.keys() | (self._manifest.undated.keys() - of_history)),
        )
        planned = (self._unit(key, MODEL, tables, self._undated(key), models.get(key)) for key in keys)
        for units in _chunks([unit for unit in planned if unit.stale], _MODELS_AT_ONCE):
            some = {unit.partition: models[unit.partition] for unit in units if unit.partition in models}
            build = partial(build_models, units, some, self._dataset.store, self._manifest.rules.thresholds)
            self._add(f"models-{units[0].partition}", units, build)

    def _add_reader(
        self,
        key: str,
        units: Sequence[Unit],
        derivation: Derivation,
        dates: Sequence[str],
        read_days: Sequence[str],
        given: Tables,
        logs: Files | None = None,
    ) -> None:
        """A step that reads the published tables of `read_days`, or their staged replacements."""
        self._load(read_days)
        published: dict[tuple[str, str], Staged] = {}
        for day in read_days:
            for unit, build in self.day_manifests[day].builds.items():
                for name, record in build.files.items():
                    if table_of(name) in derivation.inputs:
                        maker = unit if is_part(unit) else self._makers.get(table_of(name), unit)
                        published.setdefault((day, maker), Staged({}, {})).files[name] = record
        published |= {(partition_of(name), name): Staged({name: record}, {}) for name, record in (logs or {}).items()}
        all_read = frozenset(read_days).union(day for day, _ in published)
        store, thresholds = self._dataset.store, self._manifest.rules.thresholds
        job = DatesJob(derivation.name, dates, given, published, all_read, store, thresholds)
        needs = self._needs(read_days, derivation.inputs)
        count = self._shard_count(read_days, published) if derivation.split_by else 1
        if count == 1:
            self._add(key, units, partial(build_dates, job, units), needs)
            return
        shards = {f"{key}-{n}": Step(Task(partial(derive_shard, job, n, count), needs)) for n in range(count)}
        self.steps |= shards
        self._add(key, units, partial(stage_shards, job, units), list(shards))

    def _shard_count(self, days: Sequence[str], published: Inputs) -> int:
        """The rows of a part that was never derived are guessed from its weight."""
        known = sum(record.rows for staged in published.values() for record in staged.files.values())
        manifests = (self.day_manifests[day] for day in days)
        new = sum(weight for day in manifests for part, weight in day.weights.items() if part not in day.builds)
        return 1 + (known + new // _WEIGHT_PER_ROW) // _ROWS_PER_SHARD

    def _add(
        self,
        key: str,
        units: Sequence[Unit],
        build: Callable[..., list[Built]],
        needs: Sequence[str] = (),
        parts: Sequence[PartJob] = (),
    ) -> None:
        self.steps[key] = Step(Task(partial(guarded, build, units), needs), units, parts)
        for unit in units:
            for table in unit.stale:
                self._writers[unit.day, table].add(key)

    def _needs(self, days: Iterable[str], tables: Sequence[str]) -> list[str]:
        return sorted({key for day in days for table in tables for key in self._writers.get((day, table), ())})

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

    def _load(self, days: Iterable[str]) -> None:
        self.day_manifests |= self._dataset.day_manifests(day for day in days if day not in self.day_manifests)


def _within(days: Container[str], of: Iterable[str], offsets: range) -> list[str]:
    """The `days` that lie at one of these offsets from a date in `of`."""
    ordinals = (date.fromisoformat(day).toordinal() for day in of)
    reached = {ordinal + offset for ordinal in ordinals for offset in offsets}
    dates = (
        date.fromordinal(ordinal).isoformat() for ordinal in sorted(reached) if 0 < ordinal <= date.max.toordinal()
    )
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
