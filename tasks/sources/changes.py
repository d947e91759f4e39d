"""Tells what is new by comparing a listing with what the dataset knows."""

from collections.abc import Collection
from typing import Literal, NamedTuple

from ..digest import number_of
from .listing import SourceFile

Reason = Literal["new", "changed", "retry", "relabelled", "forced"]


class Known(NamedTuple):
    """A file as it was last ingested. What is only compared is kept as its hash."""

    run_date: str
    fingerprint: int
    sidecar: int
    given: int
    stamp: int  # of the readers and limits that read it
    content: int
    content_size: int
    is_bad: bool
    is_forgotten: bool


def reason_to_read(file: SourceFile, known: Known | None, stamps: Collection[int], force: bool) -> Reason | None:
    """`stamps` are those that reading a file today could give."""
    if known is None:
        return "new"
    if known.fingerprint != number_of(file.listed.fingerprint):
        return "changed"
    if known.is_forgotten:
        return "forced" if force else None
    if known.stamp not in stamps or file.sidecar.problem:
        return "retry"
    if force:
        return "forced"
    # A call that gives no labels keeps the stored ones.
    has_other_labels = file.source.given and known.given != number_of(file.source.given)
    return "relabelled" if has_other_labels or known.sidecar != number_of(file.sidecar.labels) else None
