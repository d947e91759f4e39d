"""Derives the tables that span a date, a window of dates or a model, on a worker."""

from collections.abc import Mapping, Sequence
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc

from ...schemas.declare import RUN_DATE
from ...schemas.models import MODEL_TENSORS, VARIANT_TENSORS
from ..derive.derivation import Scope, Tables, derive
from ..derive.registry import TABLES, of_scope
from ..extract.packs import fetch_facts, unpack
from ..identity.models import Model, Weights
from ..options import Thresholds
from ..readers.contract import Capture, Shard
from ..storage.store import Store
from .files import Staged, read_file, table_of
from .units import Built, Unit, stage_unit

Inputs = Mapping[tuple[str, str], Staged]  # by the date and the name of each unit


def inputs_of(scope: Scope) -> set[str]:
    own = of_scope(scope)
    return {name for derivation in own for name in derivation.inputs} - set(_outputs_of(scope))


def build_date(unit: Unit, inputs: Inputs, store: Store, thresholds: Thresholds) -> list[Built]:
    tables = {name: _read(store, name, inputs).drop_columns(RUN_DATE.name) for name in inputs_of("date")}
    made = derive(of_scope("date"), tables, thresholds)
    return [stage_unit(store, unit, {name: made[name] for name in _outputs_of("date")})]


def build_window(units: Sequence[Unit], inputs: Inputs, store: Store, thresholds: Thresholds) -> list[Built]:
    dates = [date.fromisoformat(unit.partition) for unit in units]
    made = derive(
        of_scope("window"), {name: _read(store, name, inputs) for name in inputs_of("window")}, thresholds, dates=dates
    )

    def of_date(day: date) -> Tables:
        own = pc.field(RUN_DATE.name) == day
        return {name: made[name].filter(own).drop_columns(RUN_DATE.name) for name in _outputs_of("window")}

    return [stage_unit(store, unit, of_date(day)) for unit, day in zip(units, dates, strict=True)]


def build_models(
    units: Sequence[Unit], models: Mapping[str, Model], store: Store, thresholds: Thresholds
) -> list[Built]:
    places = [weights.facts for model in models.values() for files in model.variants.values() for weights in files]
    stored, built = fetch_facts(store, places), []
    for unit in units:
        model = models.get(unit.partition, Model("", {}))
        lost = [digest for digest, files in model.variants.items() if any(own.facts not in stored for own in files)]
        tensors = [
            _variant(model.name, digest, files, [unpack(own.facts, stored[own.facts])[own.position] for own in files])
            for digest, files in model.variants.items()
            if digest not in lost
        ]
        inputs = {VARIANT_TENSORS.name: pa.concat_tables([VARIANT_TENSORS.empty(), *tensors])}
        made = derive(of_scope("model"), inputs, thresholds)
        for name in (name for name in unit.published if lost and table_of(name) in made):
            rows = TABLES[table_of(name)].conform(read_file(store, name))
            kept = [
                rows.filter(pc.ends_with(rows["variant"], digest[:8]))
                for digest in lost
                if "variant" in rows.column_names
            ]
            made[table_of(name)] = pa.concat_tables([made[table_of(name)], *kept])
        built.append(stage_unit(store, unit, {name: made[name] for name in _outputs_of("model")}))
    return built


def _outputs_of(scope: Scope) -> list[str]:
    return [table.name for derivation in of_scope(scope) for table in derivation.outputs]


def _read(store: Store, table: str, inputs: Inputs) -> pa.Table:
    """With a `run_date` column."""

    def read(file: tuple[str, str]) -> pa.Table:
        rows = TABLES[table].conform(read_file(store, file[1]))
        return rows.append_column(RUN_DATE.name, pa.repeat(date.fromisoformat(file[0]), rows.num_rows))

    files = [(day, place) for (day, _), staged in sorted(inputs.items()) for place in staged.places(table)]
    return pa.concat_tables([TABLES[table].dated.empty(), *store.each(read, files)]).combine_chunks()


def _variant(model: str, digest: str, files: Sequence[Weights], captures: Sequence[Capture]) -> pa.Table:
    shards = [capture.about.shard or Shard() for capture in captures]
    gaps = [shard.missing for shard in shards if shard.missing]
    if files[0].file_of and len(files) < files[0].file_of[1]:
        gaps.insert(0, f"only {len(files)} of its {files[0].file_of[1]} files were read")
    tensors = pa.concat_tables(capture.tables[MODEL_TENSORS.name] for capture in captures)
    shared = {
        "model": model,
        "digest": digest,
        "tensor_parallel_size": shards[0].tensor_parallel_size,
        "missing": "; ".join(dict.fromkeys(gaps)) or None,
    }
    return VARIANT_TENSORS.from_columns(
        **{column.name: tensors[column.name] for column in MODEL_TENSORS.columns},
        **{name: [value] * len(tensors) for name, value in shared.items()},
    )
