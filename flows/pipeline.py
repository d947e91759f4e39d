"""The order of steps, for `ingest`, `backfill` and `nightly` alike."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from importlib.metadata import version

from ..tasks.display import byte_size, counted, printable
from ..tasks.errors import PipelineError
from ..tasks.ingest.work import Todo, choose
from ..tasks.publish.books import Books
from ..tasks.publish.index import known_among
from ..tasks.publish.logbook import SourceOutcome, log_run
from ..tasks.publish.publisher import Publisher
from ..tasks.publish.records import WRITER, OpenRun
from ..tasks.publish.verify import reopen_damaged
from ..tasks.serve.report.deliver import deliver_report, findings_of
from ..tasks.sources.listing import Found, list_sources
from ..tasks.sources.sources import Source
from ..tasks.storage.lock import writer_lock
from ..tasks.storage.store import open_store
from ..tasks.workers import WorkerDied, Workers
from .cluster import DaskWorkers
from .progress import Progress
from .reading import Tally, read_and_publish
from .request import Request
from .summary import Summary

Step = Callable[[str, Callable[[], None]], None]


def run_pipeline(
    request: Request, progress: Progress, step: Step = lambda name, work: work(), workers: Workers | None = None
) -> Summary:
    """`step` runs each named step; the flows pass one that makes it a Prefect task."""
    with ExitStack() as stack:
        cluster = DaskWorkers(request.workers, request.scheduler, lambda: pipeline.local_paths)
        pipeline: _Pipeline = _Pipeline(request, progress, workers or stack.enter_context(closing(cluster)))
        if request.dry_run:
            step("discover", pipeline.discover)
            step("plan", pipeline.plan)
            return pipeline.summary
        with pipeline.as_only_writer():
            step("discover", pipeline.discover)
            step("recover", pipeline.recover)
            step("ingest", pipeline.ingest)
            step("roll up history", pipeline.roll_up_history)
            step("report", pipeline.report)
        return pipeline.summary


class _Pipeline:
    def __init__(self, request: Request, progress: Progress, workers: Workers) -> None:
        self._request = request
        self._progress = progress
        self._workers = workers
        self._store = open_store(request.dataset, request.access)
        self._files: list[Found] = []
        self._sources: dict[Source, SourceOutcome] = {}
        self.summary = Summary.of(request)

    @property
    def local_paths(self) -> list[str]:
        """What the workers must see as this process does."""
        listed = (source.location for source, outcome in self._sources.items() if outcome.files_found)
        return [place.path for place in (self._request.dataset, *listed) if place.is_local]

    def discover(self) -> None:
        request, by_uri = self._request, dict[str, Found]()
        for listing in list_sources(list(dict.fromkeys(request.sources)), request.dataset, request.access):
            source, newest = listing.source, max((found.file.modified for found in listing.files), default=None)
            newest_at = None if newest is None else datetime.fromtimestamp(newest, UTC)
            self._sources[source] = SourceOutcome(
                source.location.uri, source.node, len(listing.files), newest_at, listing.errors
            )
            for found in listing.files:
                by_uri.setdefault(found.uri, found)
        self._files = list(by_uri.values())
        self.summary.sources, self.summary.files_found = list(self._sources.values()), len(by_uri)

    def plan(self) -> None:
        self.summary.planned = [
            (todo.reason, todo.likely_date if todo.is_date_sure else "?", todo.found.uri.removeprefix("file://"))
            for todo in self._choose(Books(self._store, may_create=True))
        ]

    def recover(self) -> None:
        if self._request.repair:
            reopen_damaged(self._books)
        if self._books.manifest.open_days:
            self._progress.say("Finishing an open publish")
        self._publisher.finish_open_plan()
        self._publisher.adopt(self._request.rules or self._books.manifest.rules)

    def ingest(self) -> None:
        if todos := self._choose(self._books):
            size = byte_size(sum(todo.found.file.size for todo in todos))
            self._progress.say(f"Reading {len(todos):,} of {counted(len(self._files), 'file')} ({size})")
            with self._progress.counting("Reading", len(todos)) as advance:
                tally = Tally(self.summary, self._sources, advance)
                read_and_publish(todos, self._request.window, self._books, self._publisher, self._workers, tally)

    def roll_up_history(self) -> None:
        self._publisher.publish_models()
        self._publisher.publish_history()

    def report(self) -> None:
        request, days = self._request, sorted(self._publisher.touched_days)
        for _, findings in self._workers.map(partial(findings_of, self._store), [days] if days else []):
            self.summary.findings = [] if isinstance(findings, WorkerDied) else findings
        if request.report:
            newest = max(self._books.manifest.days, default=None)
            since = datetime.fromisoformat(newest).date() - timedelta(request.report_days - 1) if newest else None
            deliver_report(self._store, request.report, since, None)
            self.summary.report = str(request.report)

    @contextmanager
    def as_only_writer(self) -> Iterator[None]:
        """Holds the lock, and logs this call in the dataset however it ends."""
        Books(self._store, may_create=True)  # A place that cannot be used is refused before anything is put there.
        with writer_lock(self._store, self._request.lock_wait_seconds, self._progress.say):
            books = self._books = Books(self._store, may_create=True)
            run = OpenRun(uuid.uuid4().hex, self._request.command, datetime.now(UTC), version("fleetprof"))
            self._store.write(WRITER, run.pipeline_run_id.encode())
            if books.manifest.open_run:
                self._close(books.manifest.open_run, "interrupted", "its process was stopped")
            books.commit(open_run=run)
            self._publisher = Publisher(books, self._workers, run.pipeline_run_id)
            try:
                yield
            except Exception as error:
                with suppress(PipelineError):
                    self._close(run, "failed", printable(str(error)))
                raise
            books.sweep()
            self._close(run, "incomplete" if self.summary.source_errors else "ok", self.summary.failure)

    def _close(self, run: OpenRun, status: str, message: str | None) -> None:
        files = self._books.manifest.files | log_run(self._store, run, status, message, self.summary.sources)
        self._books.commit(files=files, open_run=None, has_litter=status in ("failed", "interrupted"))

    def _choose(self, books: Books) -> list[Todo]:
        request = self._request
        rules = request.rules or books.manifest.rules
        known = known_among(books.indexes, (found.uri for found in self._files))
        chosen = choose(self._files, known, rules, request.force)
        todos = [todo for todo in chosen if not todo.is_date_sure or request.window.holds(todo.likely_date)]
        self.summary.outside_window = len(chosen) - len(todos)
        unchanged = known.keys() - {todo.found.uri for todo in chosen}
        self.summary.earlier_problems = sum(
            known[uri].is_bad and request.window.holds(known[uri].run_date) for uri in unchanged
        )
        return todos
