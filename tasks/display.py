"""Makes users' text and figures fit to show: escaped, rounded and in order."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# Names that any job's files and folders may have.
_TELLS_NOTHING = re.compile(
    r"(?:(?:runs?|jobs?|train(?:ing)?|main|logs?|out(?:puts?)?|results?|reports?|files|traces?|prof(?:iles?|iler)?|dumps?"
    r"|(?:py)?torch|nsys|ncu|nccl|slurm|wandb|tb|tensorboard|rank|err(?:ors?)?|std(?:out|err)|\d+)(?:[-_. ]|$))+",
    re.IGNORECASE,
)


def printable(text: str) -> str:
    """Control characters are shown as escapes, so that a name cannot move the cursor or forge a line."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def duration(nanoseconds: float) -> str:
    for unit, size in (("h", 3.6e12), ("min", 6e10), ("s", 1e9), ("ms", 1e6), ("µs", 1e3)):
        if abs(nanoseconds) >= size:
            return f"{nanoseconds / size:.1f} {unit}"
    return f"{nanoseconds:.0f} ns"


def byte_size(count: float) -> str:
    for unit, size in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if abs(count) >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count:.0f} B"


def shortened(name: object, length: int = 60) -> str:
    text = printable(str(name))
    if len(text) <= length:
        return text
    if "/" not in text.partition(" ")[0]:
        return text[: length - 1] + "…"
    end = text[1 - length :]  # Paths differ at their ends.
    return "…" + end[max(end.find("/"), 0) :]


def job_title(job: object, more_folders: int = 0) -> str:
    """A job's path from its last telling part on: `llama/run` for `/data/logs/llama/run`."""
    parts = str(job).split("/")
    if len(parts) < 3:  # A label, most likely.
        return shortened(job)
    telling = [depth for depth, part in enumerate(parts) if part and not _TELLS_NOTHING.fullmatch(part)]
    title = printable("/".join(parts[max(0, max(telling, default=0) - more_folders) :]))
    return title if more_folders else shortened(title)


def job_titles(jobs: Iterable[str]) -> dict[str, str]:
    """By job, its title, with as many more folders as it takes to tell it from the others."""
    titles = {job: job_title(job) for job in jobs}
    for more_folders in range(1, max((job.count("/") for job in titles), default=0) + 1):
        uses = Counter(titles.values())
        titles |= {job: job_title(job, more_folders) for job, title in titles.items() if uses[title] > 1}
    return titles


def percent(share: float) -> str:
    return f"{share:.1%}" if 0 < abs(share) < 0.0995 else f"{share:,.0%}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Sequence[object], most: int = 4) -> str:
    """As in `a, b and c`, or `a, b, c, d and 7 more`."""
    names = [str(item) for item in items[:most]]
    last = f"{len(items) - most:,} more" if len(items) > most else names.pop()
    return f"{', '.join(names)} and {last}" if names else last


@lru_cache(maxsize=65536)
def natural(name: str) -> tuple[object, ...]:
    """Sorts `node_2` before `node_10`."""
    return tuple(int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]{1,30})", name))), name
