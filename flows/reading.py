"""Reads the chosen files on the workers, wave by wave, and publishes each wave."""

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from ..tasks.identity.entry import Entry
from ..tasks.identity.families import Placed
from ..tasks.ingest.batch import Result, killed_its_worker, read_batch
from ..tasks.ingest.work import Batch, Job, Todo, Window, batches, waves
from ..tasks.publish.books import Books
from ..tasks.publish.catalogs import Draft
from ..tasks.publish.logbook import SourceOutcome
from ..tasks.publish.publisher import Publisher
from ..tasks.sources.listing import Found
from ..tasks.sources.sources import Source
from ..tasks.workers import WorkerDied, Workers
from .summary import Summary

Advance = Callable[[int], None]


def read_and_publish(
    todos: Sequence[Todo], window: Window, books: Books, publisher: Publisher, workers: Workers, tally: "Tally"
) -> None:
    _let_settle([todo.found for todo in todos])
    to_come = Counter(todo.likely_date for todo in todos)

    def ingest(wave: Sequence[Todo]) -> None:
        to_come.subtract(todo.likely_date for todo in wave)
        draft = Draft(books, [todo.found.uri for todo in wave])
        jobs = {todo.found.uri: _job(todo.found, draft.earlier.get(todo.found.uri)) for todo in wave}
        results = _read(list(jobs.values()), books, workers, tally.advance)
        wanted = [result for result in results if result.kind != "read" or window.holds(result.entry.own_date)]
        draft.record(wanted)
        tally.summary.outside_window += len(results) - len(wanted)
        tally.count(wanted, jobs, publisher.publish(draft, to_come))

    for wave in waves(todos, workers.count):
        ingest(wave)  # in a call of its own, so that its entries are freed before the next wave's arrive


class Tally:
    """Keeps the summary and the progress display up to date."""

    def __init__(self, summary: Summary, sources: Mapping[Source, SourceOutcome], advance: Advance) -> None:
        self.summary = summary
        self.advance = advance
        self._sources = sources

    def count(self, results: Sequence[Result], jobs: Mapping[str, Job], published: Sequence[Placed]) -> None:
        duplicates = {(report.entry.uri, report.entry.state) for report in published if report.duplicate_of}
        for kind, entry, _ in results:
            source = self._sources[jobs[entry.uri].found.source]
            if kind in ("read", "fatal"):
                source.files_read += 1
                status = "duplicate" if (entry.uri, entry.state) in duplicates else entry.status
                self.summary.note(status, entry.uri, entry.message)
                continue
            source.files_deferred += 1
            self.summary.problems.append(("not read", entry.uri.removeprefix("file://"), entry.message or ""))
            if kind == "unreachable":
                source.errors.append(f"{entry.uri.removeprefix('file://')}: {entry.message}")


def _job(found: Found, earlier: Entry | None) -> Job:
    """A call that gives no labels keeps the stored ones."""
    if earlier is None:
        return Job(found, found.source.given, 0)
    return Job(found, found.source.given or earlier.given, earlier.content_size)


def _let_settle(files: Sequence[Found]) -> None:
    """Give a file that was just written time to change again. If it does, its reader leaves it for the next run."""
    waits = (
        min(found.source.settle_seconds, found.file.modified + found.source.settle_seconds - time.time())
        for found in files
        if found.source.location.server.scheme != "s3"
    )
    time.sleep(max([0, *waits]))


def _read(jobs: Sequence[Job], books: Books, workers: Workers, advance: Advance) -> list[Result]:
    rules = books.manifest.rules
    task = partial(read_batch, store=books.store, rules=rules)
    results: list[Result] = []

    def attempt(planned: Sequence[Batch], at_once: int | None) -> list[Job]:
        """Returns the jobs whose worker died."""
        books.expect_packs(batch.pack for batch in planned)
        lost: list[Job] = []
        for batch, value in workers.map(task, planned, at_once):
            if isinstance(value, WorkerDied):
                lost += batch.jobs
            else:
                results.extend(value)
                advance(len(value))
        return lost

    # Each batch opens one connection.
    uses_ssh = any(job.found.source.location.server.scheme == "sftp" for job in jobs)
    suspects = attempt(batches(jobs, workers.count), books.store.access.max_connections if uses_ssh else None)
    culprits = attempt([Batch.of([job]) for job in suspects], 1)
    advance(len(culprits))
    return results + [killed_its_worker(job, rules) for job in culprits]
