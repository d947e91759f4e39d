"""What srun, mpirun, torchrun, pdsh, Ray and log collectors put before each line, or a user who pasted a comment."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import TypeAlias

Label: TypeAlias = tuple[int | None, str]  # the writer's rank, or else what its lines start with

_PREFIX = re.compile(
    r"(?:\[?(?:\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:\d\d[.,\d]*+(?:Z|[+-]\d\d:?\d\d)?\]? ?+)?"
    r"(?P<label> *+(?P<srun>\d{1,7}): ?|\[[\w@.-]{1,100},(?P<mpirun>\d{1,7})\]<std\w+>:"
    r"|\[(?:rank)?(?P<tag>\d{1,7})\]:? ?|\[default\d+\]:|\(\w* ?pid=[^)]{1,40}\) |\[pod/[^\]]{1,200}\] "
    r"|[a-z][a-z0-9._-]{0,100}: )?(?:#|//|>)?"
)


def without_prefix(line: str) -> str:
    return line[_prefix(line).end() :]


def by_label(text: str, first_line_number: int = 1) -> dict[Label, tuple[str, Sequence[int]]]:
    """Each writer's lines without their prefixes, and those lines' numbers."""
    lines: dict[Label, list[str]] = defaultdict(list)
    numbers: dict[Label, list[int]] = defaultdict(list)
    for number, line in enumerate(re.findall(r".*\n|.+", text), first_line_number):
        prefix = _prefix(line)
        rank = prefix["srun"] or prefix["mpirun"] or prefix["tag"]
        writer = (int(rank), "") if rank else (None, prefix["label"] or "")
        lines[writer].append(line[prefix.end() :])
        numbers[writer].append(number)
    return {writer: ("".join(lines[writer]), numbers[writer]) for writer in lines}


def _prefix(line: str) -> re.Match[str]:
    prefix = _PREFIX.match(line)
    assert prefix  # every part is optional
    return prefix
