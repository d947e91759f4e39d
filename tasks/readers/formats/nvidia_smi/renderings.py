"""Each GPU's values by their path, from `nvidia-smi -q`, `-q -x` or `--query-gpu`. A file may hold many snapshots."""

import heapq
import re
from collections.abc import Iterator
from itertools import pairwise
from operator import itemgetter
from xml.etree import ElementTree

import numpy as np
import pyarrow.compute as pc

from ....options import MIB
from ...content import BadReport, Content
from ...delimited import as_mask, find_tables, unreadable_rows
from .fields import IDENTIFIERS, GpuValues, field_at, states_error

BANNER, XML_ROOT = "=NVSMI LOG=", "<nvidia_smi_log"
CSV_MARKERS = (
    *("clocks", "temperature.", "utilization.", "power.", "memory.", "ecc.errors", "_rows.", "_pages."),
    *("recovery_action", "reset_status."),
)
# Drivers name the GPU by its index, by its address, or by both.
LOST = re.compile(
    r"Unable to determine the device handle for GPU ?(?:(?P<index>[0-9]{1,3})(?=: |$):? ?)?"
    r"(?P<address>[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7])?(?P<cause>.*)",
    re.IGNORECASE | re.MULTILINE,
)
_UNNAMED = "nvidia-smi could not reach a GPU, and does not say which: the node's kernel log may"
_FORBIDDEN = "nvidia-smi was not permitted to read a GPU: run it outside the job's container"

_GPU_LINE = re.compile(r"GPU\s+([0-9A-Fa-f]{4,8}:[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.[0-7])")
_ATTACHED = re.compile(r"Attached GPUs\s*:\s*([0-9]{1,4})")
_SNAPSHOT_FIELDS = ("sampled_at", "driver_version")
_DEEPEST = 4  # no figure lies deeper
_LARGEST_DOCUMENT, _MOST_GPUS = 16 * MIB, 1000
_MALFORMED = "the XML is cut or malformed, and only the GPUs before that were read"
_CUT = "a snapshot is cut short, so some of its GPUs or figures are missing"


def _lost_gpu(line: re.Match[str], problems: list[str]) -> Iterator[GpuValues]:
    if "permission" in line["cause"].lower():
        problems.append(_FORBIDDEN)
    elif line["index"] or line["address"]:
        place = {"index": line["index"] or "", "pci.bus_id": line["address"] or ""}
        yield (place | {"state": "GPU is lost", "cause": line["cause"]}).items()
    else:
        problems.append(_UNNAMED)


def from_text(content: Content, problems: list[str]) -> Iterator[GpuValues]:
    """A tree by indentation. Any other line at the margin ends the GPU above it."""
    snapshot: dict[str, str] = {}
    gpu: dict[str, str] = {}
    previous_gpu: dict[str, str] = {}  # of the same snapshot
    sections: list[tuple[int, str]] = []
    line, gpus_to_come = "", 0
    for line in content.lines():
        name, has_value, value = line.partition(":")
        if not (name := name.strip()):
            continue
        if indent := len(line) - len(line.lstrip()):
            while sections and sections[-1][0] >= indent:
                sections.pop()
            if not has_value:
                sections.append((indent, name))
            elif gpu and len(sections) < _DEEPEST:
                path = ".".join([*(section for _, section in sections), name])
                if line[-1].isdigit() and field_at(path):  # With no line end, more digits may have followed.
                    problems.append(_CUT)
                elif field_at(path) or states_error(value):
                    gpu[path] = value
            continue
        yield from _unless_cut(gpu, previous_gpu, problems)
        previous_gpu, gpu, sections = gpu or previous_gpu, {}, []
        if heading := _GPU_LINE.fullmatch(line.rstrip()):
            gpu, gpus_to_come = snapshot | {"pci.bus_id": heading[1]}, gpus_to_come - 1
        elif BANNER in line:
            snapshot, previous_gpu, gpus_to_come = {}, {}, 0
        elif attached := _ATTACHED.fullmatch(line.rstrip()):
            gpus_to_come = int(attached[1])
        elif field_at(name) in _SNAPSHOT_FIELDS:
            snapshot[name] = value
        elif lost := LOST.match(line):
            gpus_to_come -= 1
            yield from ([*snapshot.items(), *stated] for stated in _lost_gpu(lost, problems))
    yield from _unless_cut(gpu, previous_gpu, problems)
    # `nvidia-smi -i` also lists fewer GPUs than are attached, but it ends the last with an empty line.
    if gpus_to_come > 0 and (not line.endswith("\n") or (gpu and line.strip())):
        problems.append(_CUT)


def _unless_cut(gpu: dict[str, str], previous_gpu: dict[str, str], problems: list[str]) -> Iterator[GpuValues]:
    """A snapshot states the same fields of each GPU. A faulty GPU may look healthy by the first few alone."""
    stops_early = 0 < len(gpu) < len(previous_gpu) and list(gpu) == list(previous_gpu)[: len(gpu)]
    if stops_early and not any(map(states_error, [*gpu.values(), *previous_gpu.values()])):
        problems.append(_CUT)
    elif gpu:
        yield gpu.items()


def from_xml(content: Content, problems: list[str]) -> Iterator[GpuValues]:
    """The parser is given each root element alone, so it never sees a DTD or an entity's declaration."""
    text = content.text
    for lost in LOST.finditer(text.partition(XML_ROOT)[0]):
        yield from _lost_gpu(lost, problems)
    for start, end in pairwise([*(root.start() for root in re.finditer(XML_ROOT, text)), len(text)]):
        if end - start > _LARGEST_DOCUMENT:
            raise BadReport(f"one snapshot's XML is over the limit of {_LARGEST_DOCUMENT:,} characters")
        document, closing, after = text[start:end].partition("</nvidia_smi_log>")
        if len(re.findall(r"[<:]gpu[\s/>]", document)) > _MOST_GPUS:
            raise BadReport(f"one snapshot's XML lists over {_MOST_GPUS:,} GPUs, as no node has")
        for lost in LOST.finditer(document):
            yield from _lost_gpu(lost, problems)
        snapshot: dict[str, str] = {}
        for element in _elements(document + closing, problems):
            if (tag := _tag(element)) == "gpu":
                yield [*snapshot.items(), *_leaves(element, "", _DEEPEST), ("pci.bus_id", element.get("id", ""))]
            elif field_at(tag) in _SNAPSHOT_FIELDS:
                snapshot.setdefault(tag, element.text or "")
        for lost in LOST.finditer(after):
            yield from _lost_gpu(lost, problems)


def _elements(document: str, problems: list[str]) -> Iterator[ElementTree.Element]:
    """Each as it closes."""
    parser: ElementTree.XMLPullParser[ElementTree.Element] = ElementTree.XMLPullParser(["end"])
    parser.feed(document)
    try:
        yield from (event[-1] for event in parser.read_events() if isinstance(event[-1], ElementTree.Element))
        parser.close()
    except ElementTree.ParseError:
        problems.append(_MALFORMED)


def _tag(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2]


def _leaves(parent: ElementTree.Element, above: str, depth: int) -> Iterator[tuple[str, str]]:
    for child in parent if depth else ():
        if len(child):
            yield from _leaves(child, f"{above}{_tag(child)}.", depth - 1)
        else:
            yield above + _tag(child), child.text or ""


def is_csv_header(names: list[str]) -> bool:
    return bool(set(map(field_at, names)) - IDENTIFIERS - {None})


def from_csv(content: Content, problems: list[str]) -> Iterator[GpuValues]:
    """In the order of the lines, which is all that dates a lost GPU."""
    lost = {number: found for number, line in enumerate(content.lines(), 1) if (found := LOST.match(line))}
    lost_gpus = ((number, gpu) for number, line in lost.items() for gpu in _lost_gpu(line, problems))
    for _, gpu in heapq.merge(_csv_rows(content, list(lost), problems), lost_gpus, key=itemgetter(0)):
        yield gpu


def _csv_rows(content: Content, other_lines: list[int], problems: list[str]) -> Iterator[tuple[int, GpuValues]]:
    unreadable: list[int] = []
    for table in find_tables(content.blocks(), CSV_MARKERS, is_csv_header):
        width, rows = len(table.names), table.rows.where(~np.isin(table.rows.line_numbers, other_lines))
        # A spreadsheet pads rows with empty cells. Any other extra cell has moved those after it.
        is_whole = (rows.widths >= width) & as_mask(pc.equal(rows.column(width).fill_null(""), ""))
        is_row = (2 * rows.widths > width) | (rows.line_numbers == rows.unfinished_line)  # and not a line of a log
        unreadable += rows.line_numbers[is_row & ~is_whole].tolist()
        columns = {name: rows.column(index).filter(is_whole) for index, name in enumerate(table.names)}
        telling = {
            name: cells.to_pylist()
            for name, cells in columns.items()
            if field_at(name) or any(map(states_error, cells.unique().to_pylist()))
        }
        for number, *cells in zip(rows.line_numbers[is_whole].tolist(), *telling.values(), strict=True):
            yield number, zip(telling, cells, strict=True)
    problems += unreadable_rows(unreadable)
