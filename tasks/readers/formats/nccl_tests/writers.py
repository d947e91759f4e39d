"""Sorts a log's lines by the launcher's label, so that tests that ran side by side are read apart."""

import re

from ...content import Content
from ...delimited import unreadable_rows
from ...search import Searchable
from .benchmark import Benchmark
from .failures import failure_in
from .log import LINE_LENGTH, Log

_TIME = re.compile(r"\[?(?:\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:\d\d[.,\d]*(?:Z|[+-]\d\d:?\d\d)?\]? ?")
# srun's and pdsh's labels; Open MPI's; MPICH's, kubectl's and torchrun's; Ray's; Docker Compose's.
_LABEL = re.compile(
    r" *+(\w[\w.-]{0,100}+: |\[[^\]\s]{1,200}\](?:<std(?:out|err)>)?[: ]"
    r"|\(\w* ?pid=[^)]{1,60}\) |\w[\w.-]{0,100}+ ++\| )"
)
# MPI launchers tag every write, so also those that continue a row. NCCL's `[gpu]` follows a space, unlike MPICH's tag.
_INNER_TAG = re.compile(
    r"(\[(?:[\w@.-]{1,100}+,\d{1,7}\](?:\[[\w.:-]{1,100}\])?<std(?:out|err)>:|(?<=\w\[)\d{1,7}\] ))"
)
# What `mpirun --timestamp-output` puts before each tag. It runs into the number before it.
_TAG_TIME = re.compile(r"[A-Z][a-z]{2} [A-Z][a-z]{2} [ \d]\d \d\d:\d\d:\d\d \d{4}(?=\[|<std)")


def read_log(content: Content) -> tuple[list[Benchmark], list[str]]:
    """The runs in the order of their first lines, and the problems."""
    logs = {label: Log(content.timezone) for label in _writers(content.searchable(content.text)) or [""]}
    latest = next(iter(logs.values()))
    lines = content.text.split("\n")
    last = len(lines)
    for line_number, line in enumerate(lines, 1):
        for label, text in _writes(line[:LINE_LENGTH]):
            latest = logs.get(label, latest)
            log = latest if label in logs else _affected(text, logs) or latest
            log.scan(text, line_number, line_number == last)
    for log in logs.values():
        log.close()
    benchmarks = sorted((each for log in logs.values() for each in log.benchmarks), key=lambda each: each.line_number)
    return benchmarks, unreadable_rows([number for log in logs.values() for number in log.unreadable_lines])


def _writers(text: Searchable) -> list[str]:
    """The labels of the ranks that print a benchmark. A prefix that changes from line to line is no label."""
    first, second = (
        [label for line in text.lines_holding([mark]).values() for label, _ in _writes(line[:LINE_LENGTH])]
        for mark in ("# nThread", "# Using devices")
    )
    return list(dict.fromkeys(first)) if set(first) >= set(second) else []


def _writes(line: str) -> list[tuple[str, str]]:
    """Each writer's label and its part of the line."""
    if not line or line.isspace():
        return []
    if "<std" in line:
        line = _TAG_TIME.sub("", line)
    label, cut, body = "", 0, line
    if line[0] != "#":  # which begins no prefix
        time = _TIME.match(line)
        if start := _LABEL.match(line, time.end() if time else 0):
            label, cut, body = _name(start[1]), start.end(), line[start.end() :]
            if label.isdecimal() and start[0].endswith(": "):  # srun's label, whose digits run into the row's
                body = body.replace(start[0], " ")
    if "]" not in body or not _INNER_TAG.search(body):
        return [(label, line[:cut] + body)]
    text, *rest = _INNER_TAG.split(body)
    text, writes = line[:cut] + text, []
    for tag, piece in zip(rest[::2], rest[1::2], strict=True):
        if _name(tag) == label or not label:
            text += f" {piece}"
        else:
            writes.append((label, text))
            label, text = _name(tag), piece
    return [*writes, (label, text)]


def _name(label: str) -> str:
    return label.replace("<stdout>", "").replace("<stderr>", "").strip(" :|")


def _affected(text: str, logs: dict[str, Log]) -> Log | None:
    """Any rank may print an error, under its own label. It belongs to the run that lists its host."""
    if len(logs) < 2 or not (failure := failure_in(text)):
        return None
    return next((log for log in logs.values() if log.open_run and failure.host in log.open_run.hosts), None)
