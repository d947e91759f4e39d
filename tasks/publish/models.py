"""The model rollups: each variant once, however often and on whatever dates it was seen."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import msgspec
import pyarrow as pa

from ...schemas.models import LAYER_BYTES, MODEL_BYTES, MODEL_TENSORS
from ..derive.model_bytes import model_tables
from ..digest import digest_of
from ..readers.contract import Shard
from ..storage.store import Store
from .books import refuse_if_superseded
from .files import WHOLE, file_name, replace_files
from .packs import fetch_facts, unpack
from .records import DayIndex, Files, Piece


@dataclass(frozen=True)
class Model:
    name: str
    variants: Mapping[str, Sequence[Piece]]  # by digest

    @property
    def key(self) -> str:
        """Safe in a path, never a number, and distinct for names that differ only in case or punctuation."""
        return f"{re.sub(r'[^a-z0-9]+', '-', self.name.lower())[:60].strip('-') or 'model'}_{digest_of(self.name)[:8]}"


def model_files(key: str) -> list[str]:
    return [file_name(table, key, WHOLE) for table in (LAYER_BYTES, MODEL_BYTES)]


def models_in(indexes: Mapping[str, DayIndex]) -> list[Model]:
    variants: dict[str, dict[str, Sequence[Piece]]] = defaultdict(dict)
    checkpoints: dict[tuple[str, str | None, int], list[dict[int, Piece]]] = defaultdict(lambda: [{}])
    for day in sorted(indexes):
        for piece in indexes[day].pieces:
            if piece.file_of is None:
                variants[piece.model].setdefault(piece.digest, [piece])
                continue
            # A checkpoint's files may be written either side of midnight. The same file again starts a new one.
            index, count = piece.file_of
            versions = checkpoints[piece.model, piece.checkpoint, count]
            if versions[-1].get(index, piece).digest != piece.digest:
                versions.append({})
            versions[-1][index] = piece
    for (model, _, _), versions in checkpoints.items():
        for pieces in ([files[index] for index in sorted(files)] for files in versions):
            variants[model].setdefault(digest_of([piece.digest for piece in pieces]), pieces)
    return [Model(name, found) for name, found in variants.items()]


def build_models(models: Sequence[Model], store: Store, pipeline_run_id: str) -> dict[str, Files]:
    stored = fetch_facts(store, [p.facts for model in models for pieces in model.variants.values() for p in pieces])
    refuse_if_superseded(store, pipeline_run_id)
    built = {}
    for model in models:
        parts = []
        for digest, pieces in sorted(model.variants.items()):
            if captures := [unpack(p.facts, stored[p.facts])[p.position] for p in pieces if p.facts in stored]:
                tensors = pa.concat_tables(capture.tables[MODEL_TENSORS.name] for capture in captures)
                shard = _joined([capture.about.shard or Shard() for capture in captures], pieces[0])
                parts.append(model_tables(model.name, digest, tensors, shard))
        contents = {
            name: pa.concat_tables([table.empty(), *(part[table.name] for part in parts)])
            for table, name in zip((LAYER_BYTES, MODEL_BYTES), model_files(model.key), strict=True)
        }
        built[model.key] = replace_files(store, contents, list(contents))
    return built


def _joined(shards: Sequence[Shard], first: Piece) -> Shard:
    gaps = [shard.missing for shard in shards if shard.missing]
    if first.file_of and len(shards) < first.file_of[1]:
        gaps.insert(0, f"only {len(shards)} of its {first.file_of[1]} files were read")
    return msgspec.structs.replace(shards[0], missing="; ".join(dict.fromkeys(gaps)) or None)
