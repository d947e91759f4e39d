"""Derives the tables of models, on a worker."""

from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from ...schemas.models import MODEL_TENSORS, VARIANT_TENSORS
from ..derive.derivation import derive
from ..derive.registry import TABLES, of_scope
from ..extract.packs import fetch_facts, unpack
from ..identity.models import Model, Weights
from ..options import Thresholds
from ..readers.contract import Capture, Shard
from ..storage.store import Store
from .files import read_file, table_of
from .units import Built, Unit, stage_unit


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
        built.append(stage_unit(store, unit, {name: rows for name, rows in made.items() if name in TABLES}))
    return built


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
