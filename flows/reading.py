"""Has the workers read files, and hands on what came of each as it arrives."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ..tasks.extract.batch import SILENCES_TO_GIVE_UP, Batch, Extracted, batches, extract, killed_its_worker
from ..tasks.extract.packs import PackWriter
from ..tasks.extract.stamps import Extraction
from ..tasks.identity.placed import Placed
from ..tasks.sources.listing import SourceFile
from ..tasks.storage.store import Store
from ..tasks.workers import WorkerDied, Workers

_ONE_CONNECTION_A_BATCH = ("sftp", "ftp")

Files = Sequence[SourceFile]


class Read(NamedTuple):
    """An `Extracted`, with its reports labelled. With none, its server was given up before its turn."""

    kind: str
    reports: list[Placed]
    earlier_hash: str | None = None

    @classmethod
    def of(cls, extracted: Extracted) -> "Read":
        return cls(extracted.kind, [Placed.of(report) for report in extracted.reports], extracted.earlier_hash)


def read_batch(batch: Batch, store: Store, settings: Extraction) -> list[Read]:
    pack = PackWriter()
    results = extract(batch, settings, store.access, pack)
    pack.save(store, [report.facts for result in results for report in result.reports if report.facts])
    return [Read.of(result) for result in results]


def read_files(
    files: Sequence[SourceFile],
    earlier_sizes: Mapping[str, int],
    task: Callable[[Batch], list[Read]],
    settings: Extraction,
    workers: Workers,
    max_connections: int,
) -> Iterator[tuple[SourceFile, Read]]:
    """Every file once. A server that stops answering is given up, and a file that kills its worker is isolated."""
    silences: Counter[object] = Counter()
    suspects: list[SourceFile] = []
    given_up: list[SourceFile] = []
    running: Counter[object] = Counter()  # batches, by server

    def in_turn(groups: Iterable[Files], has_room: Callable[[SourceFile], bool]) -> Iterator[Batch | None]:
        waiting = list(groups)
        while waiting:
            position = next((position for position, group in enumerate(waiting) if has_room(group[0])), None)
            if position is None:
                yield None
            elif silences[_server_of(waiting[position][0])] >= SILENCES_TO_GIVE_UP:
                given_up.extend(waiting.pop(position))
            else:
                group = waiting.pop(position)
                running[_server_of(group[0])] += 1
                yield Batch(group, {file.uri: earlier_sizes[file.uri] for file in group if file.uri in earlier_sizes})

    def attempt(groups: Iterable[Files], has_room: Callable[[SourceFile], bool]) -> Iterator[tuple[SourceFile, Read]]:
        for batch, reads in workers.map(task, in_turn(groups, has_room)):
            running[_server_of(batch.files[0])] -= 1
            if isinstance(reads, WorkerDied):
                suspects.extend(batch.files)
                continue
            given_up.extend(batch.files[len(reads) :])
            for file, read in zip(batch.files, reads, strict=False):
                silences[_server_of(file)] = (silences[_server_of(file)] + 1) * (read.kind == "unanswered")
                yield file, read

    def takes_another_connection(file: SourceFile) -> bool:
        is_capped = file.source.location.server.scheme in _ONE_CONNECTION_A_BATCH
        return not is_capped or running[_server_of(file)] < max_connections

    yield from attempt(batches(files, workers.count), takes_another_connection)
    alone = [[file] for file in suspects]
    suspects.clear()
    yield from attempt(alone, lambda _: not running.total())
    yield from ((file, Read.of(killed_its_worker(file, settings))) for file in suspects)
    yield from ((file, Read("unanswered", [])) for file in given_up)


def let_settle(files: Sequence[SourceFile]) -> None:
    """Gives a file that was just written time to change again. If it does, it is left for the next run."""
    waits = (
        min(file.source.settle_seconds, file.listed.modified + file.source.settle_seconds - time.time())
        for file in files
        if file.source.location.server.scheme != "s3"
    )
    time.sleep(max([0, *waits]))


def _server_of(file: SourceFile) -> object:
    """Each local source may be a mount of its own."""
    location = file.source.location
    return location if location.is_local else location.server
