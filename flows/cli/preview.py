"""`preview`: the jobs, runs, ranks and nodes that some files would make."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from ...tasks.display import counted, job_titles, natural
from ...tasks.extract.batch import Extracted
from ...tasks.groups import grouped
from ...tasks.identity import advice
from ...tasks.identity.entries import Entry
from ...tasks.identity.identify import identify
from ...tasks.identity.reports import ARCHIVE
from ...tasks.identity.runs import Run, runs_of
from ...tasks.options import HostMaps

_RUNS_LISTED = 5
_HOSTS_LISTED = 8
_PROBLEMS_LISTED = 10


def preview_lines(results: Iterable[Extracted], hosts: HostMaps) -> Iterator[str]:
    """`results` are those of `glance_at_batch`."""
    by_date = identify([entry for result in results for entry in result.entries if entry.report.status != ARCHIVE])
    runs = [run for entries in by_date.values() for run in runs_of(entries) if run.is_of_job]
    for run in runs:
        run.name_nodes(hosts)
    titles = job_titles(run.job for run in runs)
    for of_job in sorted(grouped(runs, lambda run: run.job), key=lambda same: natural(titles[same[0].job])):
        yield from _job_lines(titles[of_job[0].job], sorted(of_job, key=lambda run: (run.run_date, run.name)))
    yield from _closing_lines([entry for day in sorted(by_date) for entry in by_date[day]], runs)


def _job_lines(title: str, runs: Sequence[Run]) -> Iterator[str]:
    yield f"job {title}  ({counted(len(runs), 'run')}; named by {runs[-1].job_rule})"
    if hidden := len(runs[:-_RUNS_LISTED]):
        yield f"├─ {counted(hidden, 'earlier run')}, from {runs[0].run_date}"
    for run in runs[-_RUNS_LISTED:]:
        branch, trunk = ("└─", "  ") if run is runs[-1] else ("├─", "│ ")
        sketch, holds = _sketch(run), counted(len(run.entries), "file")
        if sketch.ranks and sketch.world_size:
            holds = f"{len(sketch.ranks)} of {counted(sketch.world_size, 'rank')}, {holds}"
        elif sketch.ranks:
            holds = f"{counted(len(sketch.ranks), 'rank')}, {holds}"
        origin = run.entries[0].labels["date"].origin
        yield f"{branch} run {run.name}  ({run.run_date}, from its {origin}; {holds})"
        yield from (f"{trunk}   {line}" for line in (*_reasons(run), *_host_lines(run)))


def _reasons(run: Run) -> Iterator[str]:
    if run.reason:
        yield f"one run: {run.reason}"
    log = next((entry for entry in run.entries if entry.is_log and entry.links and entry.links[0].is_to_profile), None)
    if log:
        kind = next(key.kind for key in log.link_keys() if key.number == log.links[0].key)
        shared = {"id": "scheduler's id", "label": "run label", "folder": "folder"}[kind]
        yield f"with the log {log.uri.rpartition('/')[2]}: they share a {shared}"


def _host_lines(run: Run) -> Iterator[str]:
    known = [rank for rank in run.all_ranks if rank.rank is not None or rank.node or rank.pod]
    hosts = grouped(sorted(known, key=lambda rank: rank.rank or 0), lambda rank: (rank.node, rank.pod))
    for ranks in hosts[:_HOSTS_LISTED]:
        places = (("node", ranks[0].node), ("pod", ranks[0].pod))
        line = ", ".join(f"{kind} {name}" for kind, name in places if name) or "no node named"
        if numbers := sorted({rank.rank for rank in ranks if rank.rank is not None}):
            origins = ", ".join(sorted({rank.rank_origin for rank in ranks if rank.rank_origin}))
            line += f": {'ranks' if numbers[1:] else 'rank'} {_ranges(numbers)} ({origins})"
        yield line
    if more := hosts[_HOSTS_LISTED:]:
        yield f"and {counted(len(more), 'more host')}"


def _ranges(numbers: Sequence[int]) -> str:
    spans = grouped(enumerate(numbers), lambda pair: pair[1] - pair[0])
    return ",".join(f"{span[0][1]}-{span[-1][1]}" if span[1:] else str(span[0][1]) for span in spans)


def _sketch(run: Run) -> advice.RunSketch:
    ranks = {rank.rank for capture in run.main_captures for rank in run.ranks[capture] if rank.rank is not None}
    about = run.captures[0].lead.about
    return advice.RunSketch(
        run.job, run.run_date, sorted(ranks), about.world_size, about.captured_at, run.entries[0].uri
    )


def _closing_lines(entries: Sequence[Entry], runs: Sequence[Run]) -> Iterator[str]:
    def kind(entry: Entry) -> str:
        if entry.duplicate_of or advice.is_by_product(entry.report):
            return "copies" if entry.duplicate_of else "by-products"
        if entry.naming and not any(outline.about.is_of_job for outline in entry.report.captures):
            return "of nodes or the scheduler"
        return "in runs" if entry.naming else entry.report.status

    tally = ", ".join(f"{count:,} {name}" for name, count in Counter(map(kind, entries)).most_common())
    yield ""
    yield f"{counted(len({run.job for run in runs}), 'job')}, {counted(len(runs), 'run')}. Files: {tally or 'none'}."
    for report in [entry.report for entry in entries if kind(entry) == entry.report.status][:_PROBLEMS_LISTED]:
        yield f"{report.status}: {report.uri.removeprefix('file://')}: {report.message}"
    if missed := sum(bool(advice.unmatched_layout(entry.report)) for entry in entries if entry.naming):
        yield f"Warning: the layout does not match the path of {counted(missed, 'report')}."
    compared = [_sketch(run) for run in runs if run.captures[0].is_compared]
    others = [_sketch(run) for run in runs if not run.captures[0].is_compared]
    warnings = (*advice.doubtful_dates(entries), *advice.incomplete_runs(compared, others), *advice.lone_jobs(compared))
    yield from (f"Warning: {warning}" for warning in warnings)
