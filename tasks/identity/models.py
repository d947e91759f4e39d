"""A model's variants: each set of tensors once, however often and on whatever dates it was seen."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import msgspec

from ..digest import digest_of
from .entries import Entry
from .reports import PackSlice


class Weights(msgspec.Struct, frozen=True, array_like=True):
    """A set of tensors, and one report that holds it."""

    model: str
    digest: str
    facts: PackSlice
    position: int
    checkpoint: str | None  # shared by the files of one checkpoint
    file_of: tuple[int, int] | None


@dataclass(frozen=True)
class Model:
    name: str
    variants: Mapping[str, Sequence[Weights]]  # by digest

    @property
    def key(self) -> str:
        """Safe in a path, never a number, and distinct for names that differ only in case or punctuation."""
        return f"{re.sub(r'[^a-z0-9]+', '-', self.name.lower())[:60].strip('-') or 'model'}_{digest_of(self.name)[:8]}"


def weights_in(entries: Iterable[Entry]) -> list[Weights]:
    found: dict[object, Weights] = {}
    for entry in entries:
        naming, facts = entry.naming, entry.report.facts
        for position, outline in enumerate(entry.report.captures):
            if outline.weights and naming and facts and entry.is_counted and (model := entry.model_of(position)):
                checkpoint = f"{entry.uri.rpartition('/')[0]}/{naming.stem}" if naming.file_of else None
                weights = Weights(model, outline.weights, facts, position, checkpoint, naming.file_of)
                found.setdefault((model, outline.weights, checkpoint), weights)
    return list(found.values())


def models_in(oldest_first: Iterable[Weights]) -> list[Model]:
    variants: dict[str, dict[str, Sequence[Weights]]] = defaultdict(dict)
    checkpoints: dict[tuple[str, str | None, int], list[dict[int, Weights]]] = defaultdict(lambda: [{}])
    for weights in oldest_first:
        if weights.file_of is None:
            variants[weights.model].setdefault(weights.digest, [weights])
            continue
        # A checkpoint's files may be written either side of midnight. The same file again starts a new one.
        index, count = weights.file_of
        versions = checkpoints[weights.model, weights.checkpoint, count]
        if versions[-1].get(index, weights).digest != weights.digest:
            versions.append({})
        versions[-1][index] = weights
    for (model, _, _), versions in checkpoints.items():
        for files in ([by_index[index] for index in sorted(by_index)] for by_index in versions):
            variants[model].setdefault(digest_of([weights.digest for weights in files]), files)
    return [Model(name, found) for name, found in variants.items()]
