"""Checks a dataset against its bookkeeping, and plans the repair of what is damaged."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress

import msgspec

from ..derive.registry import TABLES
from ..digest import checksum, number_of
from ..errors import NotFound
from ..identity.entries import Entry
from ..identity.reports import Report
from ..storage.store import Store
from .commit import Dataset
from .files import partition_of
from .format1 import Format1
from .manifest import (
    FORMAT_VERSION,
    MANIFEST,
    MANIFEST_COPY,
    BuildRecord,
    FileRecord,
    Files,
    Pending,
    load_object,
    places_of,
    sound_content,
)
from .packs import FACTS_LOST, fetch_facts

_REPORTS_AT_ONCE = 256


@dataclass(frozen=True)
class Verdict:
    file_count: int
    row_count: int
    problems: list[str]


def verify(store: Store) -> Verdict:
    dataset = Dataset(store)
    manifest = dataset.manifest
    if manifest.format_version < FORMAT_VERSION:
        recorded, problems = Format1(store).recorded_files(), []
    else:
        recorded = dataset.recorded_files(manifest.days)
        problems = [
            *_unfinished(dataset),
            *(f"{place}: this copy is missing or damaged" for place in _damaged_copies(dataset)),
            *(f"{report.uri}: {FACTS_LOST}" for report in _without_facts(dataset)),
        ]
    problems += (f"{name}: {cause}" for name, cause in _damaged_files(store, recorded).items())
    if problems and Dataset(store).manifest.generation != manifest.generation:
        problems.append("a writer changed the dataset meanwhile: check again when it is done")
    return Verdict(len(recorded), sum(record.rows for record in recorded.values()), problems)


def plan_repair(dataset: Dataset) -> None:
    """Restores damaged copies, and has the next publish rebuild damaged files. A lost log file stays lost."""
    store, manifest = dataset.store, dataset.manifest
    for place, other in _damaged_copies(dataset).items():
        store.write(place, store.read(other))
    recorded = dataset.recorded_files(manifest.days)
    damaged = _damaged_files(store, recorded).keys() & recorded.keys()

    def mended(build: BuildRecord) -> BuildRecord:
        sound = {name: record for name, record in build.files.items() if name not in damaged}
        return build if sound == build.files else BuildRecord("", sound)

    days, garbage = {}, list[str]()
    for day, of_day in dataset.day_manifests({partition_of(name) for name in damaged} & manifest.days.keys()).items():
        builds = {name: mended(build) for name, build in of_day.builds.items()}
        saved = msgspec.structs.replace(of_day, builds=builds).save(store, day)
        days[day] = msgspec.structs.replace(manifest.days[day], manifest=saved)
        garbage += places_of(manifest.days[day].manifest)
    dataset.commit(
        Pending(cleared=sorted(damaged), garbage=garbage),
        days=manifest.days | days,
        stale_days=sorted({*manifest.stale_days, *days}),
        undated={key: mended(build) for key, build in manifest.undated.items()},
        files=mended(BuildRecord("", manifest.files)).files,
        lost=sorted({number_of(report.source_uri) for report in _without_facts(dataset)}),
    )


def _damaged_files(store: Store, recorded: Files) -> dict[str, str]:
    """What is wrong, by file name."""
    present = {name for files in store.each(store.files, TABLES) for name in files}
    causes = dict(zip(recorded, store.each(lambda name: _fault(store, name, recorded[name]), recorded), strict=True))
    causes |= dict.fromkeys(present - recorded.keys(), "the bookkeeping does not know it, so its rows may count twice")
    return {name: cause for name, cause in sorted(causes.items()) if cause}


def _fault(store: Store, name: str, record: FileRecord) -> str | None:
    try:
        data = store.read(name)
    except NotFound:
        return "it is missing"
    if len(data) != record.size:
        return f"it has {len(data):,} bytes, not {record.size:,}"
    return None if checksum(data) == record.checksum else "its content has changed"


def _damaged_copies(dataset: Dataset) -> dict[str, str]:
    """Each with the place of its other copy."""
    store, days = dataset.store, dataset.manifest.days
    names = [name for day in days.values() for name in (day.manifest, day.index)]
    names += (name for of_day in dataset.day_manifests(days).values() for name in of_day.parts.values())
    pairs = [pair for name in names for pair in (places_of(name), places_of(name)[::-1])]
    are_damaged = store.each(lambda pair: sound_content(store, pair[0]) is None, pairs)
    damaged = dict(compress(pairs, are_damaged))
    for place, other in ((MANIFEST, MANIFEST_COPY), (MANIFEST_COPY, MANIFEST)):
        try:
            msgspec.json.decode(store.read(place))
        except (NotFound, msgspec.DecodeError):
            damaged[place] = other
    return damaged


def _without_facts(dataset: Dataset) -> Iterator[Report]:
    for day in dataset.manifest.days:
        for name in dataset.day_manifests([day])[day].parts.values():
            reports = [entry.report for entry in load_object(dataset.store, name, list[Entry]) if entry.report.facts]
            for some in (
                reports[start : start + _REPORTS_AT_ONCE] for start in range(0, len(reports), _REPORTS_AT_ONCE)
            ):
                intact = fetch_facts(dataset.store, [report.facts for report in some])
                yield from (report for report in some if report.facts not in intact)


def _unfinished(dataset: Dataset) -> Iterator[str]:
    manifest = dataset.manifest
    if days := manifest.stale_days:
        yield f"the publish of {', '.join(days[:5])}{' and more' if days[5:] else ''} is open: the next run finishes it"
    elif manifest.open_run:
        yield f"the {manifest.open_run.command} of {manifest.open_run.started_at:%F %R} UTC is running or was stopped"
