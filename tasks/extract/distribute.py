"""Hands files to the workers in batches, and yields what came of each as it arrives."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

from ..sources.listing import SourceFile
from ..workers import WorkerDied, Workers
from .batch import SILENCES_TO_GIVE_UP, Batch, Extracted, batches, killed_its_worker
from .selection import SelectedFile
from .settings import ReadSettings

_ONE_CONNECTION_A_BATCH = ("sftp", "ftp")


def read_files(
    files: Sequence[SelectedFile],
    task: Callable[[Batch], list[Extracted]],
    settings: ReadSettings,
    workers: Workers,
    max_connections: int,
) -> Iterator[Extracted]:
    """Every file once. A server that stops answering is given up, and a file that kills its worker fails alone."""
    unread = {selected.file.uri for selected in files}
    silences: Counter[object] = Counter()  # by server, the files in a row that it did not answer for
    given_up: set[object] = set()

    to_read = batches(files, workers.count) if files else []
    while to_read:
        suspects: list[Batch] = []
        for wave in _waves(to_read, max_connections):
            for batch, results in workers.map(task, wave, skip=lambda batch: _server_of(batch) in given_up):
                if isinstance(results, WorkerDied):
                    if len(batch) > 1:
                        suspects += ([selected] for selected in batch)
                        continue
                    results = [killed_its_worker(batch[0].file, settings)]
                server = _server_of(batch)
                for result in results:
                    silences[server] = silences[server] + 1 if result.kind == "unanswered" else 0
                    unread.remove(result.uri)
                    yield result
                if silences[server] >= SILENCES_TO_GIVE_UP:
                    given_up.add(server)
        to_read = suspects
    yield from (Extracted(uri, "unanswered") for uri in sorted(unread))


def let_settle(files: Sequence[SourceFile]) -> None:
    """Gives a file that was just written time to change again. If it does, it is left for the next run."""
    waits = (
        min(file.source.settle_seconds, file.listed.modified + file.source.settle_seconds - time.time())
        for file in files
        if file.source.location.server.scheme != "s3"
    )
    time.sleep(max([0, *waits]))


def _waves(to_read: Sequence[Batch], max_connections: int) -> list[list[Batch]]:
    """The batches that may run side by side. Only a server that counts its connections makes more than one wave."""
    waves: defaultdict[int, list[Batch]] = defaultdict(list)
    connections: Counter[object] = Counter()
    for batch in to_read:
        server = batch[0].file.source.location.server
        waves[connections[server] // max_connections].append(batch)
        if server.scheme in _ONE_CONNECTION_A_BATCH:
            connections[server] += 1
    return list(waves.values())


def _server_of(batch: Batch) -> object:
    """Each local source may be a mount of its own."""
    location = batch[0].file.source.location
    return location if location.is_local else location.server
