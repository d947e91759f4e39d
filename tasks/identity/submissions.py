"""What a file's own path, labels and content say of the submission that wrote it."""

import re
from functools import lru_cache
from typing import Literal, NamedTuple

from ...schemas.graphs import GRAPH_KERNELS
from ...schemas.job_evidence import SAMPLED_CALLS
from ...schemas.kernels import KERNEL_TIMES
from ..digest import number_of
from .ids import scheduler_ids_in
from .labels import path_parts
from .placed import Placed

_PROFILE_TABLES = frozenset({KERNEL_TIMES.name, GRAPH_KERNELS.name, SAMPLED_CALLS.name})
_ID_LABELS = ("job_id", "jobid", "slurm_job_id")
# A folder that is named for what it holds, or for a step, and not for a job.
_KIND = (
    r"logs?|outs?|outputs?|stdout|results?|traces?|prof(?:s|iles?|iler|iling)?|dumps?|debug|tb|tensorboard|plugins"
    r"|(?:py)?torch|kineto|nsys|nsight|rocprof|[nr]ccl|comm|inspector|flight|recorder|fr|slurm"
    r"|(?:iteration|iter|step|attempt)[-_]?\d+"
)
_NAMES_NO_JOB = re.compile(rf"(?:(?:{_KIND})[-_. ]?)+", re.IGNORECASE)


class Key(NamedTuple):
    """Only files that share one can be tied together."""

    kind: Literal["id", "label", "folder"]
    number: int


def keys_of(placed: Placed) -> list[Key]:
    """The surest first. Only logs and profiles have any."""
    if not placed.naming or not (placed.is_log or _is_profile(placed)):
        return []
    keys = [Key("id", number_of("id", own)) for own in scheduler_ids(placed, with_doubtful=True)]
    if run := placed.label("run"):
        keys.append(Key("label", number_of("label", run, placed.own_date)))
    return [*keys, Key("folder", number_of("folder", _job_folder(placed.naming.folder)))]


def scheduler_ids(placed: Placed, with_doubtful: bool = False) -> list[str]:
    """The surest first. A bare number in a profile's name is doubtful: it may be a process id."""
    abouts = [outline.about for outline in placed.report.captures]
    pids = {str(process.pid) for about in abouts for process in about.processes}
    _, _, folders, name = path_parts(placed.uri)
    in_name = scheduler_ids_in(name, is_bare_enough=placed.is_log or with_doubtful)
    ids = [
        *map(placed.label, _ID_LABELS),
        *(about.scheduler_id for about in abouts),
        *scheduler_ids_in(placed.label("run") or "", is_bare_enough=True),
        *_in_folders("/".join(folders)),
        # After the id, a log's name has an array's task, and a profile's its rank.
        *(own if placed.is_log else own.partition("_")[0] for own in in_name if own not in pids),
    ]
    return list(dict.fromkeys(filter(None, ids)))


def day_of(placed: Placed) -> str:
    """A log's run date is a result of its ties, so it cannot decide them."""
    return placed.own_date if placed.is_log else placed.run_date


def _is_profile(placed: Placed) -> bool:
    captures = placed.report.captures
    return placed.is_dump or any(
        not _PROFILE_TABLES.isdisjoint(own.tables) and not own.about.is_replayed for own in captures
    )


@lru_cache(maxsize=4096)
def _job_folder(folder: str) -> str:
    folders = folder.split("/")
    while folders and len(folders[-1]) < 40 and _NAMES_NO_JOB.fullmatch(folders[-1]):
        folders.pop()
    return "/".join(folders)


@lru_cache(maxsize=4096)
def _in_folders(path: str) -> tuple[str, ...]:
    """The deepest only. Far above the file, a bare number is a user's or a project's."""
    folders, own = path.split("/"), _job_folder(path).count("/")
    found = (scheduler_ids_in(folders[at], is_bare_enough=at >= own - 1) for at in reversed(range(len(folders))))
    return next(filter(None, found), ())[:1]
