"""Puts the page where people look, and gives the closing summary its notes and warnings."""

from collections.abc import Sequence
from datetime import date
from pathlib import Path
from typing import Literal

from ...errors import StorageError, UsageError
from ...storage.local import naming
from ...storage.location import Location
from ...storage.store import Store
from ..query.views import EVIDENCE_DAYS


def deliver_page(store: Store, out: Location, since: date | None, until: date | None) -> None:
    from .render import render_page

    if not out.is_local and out.server.scheme != "s3":
        raise UsageError(f"{out}: a report goes to a file or to s3://")
    with naming(out):
        if not out.path.strip("/") or (out.is_local and Path(out.path).is_dir()):
            raise UsageError(f"{out} is a folder: name a file, such as {str(out).rstrip('/')}/report.html")
    page = render_page(store, since, until).encode()
    if out.is_local:
        with naming(out):
            _replace(Path(out.path), page)
    else:
        from ...storage.s3 import S3Backend

        S3Backend(out.server.host, store.access).write(out.path, page, ContentType="text/html; charset=utf-8")


def _replace(file: Path, content: bytes) -> None:
    """A web server never sees half a page."""
    file.parent.mkdir(parents=True, exist_ok=True)
    staged = file.with_name(f"{file.name}.part")
    try:
        staged.write_bytes(content)
        staged.replace(file)
    finally:
        staged.unlink(missing_ok=True)


def closing_words(
    store: Store, held_days: Sequence[str], days: Sequence[str], kind: Literal["notes", "warnings"]
) -> list[str]:
    """For `days`, which are among the dates that the dataset holds."""
    from ..warnings import grouping_warnings
    from .notes import top_notes

    recent = [day for day in held_days if day <= days[-1]][-EVIDENCE_DAYS:]
    try:
        return top_notes(store, days) if kind == "notes" else grouping_warnings(store, days, recent)
    except StorageError as error:  # The rows are published by now, so this does not fail the run.
        return [f"The tables could not be read for the {kind}; try `fleetprof verify`: {error}"]
