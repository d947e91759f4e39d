"""Derives the tables that span a date, a window of dates, all dates or a model, on a worker."""

from collections.abc import Mapping, Sequence
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc

from ...schemas.common import OWNERS
from ...schemas.declare import RUN_DATE
from ...schemas.models import MODEL_TENSORS, VARIANT_TENSORS
from ..derive import registry
from ..derive.derivation import Derivation, Narrowing, Tables, derive
from ..derive.registry import TABLES, of_scope
from ..extract.packs import fetch_facts, unpack
from ..identity.models import Model, Weights
from ..options import Thresholds
from ..readers.contract import Capture, Shard
from ..storage.store import Store
from .files import Staged, read_file, table_of
from .units import Built, Unit, stage_unit, with_owners

Inputs = Mapping[tuple[str, str], Staged]  # by the date and the name of each unit


def inputs_of(derivations: Sequence[Derivation]) -> list[str]:
    made = _outputs_of(derivations)
    return list(dict.fromkeys(name for own in derivations for name in own.inputs if name not in made))


def build_dates(
    units: Sequence[Unit],
    days: Sequence[str],
    names: Sequence[str],
    given: Tables,
    inputs: Inputs,
    store: Store,
    thresholds: Thresholds,
) -> list[Built]:
    """Runs the derivations of these names, which have one scope. `given` are inputs that no file holds."""
    derivations = [own for own in registry.DERIVATIONS if own.name in names]
    scope, dates = derivations[0].scope, [date.fromisoformat(day) for day in days]
    tables, owners = dict(given), [OWNERS.empty()]
    for name in (name for name in inputs_of(derivations) if name not in given):
        rows = _read(store, name, inputs, _wanted(derivations[0].narrowed.get(name), tables))
        if set(OWNERS.schema.names) <= set(rows.column_names):
            owners.append(rows.group_by(OWNERS.schema.names, use_threads=False).aggregate([]))
        tables[name] = rows.drop_columns(
            [*TABLES[name].added * (scope != "history"), *[RUN_DATE.name] * (scope == "date")]
        )
    made = derive(derivations, tables, thresholds, **({"dates": dates} if scope != "date" else {}))

    def of_unit(unit: Unit) -> Tables:
        outputs = {name: made[name] for name in _outputs_of(derivations)}
        if scope == "window":
            own = pc.field(RUN_DATE.name) == date.fromisoformat(unit.day)
            outputs = {name: rows.filter(own).drop_columns(RUN_DATE.name) for name, rows in outputs.items()}
        return with_owners(outputs, all_owners)

    all_owners = pa.concat_tables(owners).combine_chunks()
    return [stage_unit(store, unit, of_unit(unit)) for unit in units]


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
        built.append(
            stage_unit(store, unit, {name: made[name] for name in _outputs_of(of_scope("model")) if name in TABLES})
        )
    return built


def _outputs_of(derivations: Sequence[Derivation]) -> list[str]:
    return [table.name for derivation in derivations for table in derivation.outputs]


def _wanted(narrowing: Narrowing | None, tables: Tables) -> pc.Expression | bool:
    if narrowing is None:
        return True
    values = pa.concat_arrays([tables[name][narrowing.column].unique().drop_null() for name in narrowing.inputs])
    return bool(len(values)) and pc.field(narrowing.column).isin(values)


def _read(store: Store, table: str, inputs: Inputs, wanted: pc.Expression | bool) -> pa.Table:
    """With a `run_date` column."""

    def read(file: tuple[str, str]) -> pa.Table:
        rows = TABLES[table].conform(read_file(store, file[1]))
        rows = rows if wanted is True else rows.filter(wanted)
        return rows.append_column(RUN_DATE.name, pa.repeat(date.fromisoformat(file[0]), rows.num_rows))

    files = [(day, place) for (day, _), staged in sorted(inputs.items()) for place in staged.places(table)]
    return pa.concat_tables(
        [TABLES[table].dated.empty(), *store.each(read, files * (wanted is not False))]
    ).combine_chunks()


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
