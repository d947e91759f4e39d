"""Decides what a file that was just read does to the reports that the dataset has of it."""

from typing import NamedTuple

import msgspec

from .. import identity
from ..extract.stamps import TRY_AGAIN
from ..identity.placed import Placed
from ..sources.changes import Known
from .catalog import Catalog
from .commit import Dataset
from .index import Index, content_number


class Arrival(NamedTuple):
    placed: Placed
    kind: str  # as in `Extracted`
    earlier_hash: str | None = None


def stored(catalog: Catalog, uri: str, known: Known | None) -> Placed | None:
    return catalog.reports(known.run_date).get(uri) if known else None


def file_arrival(catalog: Catalog, arrival: Arrival, known: Known | None, generation: int, force: bool) -> bool:
    """Returns whether the report is one that its owner has not had forgotten."""
    placed = msgspec.structs.replace(arrival.placed, generation=generation)
    earlier = stored(catalog, placed.uri, known)
    if (
        known
        and known.is_forgotten
        and not force
        and (arrival.kind != "read" or known.content == content_number(placed))
    ):
        if arrival.kind == "read":
            catalog.forget(placed)  # It was only touched, or its archive was packed again.
        return False
    if not _is_news(arrival, earlier):
        catalog.discard(placed)
        return True
    if earlier and _replaces(arrival, earlier):
        catalog.remove(earlier)
    is_repeat = earlier and (earlier.report.fingerprint, earlier.report.message) == (
        placed.report.fingerprint,
        placed.report.message,
    )
    if arrival.kind == "killed" and not is_repeat:  # A worker's death may be the machine's fault.
        placed = msgspec.structs.replace(placed, report=msgspec.structs.replace(placed.report, stamp=TRY_AGAIN))
    catalog.add(placed)
    return True


def regroup(dataset: Dataset) -> None:
    """Labels the stored reports anew, by this version's rules."""
    index = Index(dataset)
    for day in sorted(dataset.manifest.days):
        catalog = Catalog(dataset, index)
        for placed in list(catalog.reports(day).values()):
            again = Placed.of(placed.report, placed.generation)
            catalog.remove(placed)
            is_same_date = again.own_date == placed.own_date or again.uri in catalog.reports(again.run_date)
            catalog.add(msgspec.structs.replace(again, run_date=day) if is_same_date else again)
        catalog.save()
    dataset.commit(identity=identity.VERSION)


def _is_news(arrival: Arrival, earlier: Placed | None) -> bool:
    """A failure that says nothing about the content never replaces good rows."""
    report = arrival.placed.report
    if arrival.kind == "unsettled":
        return False
    if earlier is None or earlier.report.facts is None:
        return True
    has_changed = earlier.report.fingerprint != report.fingerprint
    if arrival.kind == "read":  # The same bytes without their rows mean a lower limit, or a reader that is gone.
        return report.facts is not None or report.status == "empty" or (has_changed and report.stamp != TRY_AGAIN)
    return arrival.kind == "killed" and has_changed


def _replaces(arrival: Arrival, earlier: Placed) -> bool:
    """Otherwise the file was overwritten with another day's report, and both stay."""
    old, new = earlier.report, arrival.placed.report
    return (
        old.facts is None
        or earlier.own_date == arrival.placed.own_date
        or old.fingerprint == new.fingerprint
        or (old.content_hash is not None and old.content_hash in (new.content_hash, arrival.earlier_hash))  # or grown
        or (old.head_hash is not None and old.head_hash == new.head_hash)
    )
