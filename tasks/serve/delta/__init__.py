"""Keeps each table as a Delta table too, for readers that need a snapshot. `deltalake` is loaded only if needed."""

from collections.abc import Iterable
from importlib.util import find_spec
from typing import NamedTuple

from msgspec.structs import replace

from ...dataset.commit import Dataset
from ...dataset.manifest import DeltaCopy
from ...derive.registry import TABLES
from ...errors import PipelineError, UsageError
from ...storage.location import Location, locate
from ...storage.store import Store, open_store
from .versions import DELTA_VERSIONS

__all__ = ["DELTA_VERSIONS", "DeltaOutcome", "check_place", "update_delta"]


class DeltaOutcome(NamedTuple):
    errors: list[str]
    warnings: list[str]


def check_place(path: Location, sources: Iterable[Location]) -> None:
    if not (path.is_local or path.server.scheme == "s3"):
        raise UsageError(f"[delta] path {path} must be a folder or an s3:// prefix")
    if "%" in path.path:
        raise UsageError(f"[delta] path {path} must have no % in it, which Delta readers take for an escape")
    if source := next(filter(path.is_within, sources), None):
        raise UsageError(f"[delta] path {path} is inside the source {source}: give it a place of its own")


def update_delta(dataset: Dataset, path: Location | None, is_configured: bool) -> DeltaOutcome:
    """Brings the Delta tables at `path`, and at every path that the dataset remembers, up to the last commit.

    A path that a fleet.toml no longer names is kept up until its tables are deleted: `forget` must reach every copy.
    A failure is returned, and the next call catches up.
    """
    dataset.settle()
    here, copies = str(dataset.store.location), {copy.path: copy for copy in dataset.manifest.delta_copies}
    named = str(path) if path else None
    if named:
        copies[named] = replace(copies.pop(named, DeltaCopy(named, here)), dataset=here)
    _remember(dataset, copies.values())

    outcome = DeltaOutcome([], [])
    for copy in list(copies.values()):
        try:
            store = open_store(locate(copy.path), dataset.store.access)
            if copy.path == named:
                copies[copy.path] = _updated(dataset, copy, store)
            elif copy.dataset == here and any(store.each(store.files, TABLES)):
                copies[copy.path] = _updated(dataset, copy, store)
                if is_configured:
                    outcome.warnings.append(f"fleet.toml no longer names {copy.path}: delete its Delta tables.")
            elif is_configured:
                del copies[copy.path]
            else:  # They may be on another machine, or belong to the original of a copied dataset.
                raise PipelineError(f"{here} has none there; the next ingestion with its fleet.toml sees to them")
        except Exception as error:  # No fault of the copy may keep the alerts from going out.
            cause = str(error) if isinstance(error, PipelineError) else f"{type(error).__name__}: {error}"
            outcome.errors.append(f"the Delta tables at {copy.path} are not up to date: {' '.join(cause.split())}")
    _remember(dataset, copies.values())
    return outcome


def _updated(dataset: Dataset, copy: DeltaCopy, store: Store) -> DeltaCopy:
    if not find_spec("deltalake"):
        raise PipelineError("the package deltalake is not installed: install fleetprof with its extra `delta`")
    from .lake import Lake

    versions = Lake(dataset, copy, store).update()
    # A date that could not be derived may still have rows that are to be forgotten.
    unfinished = copy.forgotten_days.intersection(dataset.manifest.retry_days)
    return replace(copy, versions=versions, behind=frozenset(), forgotten_days=unfinished)


def _remember(dataset: Dataset, copies: Iterable[DeltaCopy]) -> None:
    if (listed := list(copies)) != dataset.manifest.delta_copies:
        dataset.commit(delta_copies=listed)
