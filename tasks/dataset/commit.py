"""The one commit point. Nothing published is touched until the manifest says that it is to be."""

from collections.abc import Collection, Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from ...schemas.tables import TABLES
from .. import identity
from ..errors import NotFound, PipelineError
from ..sources.listing import SourceFile
from ..storage.lock import CheckHeld
from ..storage.store import STAGING, Store
from .index import Index
from .manifest import (
    COPIES,
    MANIFEST,
    MANIFEST_COPY,
    OBJECTS,
    DayManifest,
    Files,
    Manifest,
    Pending,
    load_object,
    places_of,
    read_manifest,
)
from .packs import erase_facts


class Dataset:
    """Only the holder of the writer's lock may commit."""

    def __init__(self, store: Store, may_create: bool = False, check_held: CheckHeld = lambda: None) -> None:
        self.store = store
        self.check_held = check_held
        self._index: Index | None = None
        try:
            self.manifest, self._tag = read_manifest(store)
        except NotFound:
            if not may_create:
                raise
            self.manifest, self._tag = Manifest(identity=identity.VERSION), None
            self._refuse_foreign_tables()

    @property
    def index(self) -> Index:
        return self._index or self.load_index(())

    def load_index(self, files: Collection[SourceFile]) -> Index:
        """From now on, `index` knows these files."""
        self._index = Index(self.store, self.manifest.days, files)
        return self._index

    def day_manifests(self, days: Iterable[str]) -> dict[str, DayManifest]:
        def load(day: str) -> tuple[str, DayManifest]:
            stored = self.manifest.days.get(day)
            return day, load_object(self.store, stored.manifest, DayManifest) if stored else DayManifest()

        return dict(self.store.each(load, days))

    def recorded_files(self, days: Iterable[str]) -> Files:
        """The published files of these dates, and all that no date's manifest lists."""
        dated = [build for of_day in self.day_manifests(days).values() for build in of_day.builds.values()]
        builds = (*dated, *self.manifest.undated.values())
        return self.manifest.files | {name: record for build in builds for name, record in build.files.items()}

    def update(self, pending: Pending | None = None, **changes: Any) -> None:
        """Changes what the next commit will say."""
        manifest, pending = self.manifest, pending or Pending()
        if changed := pending.partitions:
            copies = [replace(copy, behind=copy.behind | changed) for copy in manifest.delta_copies]
            manifest = replace(manifest, unlogged=manifest.unlogged | changed, delta_copies=copies)
        self.manifest = replace(manifest, pending=manifest.pending + pending, **changes)

    def commit(self, pending: Pending | None = None, **changes: Any) -> None:
        """Fails if another writer has committed since this one read the manifest."""
        self.update(pending, generation=self.manifest.generation + 1, **changes)
        data = msgspec.json.encode(self.manifest)
        self._tag = self.store.swap(MANIFEST, data, self._tag)
        self.store.write(MANIFEST_COPY, data)
        self._carry_out(self.manifest.pending)
        self.manifest = replace(self.manifest, pending=Pending())

    def settle(self) -> None:
        """Finishes a commit that was stopped half way."""
        if self.manifest.pending != Pending():
            self.commit()

    def sweep(self) -> None:
        """Deletes what nothing names. It was listed before the commit, so it cannot be a later writer's."""
        present = {name for files in self.store.each(self.store.files, (OBJECTS, COPIES, STAGING)) for name in files}
        self.commit()
        names = {name for day in self.manifest.days.values() for name in (day.manifest, day.index)}
        for day in self.manifest.days:
            of_day = self.day_manifests([day])[day]
            names.update(of_day.parts.values(), of_day.packs)
        live = {MANIFEST_COPY, *self.manifest.pending.moves.values(), *(p for name in names for p in places_of(name))}
        self.commit(Pending(garbage=sorted(present - live)), has_orphans=False)

    def _carry_out(self, pending: Pending) -> None:
        store = self.store

        def delete(name: str) -> None:
            self.check_held()
            store.delete(name)

        def move(name: str) -> None:
            self.check_held()
            store.move(pending.moves[name], name)

        staged = store.files(STAGING) if pending.moves else {}
        arrived = {name for name, source in pending.moves.items() if source not in staged}
        store.each(delete, [name for name in pending.cleared if name not in arrived])
        store.each(move, [name for name in pending.moves if name not in arrived])
        erase_facts(store, pending.erased)
        store.each(store.delete, pending.garbage)

    def _refuse_foreign_tables(self) -> None:
        # A first writer commits its manifest before any table, so that is looked for again afterwards.
        if self.store.has_files(TABLES) and MANIFEST not in self.store.files("_meta"):
            raise PipelineError(
                f"{self.store.location} holds table folders but no {MANIFEST}: restore it, or choose an empty place"
            )
