"""Puts the report and the findings where people look."""

from collections.abc import Sequence
from datetime import date
from pathlib import Path

from ...errors import StorageError, WrongCall
from ...storage.local import naming
from ...storage.location import Location
from ...storage.store import Store
from ..query.views import EVIDENCE_DAYS


def deliver_report(store: Store, out: Location, since: date | None, until: date | None) -> None:
    from .page import render_report

    page = render_report(store, since, until).encode()
    if out.is_local:
        with naming(out):
            staged = Path(f"{out.path}.part")
            staged.parent.mkdir(parents=True, exist_ok=True)
            staged.write_bytes(page)
            staged.replace(out.path)
    elif out.server.scheme == "s3":
        from ...storage.s3 import S3Backend

        S3Backend(out.server.host, store.access).write(out.path, page, ContentType="text/html; charset=utf-8")
    else:
        raise WrongCall(f"{out}: a report goes to a file or to s3://")


def closing_words(store: Store, held_days: Sequence[str], days: Sequence[str]) -> tuple[list[str], list[str]]:
    """The notes and the warnings for `days`, which are among the dates that the dataset holds."""
    from ..warnings import grouping_warnings
    from .findings import top_notes

    recent = [day for day in held_days if day <= days[-1]][-EVIDENCE_DAYS:]
    try:
        return top_notes(store, days), grouping_warnings(store, days, recent)
    except StorageError as error:  # The rows are published by now, so this does not fail the run.
        return [f"The tables could not be read; try `fleetprof verify`: {error}"], []
