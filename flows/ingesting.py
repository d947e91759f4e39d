"""Has the workers read the selected files, and records what they return."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial

from ..tasks.dataset.commit import Dataset
from ..tasks.display import byte_size, counted
from ..tasks.errors import PipelineError
from ..tasks.extract.batch import Extracted, extract_batch, glance_at_batch
from ..tasks.extract.record import Recorded, record
from ..tasks.extract.selection import SelectedFile, Selection, discover
from ..tasks.extract.settings import ReadSettings
from ..tasks.options import Rules
from ..tasks.workers import Workers
from .cluster import DaskWorkers
from .preview import preview_lines
from .progress import Progress
from .reading import let_settle, read_files
from .request import Request


def ingest(dataset: Dataset, selection: Selection, request: Request, workers: Workers, progress: Progress) -> Recorded:
    if not (files := [selected.file for selected in selection.to_read]):
        return record(dataset, selection, ())
    progress.say(f"Reading {counted(len(files), 'file')} ({byte_size(sum(file.listed.size for file in files))})")
    workers.require({file.source.location.path for file in files if file.source.location.is_local})
    let_settle(files)
    task = partial(extract_batch, settings=selection.settings, store=dataset.store)
    results = read_files(selection.to_read, task, selection.settings, workers, request.access.max_connections)
    with progress.counting("Reading", len(files)) as advance:
        return record(dataset, selection, _counted(results, advance))


def preview(request: Request) -> Iterator[str]:
    rules, found = request.rules or Rules(), discover(request.sources, request.dataset, request.access)
    settings, files = ReadSettings(rules.limits, request.export_command), [*map(SelectedFile, found.files.values())]
    with closing(DaskWorkers(request.workers, request.scheduler)) as workers:
        task = partial(glance_at_batch, settings=settings, access=request.access)
        results = list(read_files(files, task, settings, workers, request.access.max_connections))
    yield from preview_lines(results, rules.hosts)
    if errors := [source.message for source in found.sources.values() if source.message]:
        raise PipelineError(errors[0])


def _counted(results: Iterable[Extracted], advance: Callable[[int], None]) -> Iterator[Extracted]:
    for result in results:
        advance(1)
        yield result
