"""Slurm's accounting. A dump may hold command lines and comments, so only named fields are kept."""

from collections.abc import Iterator
from datetime import datetime, timedelta, tzinfo
from itertools import islice, product

import pyarrow as pa

from .....schemas.scheduler import SCHEDULER_RECORDS
from ....options import MIB
from ...content import BadReport, Content, Head
from ...contract import About, Capture, Reader, Reading
from ...placement import in_utc, zone_note
from . import document, parsable
from .values import Row

_BATCH_ROWS = 10_000
_MOST_HOST_BYTES = 64 * MIB  # of all jobs together: a short node list can name very many
_UNFINISHED = ("PENDING", "RUNNING", "SUSPENDED")


def _recognises(head: Head) -> bool:
    return document.is_document(head.opening) or (
        not head.opening.startswith("{") and parsable.has_header(head.opening)
    )


def _read(content: Content) -> Reading:
    problems: list[str] = []
    rendering = document if content.head.opening.startswith("{") else parsable
    rows, batches, latest = _completed(rendering.allocations(content, problems), content.timezone), [], None
    while batch := list(islice(rows, _BATCH_ROWS)):
        latest = max(filter(None, [latest, *map(_last_seen, batch)]), default=None)
        batches.append(SCHEDULER_RECORDS.read.from_rows(batch))
    if problems and not batches:
        raise BadReport(f"{problems[0]}: use `sacct -P` with its default time format, or `sacct --json`")
    tables = {SCHEDULER_RECORDS.name: pa.concat_tables(batches)} if batches else {}
    notes = [f"steps were skipped; {zone_note(content.timezone)}" if batches else "it lists no allocation"]
    return Reading([Capture(About(captured_at=latest, is_whole_job=True, is_of_job=False), tables)], problems, notes)


def _completed(rows: Iterator[Row], zone: tzinfo) -> Iterator[Row]:
    host_bytes = 0
    for row in rows:
        if (hosts := row["hosts"]) is not None:
            row["hosts"], row["node_count"] = ",".join(hosts) or None, len(hosts)
            if (host_bytes := host_bytes + len(row["hosts"] or "")) > _MOST_HOST_BYTES:
                raise BadReport(f"its node lists expand to over {_MOST_HOST_BYTES:,} bytes: dump fewer days at a time")
        if row["state"] in _UNFINISHED:  # Some versions print the times that they expect.
            row["ended_at"], row["started_at"] = None, None if row["state"] == "PENDING" else row["started_at"]
        start, end = row["started_at"], row["ended_at"] = _start_and_end(row, zone)
        if row["elapsed_ns"] is None and start and end and start <= end:
            row["elapsed_ns"] = round((end - start).total_seconds()) * 10**9
        yield row


def _start_and_end(row: Row, zone: tzinfo) -> tuple[datetime | None, datetime | None]:
    """In UTC. The clocks show one hour twice when daylight saving ends, and the elapsed time tells which is meant."""
    start, end = row["started_at"], row["ended_at"]
    if not (start and end):
        return start and in_utc(start, zone), end and in_utc(end, zone)
    elapsed = timedelta(seconds=(row["elapsed_ns"] or 0) // 10**9)
    starts, ends = (
        [in_utc(moment.replace(tzinfo=moment.tzinfo or zone, fold=fold), zone) for fold in (0, 1)]
        for moment in (start, end)
    )
    return min(product(starts, ends), key=lambda span: (span[1] < span[0], abs(span[1] - span[0] - elapsed)))


def _last_seen(row: Row) -> datetime | None:
    """The latest of these dates the dump."""
    start: datetime | None = row["started_at"]
    return row["ended_at"] or (start and start + timedelta(seconds=(row["elapsed_ns"] or 0) // 10**9))


READER = Reader("sacct", 2, "sacct", _recognises, _read)
