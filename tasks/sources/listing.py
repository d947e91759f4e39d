"""Lists all sources side by side. One that fails costs only itself."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from typing import NamedTuple

from ..errors import StorageError
from ..storage.backend import Access, Listed
from ..storage.connect import backend_for
from ..storage.location import Location
from .sidecars import SIDECAR, Sidecar, Sidecars
from .sources import Source


class SourceFile(NamedTuple):
    uri: str
    listed: Listed
    sidecar: Sidecar
    source: Source


@dataclass
class Listing:
    source: Source
    files: list[SourceFile] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    root: str = ""  # the source's URI without links to folders, as its files' URIs begin


def list_sources(sources: Sequence[Source], dataset: Location | None, access: Access) -> list[Listing]:
    with ThreadPoolExecutor(access.max_connections) as pool:
        return list(pool.map(lambda source: _list(source, dataset, access), sources))


def _list(source: Source, dataset: Location | None, access: Access) -> Listing:
    listing, location = Listing(source), source.location
    dataset_folder = f"{dataset.path}/" if dataset and dataset.server.uri == location.server.uri else None
    reports: list[Listed] = []
    sidecar_files: list[Listed] = []
    try:
        with closing(backend_for(location.server, access)) as backend:
            root = backend.resolve(location.path)
            listing.root = location.at(root).uri
            for item in backend.walk(root):
                if isinstance(item, StorageError):
                    listing.errors.append(str(item))
                elif item.path.endswith(f"/{SIDECAR}"):
                    sidecar_files.append(item)
                elif source.wants(item.path.removeprefix(root) or item.path) and not (
                    dataset_folder and item.path.startswith(dataset_folder)
                ):
                    reports.append(item)
            if reports:
                sidecars = Sidecars.of(backend, root, sidecar_files)
                listing.files = [SourceFile(location.at(f.path).uri, f, sidecars.over(f.path), source) for f in reports]
    except StorageError as error:
        listing.errors.append(str(error))
    return listing
