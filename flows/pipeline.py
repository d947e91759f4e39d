"""The order of steps, for every command that writes to a dataset."""

import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Protocol, TypeVar

from ..tasks.dataset.commit import Dataset
from ..tasks.dataset.logbook import log_run, log_sources
from ..tasks.dataset.manifest import FORMAT_VERSION, OpenRun
from ..tasks.dataset.upgrade import upgrade
from ..tasks.display import printable
from ..tasks.errors import PipelineError
from ..tasks.extract.selection import Discovered, Selection, discover, select_files
from ..tasks.extract.settings import ReadSettings
from ..tasks.storage.lock import writer_lock
from ..tasks.storage.store import open_store
from ..tasks.workers import Workers
from . import steps
from .cluster import DaskWorkers
from .ingesting import ingest
from .progress import Progress
from .request import Request
from .summary import Summary


class Counted(Protocol):
    @property
    def counts(self) -> Mapping[str, int]: ...


Result = TypeVar("Result", bound=Counted)


class Step(Protocol):
    """Runs one named step. The flows pass one that makes it a Prefect task."""

    def __call__(self, name: str, work: Callable[[], Result], /) -> Result: ...


def run_pipeline(
    request: Request, progress: Progress, step: Step = lambda name, work: work(), workers: Workers | None = None
) -> Summary:
    summary = Summary.of(request)
    if request.dry_run:
        return _dry_run(request, summary, step)
    with ExitStack() as stack:
        pool = workers or stack.enter_context(closing(DaskWorkers(request.workers, request.scheduler)))
        dataset, run = stack.enter_context(_as_only_writer(request, summary, pool, progress))
        found = step("discover", lambda: discover(request.sources, request.dataset, request.access))
        summary.sources, summary.files_found = list(found.sources.values()), len(found.files)
        step("recover", lambda: steps.recover(dataset, request))
        ingested = step("ingest", lambda: ingest(dataset, _selection(found, dataset, request), request, pool, progress))
        log_sources(dataset, run, summary.sources, request.is_whole_fleet)  # The findings read them.
        published = step("derive", lambda: steps.derive(dataset, request, pool, progress))
        summary.record(ingested, published)
        _close(dataset, run, summary)
        reported = step("report", lambda: steps.report(dataset, published.days, request, summary.sources, pool))
        summary.findings, summary.changes = reported.findings, reported.changes
        summary.warnings += reported.warnings
    return summary


def _selection(found: Discovered, dataset: Dataset, request: Request) -> Selection:
    settings = ReadSettings((request.rules or dataset.manifest.rules).limits, request.export_command)
    expired_until = request.to_forget.until if request.to_forget else None
    return select_files(dataset, found, settings, request.window, request.force, expired_until)


def _dry_run(request: Request, summary: Summary, step: Step) -> Summary:
    found = step("discover", lambda: discover(request.sources, request.dataset, request.access))
    dataset = Dataset(open_store(request.dataset, request.access), may_create=True)
    selection = _selection(found, dataset, request)
    if dataset.manifest.format_version < FORMAT_VERSION:
        summary.warnings.append(
            "The dataset has format 1, so every file is listed. The next real run migrates it first."
        )
    summary.sources, summary.files_found = list(found.sources.values()), len(found.files)
    summary.planned = [
        (
            selected.reason,
            selected.likely_date if selected.is_date_sure else "?",
            selected.file.uri.removeprefix("file://"),
        )
        for selected in (*selection.to_relabel, *selection.to_read)
    ]
    return summary


@contextmanager
def _as_only_writer(
    request: Request, summary: Summary, workers: Workers, progress: Progress
) -> Iterator[tuple[Dataset, OpenRun]]:
    """Holds the lock, and logs this call in the dataset if it fails."""
    store = open_store(request.dataset, request.access)
    Dataset(store, may_create=True)  # A place that cannot be used is refused before anything is put there.
    with writer_lock(store, request.lock_wait_seconds, progress.say) as check_held:
        dataset = Dataset(store, may_create=True, check_held=check_held)
        workers.require([store.location.path] if store.location.is_local else [])
        if dataset.manifest.format_version < FORMAT_VERSION:
            progress.say(f"Migrating {store.location} to dataset format {FORMAT_VERSION}")
        upgrade(dataset, workers)
        if stopped := dataset.manifest.open_run:
            dataset.update(has_orphans=True)
            log_run(dataset, stopped, "interrupted", "its process was stopped", [])
        run = OpenRun(uuid.uuid4().hex, request.command, datetime.now(UTC), version("fleetprof"))
        dataset.commit(open_run=run)
        try:
            yield dataset, run
        except Exception as error:
            with suppress(PipelineError):
                log_run(dataset, run, "failed", printable(str(error)), summary.sources)
                dataset.commit(open_run=None, has_orphans=True)
            raise


def _close(dataset: Dataset, run: OpenRun, summary: Summary) -> None:
    if dataset.manifest.has_orphans or run.command in ("forget", "repair"):
        dataset.sweep()
    status = "incomplete" if summary.source_errors or summary.errors else "ok"
    log_run(dataset, run, status, summary.failure, summary.sources)
    is_success = status == "ok" and summary.sources
    dataset.commit(open_run=None, last_success=time.time() if is_success else dataset.manifest.last_success)
