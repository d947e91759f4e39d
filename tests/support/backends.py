"""Reaches a source as the pipeline does, without the pipeline."""

from contextlib import closing
from dataclasses import replace

from fleetprof.tasks.errors import StorageError
from fleetprof.tasks.storage.backend import Access
from fleetprof.tasks.storage.connect import backend_for
from fleetprof.tasks.storage.location import locate


def opened(source, access=None, **settings):
    return closing(backend_for(locate(str(source), may_hang=True).server, replace(access or Access(), **settings)))


def listing(source, access=None, **settings):
    """The files by their paths below the source. Raises the first error."""
    with opened(source, access, **settings) as backend:
        root = backend.resolve(locate(str(source), may_hang=True).path)
        found = list(backend.walk(root))
    for item in found:
        if isinstance(item, StorageError):
            raise item
    files = {item.path.removeprefix(f"{root}/"): item for item in found}
    assert len(files) == len(found), "a file is listed twice"
    return files
