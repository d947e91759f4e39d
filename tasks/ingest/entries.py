"""Describes a file that was read, or could not be, as an entry."""

import msgspec

from ...schemas.kernels import KERNEL_TIMES
from ...schemas.models import MODEL_TENSORS
from ..derive.model_bytes import tensor_digest
from ..digest import checksum
from ..identity.entry import Entry, StoredAt, Totals, Weights
from ..identity.labels import outside_labels, with_content
from ..identity.layout import layout_labels
from ..identity.naming import model_named_by, name_report
from ..options import Rules
from ..readers.content import Content
from ..readers.contract import Shard
from ..readers.dispatch import Outcome
from .stamps import stamp_of, state_of
from .work import Job


def bare_entry(job: Job, outcome: Outcome, rules: Rules) -> Entry:
    found, reader = job.found, outcome.reader
    outside = outside_labels(found.uri, job.given, found.sidecar.labels)
    notes = list(outcome.notes)
    if job.given.layout and layout_labels(job.given.layout, found.uri) is None:
        notes.append(f"its path does not match the layout {job.given.layout}")
    return Entry(
        uri=found.uri,
        size=found.file.size,
        modified=found.file.modified,
        fingerprint=found.file.fingerprint,
        state=state_of(found),
        stamp=stamp_of(reader.format if reader else None, outcome.status == "failed", rules),
        given=job.given,
        labels=with_content(outside, [capture.about for capture in outcome.captures], found.file.modified),
        status=outcome.status,
        message=outcome.message,
        notes="; ".join(dict.fromkeys(notes))[:2000] or None,
        format=reader.format if reader else None,
        reader_version=reader.version if reader else None,
    )


def full_entry(job: Job, outcome: Outcome, content: Content, facts: StoredAt | None, rules: Rules) -> Entry:
    entry, reader, captures = bare_entry(job, outcome, rules), outcome.reader, outcome.captures
    if reader and reader.reads_header_only:
        entry = msgspec.structs.replace(entry, head_hash=checksum(content.head.data))
    elif content.measured:
        entry = msgspec.structs.replace(entry, content_hash=content.measured[0], content_size=content.measured[1])
    if not (reader and captures):
        return entry
    naming = name_report(entry.uri, entry.labels, reader, [capture.about for capture in captures])
    times = captures[0].tables.get(KERNEL_TIMES.name) if len(captures) == 1 else None
    weights = tuple(
        Weights(
            model=entry.outside_label("model") or capture.about.model or model_named_by(naming),
            digest=tensor_digest(capture.tables[MODEL_TENSORS.name], capture.about.shard or Shard()),
            position=position,
        )
        for position, capture in enumerate(captures)
        if MODEL_TENSORS.name in capture.tables
    )
    totals = None if times is None else Totals.of(times)
    return msgspec.structs.replace(entry, naming=naming, facts=facts, totals=totals, weights=weights)
