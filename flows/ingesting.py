"""Reads the chosen files and files their reports, with a commit now and then, so that a kill loses little."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

import msgspec

from ..tasks.dataset.catalog import Catalog
from ..tasks.dataset.commit import Dataset
from ..tasks.dataset.filing import Arrival, file_arrival, stored
from ..tasks.dataset.index import Index
from ..tasks.dataset.logbook import SourceOutcome
from ..tasks.digest import number_of
from ..tasks.display import byte_size, counted
from ..tasks.extract.report import ARCHIVE
from ..tasks.extract.stamps import TRY_AGAIN, Extraction
from ..tasks.identity.advice import doubtful_dates, is_by_product
from ..tasks.identity.placed import Placed
from ..tasks.sources.listing import SourceFile
from ..tasks.sources.sources import Source
from ..tasks.workers import Workers
from .choosing import Choice, Chosen
from .progress import Progress
from .reading import Read, let_settle, read_batch, read_files
from .request import Request

_FIRST_COMMIT_FILES = 512
_MOST_COMMIT_FILES = 32_768
_COMMIT_SECONDS = 60


@dataclass
class Ingested:
    choice: Choice
    statuses: dict[str, str] = field(default_factory=dict)  # by URI, of the reports that were filed
    problems: dict[str, tuple[str, str]] = field(default_factory=dict)  # by URI, the status and the cause
    by_products: list[str] = field(default_factory=list)
    misdated: list[Placed] = field(default_factory=list)

    @property
    def counts(self) -> Mapping[str, int]:
        return Counter(self.statuses.values()) + self.choice.skipped

    @property
    def warnings(self) -> list[str]:
        return list(doubtful_dates(self.misdated))


def ingest(
    choice: Choice,
    sources: Mapping[Source, SourceOutcome],
    dataset: Dataset,
    index: Index,
    request: Request,
    workers: Workers,
    progress: Progress,
) -> Ingested:
    filer = _Filer(dataset, index, request, sources, Ingested(choice))
    for source, day in choice.latest_dates.items():
        sources[source].delivered(day)
    archives = {
        own.file.uri for own in choice.chosen if own.reason == "relabelled" and own.known and filer.is_archive(own)
    }
    relabelled = [own for own in choice.chosen if own.reason == "relabelled" and own.file.uri not in archives]
    for start in range(0, len(relabelled), _MOST_COMMIT_FILES):
        filer.file([(own.file, None) for own in relabelled[start : start + _MOST_COMMIT_FILES]])
    chosen = [own for own in choice.chosen if own.reason != "relabelled" or own.file.uri in archives]
    if not (files := [own.file for own in chosen]):
        return filer.ingested

    progress.say(f"Reading {counted(len(files), 'file')} ({byte_size(sum(file.listed.size for file in files))})")
    workers.require({file.source.location.path for file in files if file.source.location.is_local})
    let_settle(files)
    sizes = {own.file.uri: own.known.content_size for own in chosen if own.known}
    task = partial(read_batch, store=dataset.store, settings=filer.settings)
    reads = read_files(files, sizes, task, filer.settings, workers, request.access.max_connections)
    # One lot is filed while the next is read, so that no worker waits for a commit.
    with progress.counting("Reading", len(files)) as advance, ThreadPoolExecutor(1) as meanwhile:
        filed = meanwhile.submit(lambda: None)
        for some in _in_commits(reads, advance):
            filed.result()
            filed = meanwhile.submit(filer.file, some)
        filed.result()
    return filer.ingested


def _in_commits(
    reads: Iterator[tuple[SourceFile, Read]], advance: Callable[[int], None]
) -> Iterator[Sequence[tuple[SourceFile, Read]]]:
    some, most, since = [], _FIRST_COMMIT_FILES, time.monotonic()
    for read in reads:
        some.append(read)
        advance(1)
        if len(some) >= most or time.monotonic() - since > _COMMIT_SECONDS:
            yield some
            some, most, since = [], min(8 * most, _MOST_COMMIT_FILES), time.monotonic()
    yield from filter(None, [some])


class _Filer:
    def __init__(
        self,
        dataset: Dataset,
        index: Index,
        request: Request,
        sources: Mapping[Source, SourceOutcome],
        ingested: Ingested,
    ) -> None:
        self._dataset = dataset
        self._index = index
        self._request = request
        self._sources = sources
        self._likely_dates = {own.file.uri: own.likely_date for own in ingested.choice.chosen}
        self.settings = Extraction(dataset.manifest.rules.limits, request.export_command)
        self.ingested = ingested

    def is_archive(self, chosen: Chosen) -> bool:
        return bool(chosen.known and chosen.known.stamp == self.settings.archive_stamp(chosen.file.source))

    def file(self, reads: Sequence[tuple[SourceFile, Read | None]]) -> None:
        """With no `Read`, the file's stored report gets its new labels."""
        catalog, generation = Catalog(self._dataset, self._index), self._dataset.manifest.generation
        known = self._index.known(uri for file, read in reads for uri in _uris(file, read))
        restored = set()
        for file, read in reads:
            del self._likely_dates[file.uri]
            filed = []
            for arrival in self._arrivals(file, read, stored(catalog, file.uri, known.get(file.uri)), catalog):
                if file_arrival(catalog, arrival, known.get(arrival.placed.uri), generation, self._request.force):
                    filed.append(arrival.placed)
                else:
                    self.ingested.choice.skipped["forgotten"] += 1
            self._count(file, read.kind if read else "read", filed)
            restored |= {number_of(file.uri)} if read and read.kind == "read" else set()
        for placed in catalog.save(Counter(self._likely_dates.values())):
            if placed.duplicate_of and placed.uri in self.ingested.statuses:
                self.ingested.statuses[placed.uri] = "duplicate"
                self.ingested.problems.pop(placed.uri, None)
        self._dataset.commit(lost=[number for number in self._dataset.manifest.lost if number not in restored])

    def _arrivals(self, file: SourceFile, read: Read | None, earlier: Placed | None, catalog: Catalog) -> list[Arrival]:
        """Those within the call's dates. A call that gives no labels keeps the stored ones."""
        if read is None:
            assert earlier is not None
            read = Read(
                "read",
                [_relabelled(earlier, sidecar=file.sidecar.labels, given=file.source.given or earlier.report.given)],
            )
        elif earlier and earlier.report.given and not file.source.given:
            read = read._replace(reports=[_relabelled(placed, given=earlier.report.given) for placed in read.reports])
        arrivals, is_whole = [], True
        for placed in read.reports:
            is_archive = placed.report.status == ARCHIVE
            if read.kind == "read" and not is_archive and not self._request.window.holds(placed.own_date):
                self.ingested.choice.skipped["outside the dates"] += 1
                catalog.discard(placed)
                is_whole = False
                continue
            if placed.uri == file.uri and not is_whole:  # Its other members are still to be read.
                placed = _relabelled(placed, stamp=TRY_AGAIN)
            arrivals.append(Arrival(placed, read.kind, read.earlier_hash))
        return arrivals

    def _count(self, file: SourceFile, kind: str, filed: Sequence[Placed]) -> None:
        source, ingested = self._sources[file.source], self.ingested
        if kind in ("unreachable", "unanswered", "unsettled"):
            source.files_deferred += 1
            if kind == "unanswered" and not source.errors and not filed:
                source.errors.append(f"{file.source.location}: its server stopped answering")
            ingested.choice.skipped["left for the next run"] += 1
            for placed in filed:
                ingested.problems[placed.uri] = "not read", placed.report.message or ""
                if kind != "unsettled":
                    source.errors.append(f"{placed.uri.removeprefix('file://')}: {placed.report.message}")
            return
        source.files_read += bool(filed)
        for placed in (placed for placed in filed if placed.report.status != ARCHIVE):
            report = placed.report
            ingested.statuses[report.uri] = report.status
            source.delivered(placed.run_date if report.captures else "")
            if is_by_product(report):
                ingested.by_products.append(report.uri)
            elif report.status != "ok":
                ingested.problems[report.uri] = report.status, report.message or ""
            ingested.misdated += [placed] * any(doubtful_dates([placed]))


def _uris(file: SourceFile, read: Read | None) -> list[str]:
    return [file.uri, *(placed.uri for placed in (read.reports if read else ()))]


def _relabelled(placed: Placed, **changes: object) -> Placed:
    return Placed.of(msgspec.structs.replace(placed.report, **changes))
