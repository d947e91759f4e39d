"""Reads one batch of files on a worker. Its rows go into a pack; only entries go back to the driver."""

import faulthandler
import os
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import Literal, NamedTuple

import msgspec

from ..errors import NotFound, StorageError
from ..identity.entry import Entry
from ..options import Rules
from ..publish.packs import PackWriter
from ..readers.content import Content
from ..readers.dispatch import Outcome, read_report
from ..storage.backend import Backend
from ..storage.connect import backend_for
from ..storage.fetch import FIRST_BYTES, Fetched
from ..storage.store import Store
from .entries import bare_entry, full_entry
from .stamps import TRY_AGAIN
from .work import Batch, Job

_FILES_AHEAD = 12
_STORED_BYTES_PER_SECOND = 1_000_000
_one_watchdog = threading.Lock()


class Result(NamedTuple):
    """`unreachable` and `fatal` entries only stand in for a file's rows; `unsettled` ones are not recorded."""

    kind: Literal["read", "unreachable", "fatal", "unsettled"]
    entry: Entry
    earlier_hash: str | None = None  # of as many bytes as the file had before


class _Unsettled(Exception):
    pass


def read_batch(batch: Batch, store: Store, rules: Rules) -> list[Result]:
    pack = PackWriter(batch.pack)
    server = batch.jobs[0].found.source.location.server
    with closing(backend_for(server, store.access)) as backend, ThreadPoolExecutor(_FILES_AHEAD) as pool:
        results = [_read(job, fetching, pack, rules) for job, fetching in _fetch_ahead(batch, backend, pool)]
    pack.save(store)
    return results


def killed_its_worker(job: Job, rules: Rules) -> Result:
    cause = (
        f"reading it killed its worker: a crash, too much memory, or more than {_seconds_for(job, rules):.0f} s "
        "(limits.read_seconds); the next run tries it once more, and after that only --force does"
    )
    return Result("fatal", bare_entry(job, Outcome("failed", problems=[cause]), rules))


def _fetch_ahead(batch: Batch, backend: Backend, pool: Executor) -> Iterator[tuple[Job, Future[Fetched]]]:
    def fetch(job: Job) -> Fetched:
        fetched = Fetched(backend, job.found.file, pool)
        # An object on S3 is never seen half written, so a whole one that came in a single request needs no check.
        if job.found.file.size <= FIRST_BYTES and job.found.source.location.server.scheme != "s3":
            _check_settled(fetched)
        return fetched

    ahead: deque[tuple[Job, Future[Fetched]]] = deque()
    for job in batch.jobs:
        ahead.append((job, pool.submit(fetch, job)))
        if len(ahead) > _FILES_AHEAD:
            yield ahead.popleft()
    yield from ahead


def _read(job: Job, fetching: Future[Fetched], pack: PackWriter, rules: Rules) -> Result:
    def stand_in(cause: str) -> Entry:
        return msgspec.structs.replace(bare_entry(job, Outcome("failed", problems=[cause]), rules), stamp=TRY_AGAIN)

    found = job.found
    if found.sidecar.problem:
        return Result("unreachable", stand_in(found.sidecar.problem))
    try:
        with _watchdog(_seconds_for(job, rules)):
            fetched = fetching.result()
            content = Content(fetched.open, found.file.size, rules.limits, job.earlier_size)
            outcome = read_report(content, found.uri.rpartition("/")[2])
            if found.file.size > FIRST_BYTES:
                _check_settled(fetched)
    except (_Unsettled, NotFound):
        return Result("unsettled", stand_in("it changed or went away while it was being read"))
    except (StorageError, OSError) as error:
        return Result("unreachable", stand_in(f"it could not be fetched, and is tried again next time: {error}"))
    except MemoryError:
        return killed_its_worker(job, rules)
    facts = pack.add(outcome.captures) if outcome.captures else None
    return Result("read", full_entry(job, outcome, content, facts, rules), content.earlier_hash)


def _check_settled(fetched: Fetched) -> None:
    if fetched.backend.stat(fetched.file.path).fingerprint != fetched.file.fingerprint:
        raise _Unsettled


def _seconds_for(job: Job, rules: Rules) -> float:
    return rules.limits.read_seconds + min(job.found.file.size, rules.limits.file_bytes) / _STORED_BYTES_PER_SECOND


@contextmanager
def _watchdog(seconds: float) -> Iterator[None]:
    """Ends the process when the time is up, even if a hung reader holds the GIL. The driver then isolates the file."""
    with _one_watchdog, open(os.devnull, "w") as nowhere:  # noqa: PTH123
        faulthandler.dump_traceback_later(seconds, exit=True, file=nowhere)
        try:
            yield
        finally:
            faulthandler.cancel_dump_traceback_later()
