"""Derives the tables that span a date, a window of dates or all dates, on a worker."""

from collections.abc import Collection, Mapping, Sequence
from datetime import date
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from ...schemas.common import CLUSTER, OWNERS, RUN_ID, TEAM
from ...schemas.declare import RUN_DATE
from ..derive import registry
from ..derive.derivation import Derivation, Narrowing, Tables, derive
from ..derive.registry import TABLES
from ..digest import number_of
from ..options import Thresholds
from ..storage.store import Store
from ..workers import WorkerDied
from .files import Staged, table_of
from .months import DatedFile, Filter, read_dated
from .units import Built, Unit, guarded, stage_unit, with_owners

Inputs = Mapping[tuple[str, str], Staged]  # by the date and the name of each unit
Need = list[Built] | WorkerDied


class DatesJob(NamedTuple):
    names: Sequence[str]  # of derivations with one scope
    days: Sequence[str]
    given: Tables  # the inputs that no file holds
    published: Inputs
    read_days: Collection[str]
    store: Store
    thresholds: Thresholds

    @property
    def derivations(self) -> list[Derivation]:
        return [own for own in registry.DERIVATIONS if own.name in self.names]


def inputs_of(derivations: Sequence[Derivation]) -> list[str]:
    made = _outputs_of(derivations)
    return list(dict.fromkeys(name for own in derivations for name in own.inputs if name not in made))


def build_dates(job: DatesJob, units: Sequence[Unit], *needs: Need) -> list[Built]:
    if job.derivations[0].scope != "date" or len(units) == 1:
        return stage_shards(job, units, _derived(job, needs, lambda rows: rows))
    jobs = ((job._replace(days=[unit.day], read_days=[unit.day]), [unit]) for unit in units)
    return [built for one, own in jobs for built in guarded(partial(build_dates, one, own), own, *needs)]


def derive_shard(job: DatesJob, number: int, count: int, *needs: Need) -> Tables | Exception:
    """The outputs for a share of the values of the derivation's `split_by`."""

    def in_shard(rows: pa.Table) -> pa.Table:
        column = rows[job.derivations[0].split_by]
        values = [value for value in column.unique().to_pylist() if number_of(value) % count == number]
        return rows.filter(pc.is_in(column, pa.array(values, column.type)))

    try:
        return _derived(job, needs, in_shard)
    except Exception as error:
        return error


def stage_shards(job: DatesJob, units: Sequence[Unit], *shards: Tables | Exception | WorkerDied) -> list[Built]:
    whole = []
    for shard in shards:
        if not isinstance(shard, dict):
            raise shard if isinstance(shard, Exception) else MemoryError("workers keep dying on them")
        whole.append(shard)
    names = {name for shard in whole for name in shard}
    made = {name: pa.concat_tables(shard[name] for shard in whole if name in shard) for name in names}

    def of_unit(unit: Unit) -> Tables:
        if job.derivations[0].scope != "window":
            return made
        day = date.fromisoformat(unit.day)
        own = {name: rows.filter(pc.equal(rows[RUN_DATE.name], day)) for name, rows in made.items()}
        # Without dictionaries, or each date's file would hold the others' strings.
        return {name: TABLES[name].conform(rows.drop_columns(RUN_DATE.name)) for name, rows in own.items() if rows}

    return job.store.each(lambda unit: stage_unit(job.store, unit, of_unit(unit)), units)


def _derived(job: DatesJob, needs: Sequence[Need], in_shard: Filter) -> Tables:
    """The published outputs. Staged files stand in for those that they will replace."""
    built = (own for need in needs if not isinstance(need, WorkerDied) for own in need)
    inputs = {**job.published, **{(own.unit.partition, own.unit.name): own.staged for own in built}}
    inputs = {unit: inputs[unit] for unit in sorted(inputs) if unit[0] in job.read_days}
    derivations, tables, owners = job.derivations, dict(job.given), [OWNERS.empty()]
    scope, dates = derivations[0].scope, [date.fromisoformat(day) for day in job.days]
    for name in (name for name in inputs_of(derivations) if name not in job.given):
        narrowing = derivations[0].narrowed.get(name)
        wanted = _narrowed(narrowing, tables) if narrowing else in_shard
        files = _files_of(name, inputs) if wanted else []
        rows = read_dated(job.store, TABLES[name], files, wanted or in_shard, by_month=scope == "history")
        if {RUN_ID.name, TEAM.name, CLUSTER.name} <= set(rows.column_names) and rows:
            owners.append(
                OWNERS.conform(rows.select([name for name in OWNERS.schema.names if name in rows.column_names]))
            )
        tables[name] = rows.drop_columns(RUN_DATE.name) if scope == "date" else rows
    published: Tables = {}
    for derivation in derivations:
        tables = derive([derivation], tables, job.thresholds, **({"dates": dates} if scope != "date" else {}))
        outputs = {name: tables[name] for name in _outputs_of([derivation]) if name in TABLES}
        published |= with_owners(outputs, pa.concat_tables(owners))
        if scope == "date":  # Those of one date are derived together, and may read each other's outputs.
            tables |= {name: TABLES[name].conform(published.get(name, rows)) for name, rows in outputs.items()}
    return published


def _outputs_of(derivations: Sequence[Derivation]) -> list[str]:
    return [table.name for derivation in derivations for table in derivation.outputs]


def _narrowed(narrowing: Narrowing, tables: Tables) -> Filter | None:
    """None if it leaves no row."""
    values = pa.concat_arrays([tables[name][narrowing.column].unique().drop_null() for name in narrowing.inputs])
    return (lambda rows: rows.filter(pc.is_in(rows[narrowing.column], values))) if len(values) else None


def _files_of(table: str, inputs: Inputs) -> list[DatedFile]:
    return [
        DatedFile(day, staged.moves.get(name, name), record)
        for (day, _), staged in inputs.items()
        for name, record in staged.files.items()
        if table_of(name) == table
    ]
