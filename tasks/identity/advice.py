"""Says where the grouping looks wrong, and which layout would cure it."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import pairwise, takewhile
from typing import NamedTuple

from ..display import counted
from ..extract.report import Report
from .captures import CLOCK_SLACK_SECONDS, grouped
from .ids import job_of
from .layout import layout_labels
from .placed import Placed
from .run_dates import is_plausible

_BY_PRODUCT = re.compile(
    r"(?:.*\.(?:out|err|log|stdout|stderr|[oe]\d+|ya?ml|toml|ini|cfg|conf|env|sh|sbatch|sub|py|pyc|ipynb|md|html|png|jpg"
    r"|svg|pdf|pt|pth|ckpt|distcp|bin|npy|npz|pkl|lock|pid|wandb|metadata|model|diff|patch|tmp)(?:\.\d+)?"
    r"|events\.out\.tfevents\..*|\..*|_SUCCESS|latest.*\.txt|requirements\.txt|.*-info\.txt|cmd-args.*"
    r"|(?:.*[-_])?(?:config|args|hparams|metadata|summary|state|tokenizer|vocab|index|map|error)\.json|.*_agent_info\.csv)",
    re.IGNORECASE,
)
_LEAST_NAMESAKES = 3
_EXAMPLES = 3


class Sketch(NamedTuple):
    """A run, and one of its files."""

    job: str
    run_date: str
    rank_count: int | None
    world_size: int | None
    captured_at: datetime | None
    uri: str


def is_by_product(report: Report) -> bool:
    return report.status == "unrecognized" and bool(_BY_PRODUCT.fullmatch(report.uri.rpartition("/")[2]))


def notes_on(placed: Placed) -> Iterator[str]:
    layout = placed.report.given.layout
    if layout and layout_labels(layout, placed.uri) is None:
        yield f"its path does not match the layout {layout}"


def doubtful_dates(reports: Sequence[Placed]) -> Iterator[str]:
    if wrong := [
        placed for placed in reports if not is_plausible(placed.run_date) and not is_by_product(placed.report)
    ]:
        first = wrong[0]
        yield (
            f"The date of {counted(len(wrong), 'file')} cannot be right, and is left out of the report: "
            f"{first.uri.removeprefix('file://')} is dated {first.run_date}, from its {first.labels['date'].origin}."
        )


def incomplete_runs(runs: Sequence[Sketch]) -> Iterator[str]:
    short = sorted((run for run in runs if (run.rank_count or 0) < (run.world_size or 0)), key=lambda run: run.uri)
    if not short:
        return
    pairs = (pair for same in grouped(short, lambda r: (r.run_date, r.world_size)) for pair in pairwise(same))
    layouts = {layout: first for first, second in pairs if (layout := _joining_layout(first, second))}
    for layout, run in list(layouts.items())[:_EXAMPLES] or [("", short[0])]:
        cure = f"If the files beside it are its other ranks, --layout '{layout}' joins them."
        yield (
            f"A run of {run.job} on {run.run_date} has {run.rank_count or 0} of its {run.world_size} ranks"
            + f" ({counted(len(short), 'run')} lack some)" * (len(short) > 1)
            + f". {cure if layout else 'A rank whose file is missing cannot be judged.'}"
        )


def lone_jobs(runs: Sequence[Sketch]) -> Iterator[str]:
    """Of jobs with one run date each, those whose names differ in one place only."""
    lone = [same[0] for same in grouped(runs, lambda run: run.job) if len({run.run_date for run in same}) == 1]
    places = [(at, run) for run in lone for at in range(run.job.count("/") + 1)]

    def rest_of_name(place: tuple[int, Sketch]) -> tuple[object, ...]:
        at, parts = place[0], place[1].job.split("/")
        return *parts[:at], None, *parts[at + 1 :], place[1].world_size, place[1].rank_count

    groups = [
        same for same in grouped(places, rest_of_name) if len({run.run_date for _, run in same}) >= _LEAST_NAMESAKES
    ]
    for same in sorted(groups, key=len, reverse=True)[:_EXAMPLES]:
        at, own = same[0][0], sorted(run for _, run in same)
        cure = f" If they are one job, --layout '{layout}' says so." if (layout := _naming_layout(own, at)) else ""
        yield f"{len(own):,} jobs such as {own[0].job} never recur, so none can show a regression.{cure}"


def _joining_layout(first: Sketch, second: Sketch) -> str | None:
    if (first.rank_count or 0) + (second.rank_count or 0) > (first.world_size or 0):
        return None
    times = [run.captured_at.timestamp() for run in (first, second) if run.captured_at]
    if times and max(times) - min(times) > CLOCK_SLACK_SECONDS:
        return None
    paths = [run.uri.split("/")[2:] for run in (first, second)]
    shared = _shared_start(paths)
    if len(shared) < 2 or len(paths[0]) != len(paths[1]):
        return None
    is_only_an_id = job_of(f"/job/{shared[-1]}") == "/job"
    outer = "{job}" if is_only_an_id else _literal([shared[-2]])
    return f"{outer}/{{run}}" + "/*" * (len(paths[0]) - len(shared))


def _naming_layout(runs: Sequence[Sketch], at: int) -> str | None:
    names, paths = [run.job.split("/")[at] for run in runs], [run.uri.split("/")[2:] for run in runs]
    depth = next((n for n in range(len(paths[0]) - 1, 0, -1) if paths[0][n].startswith(names[0])), None)
    if depth is None or len({len(path) for path in paths}) > 1:
        return None
    inner = "/*" * (len(paths[0]) - depth - 1)
    shared = re.match(r"(.+)[-_.]", "".join(_shared_start(names)))
    if not shared:
        return f"{_literal([path[depth - 2] for path in paths])}/{{job}}/*{inner}" if depth > 1 else None
    ending = re.sub(r"[A-Za-z0-9]+", "*", paths[0][depth][len(shared[1]) :])
    return f"{_literal([path[depth - 1] for path in paths])}/{{job}}{ending}{inner}"


def _literal(folders: Sequence[str]) -> str:
    """The folder's name, where a layout and a shell can take it as it is, and it is the same each night."""
    is_plain = (
        len(set(folders)) == 1 and re.fullmatch(r"[\w.=-]+", folders[0]) and job_of(f"/job/{folders[0]}") != "/job"
    )
    return folders[0] if is_plain else "*"


def _shared_start(sequences: Sequence[Sequence[str]]) -> list[str]:
    return [same[0] for same in takewhile(lambda same: len(set(same)) == 1, zip(*sequences, strict=False))]
