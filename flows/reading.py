"""Has the workers read files, and hands on what came of each as it arrives."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from ..tasks.extract.batch import SILENCES_TO_GIVE_UP, Batch, Extracted, batches, killed_its_worker
from ..tasks.extract.selection import SelectedFile
from ..tasks.extract.settings import ReadSettings
from ..tasks.sources.listing import SourceFile
from ..tasks.workers import WorkerDied, Workers

_ONE_CONNECTION_A_BATCH = ("sftp", "ftp")


def read_files(
    files: Sequence[SelectedFile],
    task: Callable[[Batch], list[Extracted]],
    settings: ReadSettings,
    workers: Workers,
    max_connections: int,
) -> Iterator[Extracted]:
    """Every file once. A server that stops answering is given up, and a file that kills its worker is isolated."""
    silences: Counter[object] = Counter()
    suspects: list[SelectedFile] = []
    given_up: list[SelectedFile] = []
    running: Counter[object] = Counter()  # batches, by server

    def in_turn(groups: Iterable[Batch], has_room: Callable[[SourceFile], bool]) -> Iterator[Batch | None]:
        waiting = list(groups)
        while waiting:
            position = next((position for position, batch in enumerate(waiting) if has_room(batch[0].file)), None)
            if position is None:
                yield None
            elif silences[_server_of(waiting[position][0].file)] >= SILENCES_TO_GIVE_UP:
                given_up.extend(waiting.pop(position))
            else:
                running[_server_of(waiting[position][0].file)] += 1
                yield waiting.pop(position)

    def attempt(groups: Iterable[Batch], has_room: Callable[[SourceFile], bool]) -> Iterator[Extracted]:
        for batch, results in workers.map(task, in_turn(groups, has_room)):
            running[_server_of(batch[0].file)] -= 1
            if isinstance(results, WorkerDied):
                suspects.extend(batch)
                continue
            for selected, result in zip(batch, results, strict=True):
                server = _server_of(selected.file)
                silences[server] = silences[server] + 1 if result.kind == "unanswered" else 0
                yield result

    def takes_another_connection(file: SourceFile) -> bool:
        is_capped = file.source.location.server.scheme in _ONE_CONNECTION_A_BATCH
        return not is_capped or running[_server_of(file)] < max_connections

    yield from attempt(batches(files, workers.count), takes_another_connection)
    alone = [[selected] for selected in suspects]
    suspects.clear()
    yield from attempt(alone, lambda _: not running.total())
    yield from (killed_its_worker(selected.file, settings) for selected in suspects)
    yield from (Extracted(selected.file.uri, "unanswered") for selected in given_up)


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
