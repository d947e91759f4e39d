"""Reads a batch of files on a worker. Their facts go into one pack; only the reports go back to the driver."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import groupby
from typing import Literal, NamedTuple

from ..errors import Archived, NotFound, StorageError, Unanswered
from ..options import MIB
from ..readers.content import Content
from ..readers.dispatch import Outcome, read_report
from ..sources.listing import SourceFile
from ..storage.backend import Access, Backend
from ..storage.connect import backend_for
from ..storage.fetch import FIRST_BYTES, Fetched
from ..storage.local import LocalBackend
from ..temporary import NoRoom
from .files import FileReader, failure
from .packs import PackWriter
from .report import Report
from .stamps import Extraction
from .watchdog import seconds_for, watchdog

SILENCES_TO_GIVE_UP = 3  # files in a row; one that never arrives must not hold up the rest each night
_FILES_AHEAD = 12
_BATCH_FILES = 512
_BATCH_BYTES = 64 * MIB
_BYTES_LIKE_ONE_FILE = 50_000
_MOST_BATCHES_PER_WORKER = 64

Fetching = Callable[[], Fetched]


class Batch(NamedTuple):
    """Files of one server, for one worker."""

    files: Sequence[SourceFile]
    earlier_sizes: Mapping[str, int]  # of the content that was last read, by URI


class Extracted(NamedTuple):
    """What came of one file. Only if it was `read` do the reports say anything about its content."""

    kind: Literal["read", "killed", "archived", "unreachable", "unanswered", "unsettled"]
    reports: list[Report]
    earlier_hash: str | None = None  # of as many bytes as the file had before


class _Unsettled(Exception):
    pass


def batches(files: Sequence[SourceFile], worker_count: int) -> list[list[SourceFile]]:
    """In the files' order, server by server. They get lighter towards the end, so that the workers finish together."""

    def weight(file: SourceFile) -> int:
        return file.listed.size + _BYTES_LIKE_ONE_FILE

    left = sum(map(weight, files))
    least, target = left / (worker_count * _MOST_BATCHES_PER_WORKER), 0.0
    groups: list[list[SourceFile]] = []
    for _, on_server in groupby(files, lambda file: file.source.location.server):
        load = float("inf")
        for file in on_server:
            if load + weight(file) / 2 > target or len(groups[-1]) >= _BATCH_FILES:
                groups.append([])
                load, target = 0, min(_BATCH_BYTES, max(least, left / (2 * worker_count)))
            groups[-1].append(file)
            load += weight(file)
            left -= weight(file)
    return groups


def extract(
    batch: Batch,
    settings: Extraction,
    access: Access,
    pack: PackWriter,
    read: Callable[[Content, str], Outcome] = read_report,
) -> list[Extracted]:
    """One result for each file, or for the first ones if their server stops answering."""
    results: list[Extracted] = []
    backend = backend_for(batch.files[0].source.location.server, access)
    with closing(backend), ThreadPoolExecutor(_FILES_AHEAD) as pool, watchdog(settings.limits) as start_clock:
        reader = FileReader(settings, pack, start_clock, read)
        for file, fetching in _fetch_ahead(batch.files, backend, pool):
            results.append(_extract(file, fetching, batch.earlier_sizes.get(file.uri, 0), reader))
            if [result.kind for result in results[-SILENCES_TO_GIVE_UP:]] == ["unanswered"] * SILENCES_TO_GIVE_UP:
                pool.shutdown(cancel_futures=True)
                break
    return results


def killed_its_worker(file: SourceFile, settings: Extraction) -> Extracted:
    cause = (
        "reading it killed its worker: a crash, too much memory, or more than "
        f"{seconds_for(file.listed.size, settings.limits):.0f} s (limits.read_seconds); "
        "the next run tries it once more, and after that only --force does"
    )
    return Extracted("killed", [failure(file, cause, settings)])


def _fetch_ahead(
    files: Sequence[SourceFile], backend: Backend, pool: Executor
) -> Iterator[tuple[SourceFile, Fetching]]:
    def fetch(file: SourceFile) -> Fetched:
        fetched = Fetched(backend, file.listed, pool)
        # An object on S3 is never seen half written, so a whole one that came in a single request needs no check.
        if file.listed.size <= FIRST_BYTES and file.source.location.server.scheme != "s3":
            _check_settled(fetched)
        return fetched

    small = [file.listed for file in files if file.listed.size <= FIRST_BYTES]
    at_hand = backend.read_at_once(small) if isinstance(backend, LocalBackend) else {}
    ahead: deque[tuple[SourceFile, Fetching]] = deque()
    for file in files:
        whole = at_hand.pop(file.listed.path, None)
        ahead.append(
            (
                file,
                pool.submit(fetch, file).result
                if whole is None
                else partial(Fetched, backend, file.listed, pool, whole),
            )
        )
        if len(ahead) >= _FILES_AHEAD:
            yield ahead.popleft()
    yield from ahead


def _extract(file: SourceFile, fetching: Fetching, earlier_size: int, reader: FileReader) -> Extracted:
    def stand_in(cause: str) -> list[Report]:
        return [failure(file, cause, reader.settings, is_final=False)]

    if file.sidecar.problem:
        return Extracted("unreachable", stand_in(file.sidecar.problem))
    try:
        reader.start_clock(file.listed.size)
        fetched = fetching()
        content = Content(fetched.open, file.listed.size, reader.settings.limits, earlier_size)
        reports = reader.reports(file, content, fetched.open)
        if file.listed.size > FIRST_BYTES:
            _check_settled(fetched)
        return Extracted("read", reports, content.earlier_hash)
    except (_Unsettled, NotFound):
        return Extracted("unsettled", stand_in("it changed or went away while it was being read"))
    except Archived as error:
        return Extracted("archived", stand_in(str(error)))
    except NoRoom as error:
        return Extracted("unreachable", stand_in(str(error)))
    except (StorageError, OSError) as error:
        kind: Literal["unanswered", "unreachable"] = "unanswered" if isinstance(error, Unanswered) else "unreachable"
        return Extracted(kind, stand_in(f"it could not be fetched, and is tried again next time: {error}"))
    except MemoryError:
        return killed_its_worker(file, reader.settings)


def _check_settled(fetched: Fetched) -> None:
    if fetched.backend.stat(fetched.file.path).fingerprint != fetched.file.fingerprint:
        raise _Unsettled
