"""Says where the grouping looks wrong, and which layout would cure it."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import pairwise, takewhile
from typing import NamedTuple

from ..dates import is_plausible
from ..display import counted, job_title
from ..groups import grouped
from .captures import CLOCK_SLACK_SECONDS
from .conventions import is_setting, job_name
from .entries import Entry
from .labels import layout_labels
from .reports import Report

_BY_PRODUCT = re.compile(
    r"(?:.*\.(?:out|err|log|stdout|stderr|[oe]\d+|ya?ml|toml|ini|cfg|conf|env|sh|sbatch|sub|py|pyc|ipynb|md|html|png|jpg"
    r"|svg|pdf|pt|pth|ckpt|distcp|bin|npy|npz|pkl|lock|pid|wandb|metadata|model|diff|patch|tmp)(?:\.\d+)?"
    r"|events\.out\.tfevents\..*|\..*|_SUCCESS|latest.*\.txt|requirements\.txt|.*-info\.txt|cmd-args.*"
    r"|(?:.*[-_])?(?:config|args|hparams|metadata|summary|state|tokenizer|vocab|index|map|error)\.json|.*_agent_info\.csv)",
    re.IGNORECASE,
)
_LEAST_NAMESAKES = 3  # dates with a job of a similar name, before that looks like one job
_MOST_WARNINGS = 3  # of one kind


class RunSketch(NamedTuple):
    """A run, and one of its files."""

    job: str
    run_date: str
    ranks: Sequence[int]
    world_size: int | None
    captured_at: datetime | None
    uri: str

    @property
    def is_incomplete(self) -> bool:
        return 0 < len(self.ranks) < (self.world_size or 0)


def is_by_product(report: Report) -> bool:
    return report.status == "unrecognized" and bool(_BY_PRODUCT.fullmatch(report.uri.rpartition("/")[2]))


def unmatched_layout(report: Report) -> str | None:
    layout = report.given.layout
    return layout if layout and layout_labels(layout, report.uri) is None else None


def is_misdated(entry: Entry) -> bool:
    return not is_plausible(entry.run_date) and not is_by_product(entry.report)


def doubtful_dates(entries: Sequence[Entry]) -> Iterator[str]:
    if wrong := list(filter(is_misdated, entries)):
        first = wrong[0]
        yield (
            f"The date of {counted(len(wrong), 'file')} cannot be right, and is left out of the report: "
            f"{first.uri.removeprefix('file://')} is dated {first.run_date}, from its {first.labels['date'].origin}."
        )


def incomplete_runs(runs: Sequence[RunSketch], others: Sequence[RunSketch] = ()) -> Iterator[str]:
    """Warns of `runs` that lack ranks. A layout is suggested only if it mixes up no jobs, here or among `others`."""
    short = sorted((run for run in runs if run.is_incomplete), key=lambda run: run.uri)
    pairs = (pair for alike in grouped(short, lambda run: (run.run_date, run.world_size)) for pair in pairwise(alike))
    layouts = {layout: first for first, second in pairs if (layout := _joining_layout(first, second))}
    cures = [
        (run, f"The files beside it seem to be its other ranks: --layout '{layout}' joins them.")
        for layout, run in list(layouts.items())[:_MOST_WARNINGS]
        if _keeps_jobs_apart(layout, [*runs, *others])
    ]
    for run, cure in cures or [(run, "A rank whose file is missing cannot be judged.") for run in short[:1]]:
        more = f" ({counted(len(short), 'run')} lack some)" if short[1:] else ""
        yield (
            f"A run of {job_title(run.job)} on {run.run_date} has {len(run.ranks)} of its {run.world_size} ranks"
            f"{more}. {cure}"
        )


def lone_jobs(runs: Sequence[RunSketch]) -> Iterator[str]:
    """Of jobs with one run date each, those whose names differ in one place. Only their owner knows if they are one."""
    lone = [same[0] for same in grouped(runs, lambda run: run.job) if len({run.run_date for run in same}) == 1]

    def rest_of_name(place: tuple[int, RunSketch]) -> tuple[object, ...]:
        depth, run = place
        parts = run.job.split("/")
        return *parts[:depth], None, *parts[depth + 1 :], run.world_size, len(run.ranks)

    groups = grouped(((depth, run) for run in lone for depth in range(run.job.count("/") + 1)), rest_of_name)
    recurring = [same for same in groups if len({run.run_date for _, run in same}) >= _LEAST_NAMESAKES]
    for same in sorted(recurring, key=len, reverse=True)[:_MOST_WARNINGS]:
        yield (
            f"{len(same):,} jobs such as {job_title(min(run.job for _, run in same))} never recur, so none can show a "
            "regression. If they are one job, name it with a `job` label or with {job} in a layout."
        )


def _joining_layout(first: RunSketch, second: RunSketch) -> str | None:
    paths = [run.uri.split("/")[2:] for run in (first, second)]
    shared = _shared_start(paths)
    if len(shared) < 2 or len(paths[0]) != len(paths[1]) or not _may_be_one_run([first, second]):
        return None
    differing = (word for path in paths for word in re.findall(r"[A-Za-z0-9]+", path[len(shared)]))
    if any(is_setting(word) or job_name(f"/job/{word}").removed for word in differing):
        return None
    if job_name(f"/job/{shared[-1]}").name == "/job":  # The run's folder is only an id or a date.
        outer = "{job}"
    else:
        is_literal = re.fullmatch(r"[\w.=-]+", shared[-2]) and not job_name(f"/job/{shared[-2]}").removed
        outer = shared[-2] if is_literal else "*"
    return "/".join([outer, "{run}", *("*" for _ in paths[0][len(shared) :])])


def _shared_start(paths: Sequence[Sequence[str]]) -> tuple[str, ...]:
    return tuple(same[0] for same in takewhile(lambda same: len(set(same)) == 1, zip(*paths, strict=False)))


def _may_be_one_run(parts: Sequence[RunSketch]) -> bool:
    ranks = [rank for run in parts for rank in run.ranks]
    times = [run.captured_at.timestamp() for run in parts if run.captured_at]
    is_at_once = not times or max(times) - min(times) <= CLOCK_SLACK_SECONDS
    return is_at_once and len(set(ranks)) == len(ranks) and len({run.world_size for run in parts}) == 1


def _keeps_jobs_apart(layout: str, runs: Sequence[RunSketch]) -> bool:
    """Whether each job under the layout is a job of today, or is made of pieces that add up to whole runs."""
    matched = [(labels, run) for run in runs if (labels := layout_labels(layout, run.uri))]
    for of_job in grouped(matched, lambda pair: pair[0].get("job") or job_name(pair[0]["run"]).name):
        if len({run.job for _, run in of_job}) == 1:
            continue
        joined = [[run for _, run in same] for same in grouped(of_job, lambda pair: (pair[0]["run"], pair[1].run_date))]
        if not all(parts[1:] and _may_be_one_run(parts) for parts in joined):
            return False
        if any(sum(len(run.ranks) for run in parts) != parts[0].world_size for parts in joined):
            return False
        if len({_shared_start([run.job.split("/") for run in parts]) for parts in joined}) > 1:
            return False
    return True
