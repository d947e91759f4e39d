"""Snapshots of a node's GPUs: `nvidia-smi -q`, as text or XML, and `nvidia-smi --query-gpu`, as CSV."""

from collections.abc import Callable, Iterator
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from ....schemas.hardware import GPU_SAMPLES
from ..content import Content, Head
from ..contract import About, Capture, Process, Reader, Reading
from ..delimited import has_table
from ..search import Searchable
from .fields import IDENTIFIERS, Stated, sample_of
from .renderings import BANNER, CSV_MARKERS, LOST, XML_ROOT, from_csv, from_text, from_xml, is_csv_header

_BATCH_ROWS = 10_000
_NO_GPU = "it lists no GPU: save each node's `nvidia-smi -q` in a file of its own, with nothing before each line"


def _rendering(head: Head) -> Callable[[Content, list[str]], Iterator[Stated]] | None:
    if head.opening.startswith("{") or "\0" in head.opening:
        return None
    if XML_ROOT in head.opening:
        return from_xml
    if BANNER in head.opening or head.opening.startswith(LOST):
        return from_text
    is_csv = head.may_hold(CSV_MARKERS) and has_table(Searchable(head.opening), CSV_MARKERS, is_csv_header)
    return from_csv if is_csv else None


def _says_something(row: dict[str, object]) -> bool:
    """Any line with enough commas would pass for a GPU's name."""
    return any(value is not None for field, value in row.items() if field not in IDENTIFIERS or field == "pci_bus_id")


def _read(content: Content) -> Reading:
    rendering = _rendering(content.head)
    assert rendering  # it was recognised
    problems: list[str] = []
    samples = filter(_says_something, map(sample_of, rendering(content, problems)))
    names: dict[str | None, int] = {}  # a GPU is no rank, so a process stands only for its model's name
    batches = []
    while rows := list(islice(samples, _BATCH_ROWS)):
        for row in rows:
            row["process"] = names.setdefault(row.pop("gpu_name"), len(names))
        batches.append(GPU_SAMPLES.read.from_rows(rows))
    if not batches:
        return Reading([], problems or [_NO_GPU])
    table = pa.concat_tables(batches)
    about = About(
        captured_at=pc.min(table["sampled_at"]).as_py(),
        processes=[Process(gpu_name=name) for name in names],
        is_whole_job=True,
        is_of_job=False,
    )
    notes = ["its times state no zone, and were taken as UTC; processes and serial numbers were skipped"]
    return Reading([Capture(about, {GPU_SAMPLES.name: table})], problems, notes)


READER = Reader("nvidia_smi", 1, "nvidia_smi", lambda head: _rendering(head) is not None, _read)
