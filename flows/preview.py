"""`preview`: the jobs, runs, ranks and nodes that some files would make."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial

import msgspec

from ..tasks.display import counted, natural
from ..tasks.errors import PipelineError
from ..tasks.extract.batch import Batch, extract
from ..tasks.extract.packs import PackWriter
from ..tasks.extract.report import ARCHIVE
from ..tasks.extract.stamps import Extraction
from ..tasks.identity import advice
from ..tasks.identity.captures import grouped
from ..tasks.identity.families import place
from ..tasks.identity.placed import Placed
from ..tasks.identity.run_dates import dates_across_midnight, dates_of_renderings, midnight_near
from ..tasks.identity.runs import Run, name_nodes, runs_of
from ..tasks.identity.ties import all_tied
from ..tasks.options import Rules
from ..tasks.readers.dispatch import glance_at
from ..tasks.storage.backend import Access
from .cluster import DaskWorkers
from .reading import Read, read_files
from .request import Request
from .steps import discover

_RUNS_LISTED = 5
_HOSTS_LISTED = 8
_PROBLEMS_LISTED = 10


def preview_lines(request: Request) -> Iterator[str]:
    rules, found = request.rules or Rules(), discover(request)
    settings = Extraction(rules.limits, request.export_command)
    with closing(DaskWorkers(request.workers, request.scheduler)) as workers:
        task = partial(_glance, settings=settings, access=request.access)
        reads = read_files(found.files, {}, task, settings, workers, request.access.max_connections)
        reports = [placed for _, read in reads for placed in read.reports if placed.report.status != ARCHIVE]
    by_date = [place(own) for own in grouped(_dated(reports), lambda placed: placed.run_date)]
    runs = [run for own in by_date for run in runs_of(own) if run.is_of_job]
    for run in runs:
        name_nodes(run, rules.hosts)
    for own in sorted(grouped(runs, lambda run: run.job), key=lambda own: natural(own[0].job)):
        yield from _job_lines(sorted(own, key=lambda run: (run.run_date, run.name)))
    yield from _closing_lines([placed for own in by_date for placed in own], runs)
    if errors := [source.message for source in found.sources.values() if source.message]:
        raise PipelineError(errors[0])


def _glance(batch: Batch, settings: Extraction, access: Access) -> list[Read]:
    return [Read.of(result) for result in extract(batch, settings, access, PackWriter(), glance_at)]


def _dated(reports: Sequence[Placed]) -> list[Placed]:
    by_uri = {placed.uri: placed for placed in reports}
    for near in grouped(filter(midnight_near, reports), midnight_near):
        by_uri |= {p.uri: msgspec.structs.replace(p, run_date=day) for p, day in dates_across_midnight(near)}
    by_uri |= {p.uri: msgspec.structs.replace(p, run_date=day) for p, day in dates_of_renderings([*by_uri.values()])}
    return all_tied(list(by_uri.values()))


def _job_lines(runs: Sequence[Run]) -> Iterator[str]:
    lead = runs[0].captures[0].lead.placed
    if label := lead.labels.get("job") or lead.labels.get("run"):
        why = f"named by its {label.origin}"
    else:
        why = "its path less dates, ids and counters" if runs[0].name != runs[0].job else "its path"
    yield f"job {runs[0].job}  ({counted(len(runs), 'run')}; {why})"
    if hidden := len(runs[:-_RUNS_LISTED]):
        yield f"├─ {counted(hidden, 'earlier run')}, from {runs[0].run_date}"
    for run in runs[-_RUNS_LISTED:]:
        branch, trunk = ("└─", "  ") if run is runs[-1] else ("├─", "│ ")
        sketch, files = _sketch(run), counted(len({r.placed.uri for r in run.renderings}), "file")
        size = (
            f"{sketch.rank_count} of {counted(sketch.world_size, 'rank')}"
            if sketch.world_size
            else counted(sketch.rank_count or 0, "rank")
        )
        origin = run.captures[0].lead.placed.labels["date"].origin
        holds = f"{size}, {files}" if sketch.rank_count else files
        yield f"{branch} run {run.name}  ({run.run_date}, from its {origin}; {holds})"
        yield from (f"{trunk}   {line}" for line in (*[f"one run: {run.reason}"] * bool(run.reason), *_host_lines(run)))


def _host_lines(run: Run) -> Iterator[str]:
    ranks = [rank for own in run.ranks.values() for rank in own if rank.rank is not None or rank.node or rank.pod]
    hosts = grouped(sorted(ranks, key=lambda rank: rank.rank or 0), lambda rank: (rank.node, rank.pod))
    for own in hosts[:_HOSTS_LISTED]:
        where = ", ".join(f"{kind} {name}" for kind, name in (("node", own[0].node), ("pod", own[0].pod)) if name)
        numbers = sorted({rank.rank for rank in own if rank.rank is not None})
        origins = ", ".join(sorted({rank.rank_origin for rank in own if rank.rank_origin}))
        yield (where or "no node named") + f": rank{'s' * (len(numbers) > 1)} {_ranges(numbers)} ({origins})" * bool(
            numbers
        )
    if more := hosts[_HOSTS_LISTED:]:
        yield f"and {counted(len(more), 'more host')}"


def _ranges(numbers: Sequence[int]) -> str:
    spans = grouped(enumerate(numbers), lambda pair: pair[1] - pair[0])
    return ",".join(f"{span[0][1]}-{span[-1][1]}" if span[1:] else str(span[0][1]) for span in spans)


def _sketch(run: Run) -> advice.Sketch:
    about, numbers = run.captures[0].lead.about, {rank.rank for own in run.ranks.values() for rank in own} - {None}
    return advice.Sketch(
        run.job, run.run_date, len(numbers), about.world_size, about.captured_at, run.captures[0].key[0]
    )


def _closing_lines(reports: Sequence[Placed], runs: Sequence[Run]) -> Iterator[str]:
    def kind(placed: Placed) -> str:
        if placed.duplicate_of or advice.is_by_product(placed.report):
            return "copies" if placed.duplicate_of else "by-products"
        if placed.naming and not any(outline.about.is_of_job for outline in placed.report.captures):
            return "of nodes or the scheduler"
        return "in runs" if placed.naming else placed.report.status

    tally = ", ".join(f"{count:,} {name}" for name, count in Counter(map(kind, reports)).most_common())
    yield ""
    yield f"{counted(len({run.job for run in runs}), 'job')}, {counted(len(runs), 'run')}. Files: {tally or 'none'}."
    unread = [placed.report for placed in reports if kind(placed) == placed.report.status]
    yield from (f"{own.status}: {own.uri.removeprefix('file://')}: {own.message}" for own in unread[:_PROBLEMS_LISTED])
    if missed := sum(any(advice.notes_on(placed)) for placed in reports if placed.naming):
        yield f"Warning: the layout does not match the path of {counted(missed, 'report')}."
    sketches = [_sketch(run) for run in runs if run.captures[0].is_compared]
    warnings = (*advice.doubtful_dates(reports), *advice.incomplete_runs(sketches), *advice.lone_jobs(sketches))
    yield from (f"Warning: {warning}" for warning in warnings)
