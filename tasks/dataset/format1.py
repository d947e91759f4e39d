"""Reads the bookkeeping of dataset format 1, and migrates it. No source is needed, and one commit makes it true."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from ...schemas import operations
from ...schemas.tables import TABLES
from .. import identity
from ..digest import checksum
from ..errors import NotFound, PipelineError
from ..identity.entries import Entry
from ..identity.reports import TRY_AGAIN, Outline, PackSlice, Report, Totals, format_stamp
from ..labels import Given
from ..readers.contract import About, Capture
from ..storage.store import Store
from ..workers import WorkerDied, Workers
from .catalog import Catalog
from .commit import Dataset
from .files import WHOLE, read_file, table_of
from .index import DayIndex
from .manifest import (
    FORMAT_VERSION,
    MANIFEST,
    BuildRecord,
    DayManifest,
    DayObjects,
    FileRecord,
    Files,
    Pending,
    is_placeholder,
    load_object,
    save_object,
)
from .packs import PackWriter, fetch_facts, unpack

_TABLE_FILE = re.compile(
    r"\w+/(?P<key>run_date|model_key)=(?P<partition>[\w-]+)/(?P<stem>part-\d\d|all|empty)\.parquet"
)
_ENTRIES_AT_ONCE = 256
_STATE_COLLECTIVES = ("kineto", "inductor_ledger")  # Other readers took them from the kernels' names.


class _Entry(msgspec.Struct):
    uri: str
    size: int
    modified: float
    fingerprint: str
    stamp: int
    given: Given
    labels: dict[str, tuple[str, str]]
    status: str
    message: str | None = None
    notes: str | None = None
    format: str | None = None
    reader_version: int | None = None
    content_hash: str | None = None
    content_size: int = 0
    head_hash: str | None = None
    facts: PackSlice | None = None
    totals: Totals | None = None
    weights: list[tuple[str, str, int]] = []
    generation: int = 0


class _Catalog(msgspec.Struct):
    entries: dict[str, _Entry] = {}


class _Manifest(msgspec.Struct):
    days: dict[str, dict[str, str]] = {}  # the names of each date's `catalog` and `receipt`
    models: dict[str, BuildRecord] = {}
    files: Files = {}


class Format1:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._manifest = msgspec.json.decode(store.read(MANIFEST), type=_Manifest)
        self.days = sorted(self._manifest.days)

    def recorded_files(self) -> Files:
        names = [names["receipt"] for names in self._manifest.days.values() if "receipt" in names]
        by_day = self._store.each(lambda name: load_object(self._store, name, dict[str, BuildRecord]), names)
        builds = [*self._manifest.models.values(), *(build for of_day in by_day for build in of_day.values())]
        return self._manifest.files | {name: record for build in builds for name, record in build.files.items()}

    def entries(self, day: str) -> list[_Entry]:
        return list(load_object(self._store, self._manifest.days[day]["catalog"], _Catalog).entries.values())


def migrate(dataset: Dataset, workers: Workers) -> None:
    """The published files stay as they are, until the next publish replaces them."""
    store, old = dataset.store, Format1(dataset.store)
    _adopt_files(dataset)
    for day in old.days:
        entries, catalog = old.entries(day), Catalog(dataset)
        chunks = (entries[start : start + _ENTRIES_AT_ONCE] for start in range(0, len(entries), _ENTRIES_AT_ONCE))
        for _, converted in workers.map(partial(_converted, day=day, store=store), chunks):
            if isinstance(converted, WorkerDied):
                raise PipelineError(f"a worker died while {store.location} was migrated; it is as it was: run again")
            for entry in converted:
                catalog.add(entry)
        catalog.save()
    dataset.commit(
        Pending(garbage=["_meta/writer"]), format_version=FORMAT_VERSION, identity=identity.VERSION, has_orphans=True
    )


def _adopt_files(dataset: Dataset) -> None:
    """By listing, since a publish may have been stopped before its records. Any part's rows may move to another."""
    store, logs = dataset.store, {table.name for table in operations.TABLES}
    by_unit: dict[str, dict[str, Files]] = defaultdict(lambda: defaultdict(dict))
    models: dict[str, Files] = defaultdict(dict)
    files: Files = {}
    for name, listed in (item for found in store.each(store.files, TABLES) for item in found.items()):
        if not (path := _TABLE_FILE.fullmatch(name)):
            continue
        record = FileRecord(listed.size, 0, "")
        if table_of(name) in logs or is_placeholder(name):
            with suppress(NotFound):  # `verify` names a damaged one.
                files[name] = FileRecord(listed.size, read_file(store, name).num_rows, checksum(store.read(name)))
        elif path["key"] == "model_key":
            models[path["partition"]][name] = record
        else:
            by_unit[path["partition"]][path["stem"]][name] = record

    def saved(day: str) -> tuple[str, DayObjects]:
        builds = {name: BuildRecord("", of_unit) for name, of_unit in by_unit[day].items()}
        manifest = DayManifest(builds=builds, outgoing=sorted(builds.keys() - {WHOLE}))
        return day, DayObjects(manifest.save(store, day), save_object(store, f"index-{day}", DayIndex()), False)

    undated = {key: BuildRecord("", of_model) for key, of_model in models.items()}
    dataset.update(days=dict(store.each(saved, list(by_unit))), undated=undated, files=files)


def _converted(entries: Sequence[_Entry], day: str, store: Store) -> list[Entry]:
    stored, pack = fetch_facts(store, [entry.facts for entry in entries if entry.facts]), PackWriter()
    converted, repacked = [], []
    for entry in entries:
        facts, outlines = entry.facts, _remembered(entry)
        if facts and facts in stored:
            captures = [_as_stated(capture, entry) for capture in unpack(facts, stored.pop(facts))]
            facts, outlines = pack.add(captures), tuple(map(Outline.of, captures))
            repacked.append(facts)
        converted.append(Entry.of(_report(entry, facts, outlines)).replace(generation=entry.generation, run_date=day))
    pack.save(store, repacked)
    return converted


def _report(entry: _Entry, facts: PackSlice | None, outlines: tuple[Outline, ...]) -> Report:
    """It is read again, where its file is still there, unless the same version of its reader would read it."""
    is_settled = entry.stamp != TRY_AGAIN and (facts != entry.facts or entry.status == "empty")
    same: dict[str, Any] = {name: getattr(entry, name) for name in Report.__struct_fields__ if hasattr(entry, name)}
    return msgspec.structs.replace(
        Report(**same),
        stamp=format_stamp(entry.format or "", entry.reader_version or 0) if is_settled else TRY_AGAIN,
        sidecar=tuple(sorted((key, value) for key, (value, origin) in entry.labels.items() if origin == "sidecar")),
        facts=facts,
        captures=outlines,
    )


def _remembered(entry: _Entry) -> tuple[Outline, ...]:
    """All that is known of a report whose facts are lost. It is enough to keep its published rows."""
    weights = {position: (model, digest) for model, digest, position in entry.weights}
    outlines = (weights.get(position, (None, None)) for position in range(max(weights, default=0) + 1))
    return tuple(
        Outline(About(model=model), (), entry.totals, weights=digest) for model, digest in outlines if entry.facts
    )


def _as_stated(capture: Capture, entry: _Entry) -> Capture:
    """Format 1 stored each kernel's class. Without it, today's rules and the user's patterns apply."""

    def unclassified() -> Iterator[tuple[str, pa.Table]]:
        for name, rows in capture.tables.items():
            if {"kernel", "category", "collective"} <= set(rows.column_names):
                nulls = pa.nulls(len(rows), pa.string())
                is_stated = pc.not_equal(rows["collective"], "unknown") if entry.format in _STATE_COLLECTIVES else False
                for column, values in (
                    ("collective", pc.if_else(is_stated, rows["collective"], nulls)),
                    ("category", nulls),
                ):
                    rows = rows.set_column(rows.column_names.index(column), column, values)
            yield name, rows

    return Capture(capture.about, dict(unclassified()))
