"""`inspect`: what one file is, what it answers, and what it holds."""

import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pyarrow as pa

from ...schemas.kernels import KERNEL_TIMES
from ...schemas.models import MODEL_TENSORS
from ...tasks.derive.interpret import interpreted
from ...tasks.display import byte_size, counted, duration, shortened
from ...tasks.errors import UsageError
from ...tasks.extract.files import report_of
from ...tasks.extract.settings import ReadSettings
from ...tasks.identity.labels import labels_of
from ...tasks.identity.reports import Report, Totals
from ...tasks.labels import Given
from ...tasks.options import Rules
from ...tasks.readers.content import Content
from ...tasks.readers.contract import Capture
from ...tasks.readers.dispatch import Outcome, read_report
from ...tasks.readers.registry import PUBLISHED_FACTS
from ...tasks.sources.archives import is_tar, is_zip
from ...tasks.sources.listing import SourceFile
from ...tasks.sources.sidecars import Sidecars
from ...tasks.sources.sources import Source
from ...tasks.storage.backend import Access
from ...tasks.storage.connect import backend_for
from ...tasks.storage.fetch import Fetched
from ...tasks.storage.location import Location

_TOP_KERNELS = 5
_ANSWERED_RUNS = 3
_WIDEST, _MARGIN = 110, 10  # columns: of a line, and for its title
Line = tuple[str, str]  # a title and a text
_BLANK = ("", "")


def inspect_file(location: Location, access: Access, rules: Rules) -> tuple[Outcome, list[Line]]:
    """What reading the file gave, and the lines to print."""
    if location.is_local and Path(location.path or "/").is_dir():
        raise UsageError(f"{location} is a folder: inspect takes one file")
    with closing(backend_for(location.server, access)) as backend, ThreadPoolExecutor(4) as pool:
        file = backend.stat(location.path)
        sidecar = Sidecars.of(backend, location.path, []).over(location.path)
        content = Content(Fetched(backend, file, pool).open, file.size, rules.limits)
        outcome = read_report(content, location.path, rules.logs)
    if outcome.status == "unrecognized" and (is_tar(content.head.data) or is_zip(content.head.data, location.path)):
        raise UsageError(f"{location} is an archive: inspect takes one report, and preview shows an archive's")
    captures = [interpreted(capture, rules.patterns) for capture in outcome.captures]
    report = report_of(SourceFile(location.uri, file, sidecar, Source(location, Given())), outcome, ReadSettings())
    status = [
        ("File", f"{location} ({byte_size(file.size)})"),
        ("Format", outcome.reader.format if outcome.reader else "none recognised"),
        ("Status", outcome.status),
        *(("Warning", problem) for problem in dict.fromkeys(filter(None, [*outcome.problems, sidecar.problem]))),
    ]
    details = [
        *(("Note", note) for note in dict.fromkeys(outcome.notes)),
        *(("Label", f"{key} = {value} (from {origin})") for key, (value, origin) in sorted(labels_of(report).items())),
        *(_holdings(captures) if captures else ()),
    ]
    answers = _answers(report, captures, rules) if captures else ()
    return outcome, [*status, *answers, *details]


def _answers(report: Report, captures: list[Capture], rules: Rules) -> Iterator[Line]:
    from ...tasks.serve.answers.of_file import answers_of_file
    from ...tasks.serve.answers.text import answer_lines

    try:
        runs = answers_of_file(report, captures, rules)
    except Exception as error:  # An ingestion would fail this file. What was read of it is still worth showing.
        yield "Warning", f"its tables could not be derived: {type(error).__name__}: {shortened(error, 300)}"
        return
    width = max(min(shutil.get_terminal_size((_WIDEST, 0)).columns, _WIDEST) - _MARGIN, _MARGIN)
    for name, answers in runs[:_ANSWERED_RUNS]:
        if len(runs) > 1:
            yield from (_BLANK, ("Run", name))
        for answer in answers:
            yield from (_BLANK, (answer.title, ""), *(("", line) for line in answer_lines(answer, width)))
    if len(runs) > _ANSWERED_RUNS:
        yield from (_BLANK, ("Runs", f"{len(runs) - _ANSWERED_RUNS:,} more: ingest the file to see them all"))
    if runs:
        yield _BLANK


def _holdings(captures: list[Capture]) -> Iterator[Line]:
    def rows_of(table: str) -> list[pa.Table]:
        return [capture.tables[table] for capture in captures if table in capture.tables]

    processes = [process for capture in captures for process in capture.about.processes]
    ranks = f", with {counted(len(processes), 'rank')} in all" if processes else ""
    yield "Captures", f"{len(captures):,}{ranks}"
    gpus = {process.gpu_name for process in processes} | {capture.about.gpu_name for capture in captures}
    yield from (("GPU", name) for name in sorted(filter(None, gpus)))
    for facts in PUBLISHED_FACTS:
        if count := sum(map(len, rows_of(facts.name))):
            yield "Table", f"{facts.name}: {counted(count, 'row')}"
    if tensors := rows_of(MODEL_TENSORS.name):
        yield "Weights", byte_size(sum(filter(None, pa.concat_tables(tensors)["size_bytes"].to_pylist())))
    if times := rows_of(KERNEL_TIMES.name):
        yield from _kernels(pa.concat_tables(times))


def _kernels(times: pa.Table) -> Iterator[Line]:
    totals = Totals.of(times)
    basis = ", ".join(sorted(filter(None, set(times["basis"].to_pylist()))))
    time = f" in {duration(totals.total_ns)}" if totals.total_ns else ""
    yield "Kernels", f"{totals.launches:,} launches{time} ({basis})"
    if not totals.total_ns:
        return
    by_kernel = times.group_by(["kernel", "category"], use_threads=False).aggregate([("total_ns", "sum")])
    for row in by_kernel.sort_by([("total_ns_sum", "descending")])[:_TOP_KERNELS].to_pylist():
        share = (row["total_ns_sum"] or 0) / totals.total_ns
        yield "", f"{share:6.1%}  {row['category']:<13}  {shortened(row['kernel'] or '', 70)}"
