"""Sorts a file's tables into captures, and captures of one job's ranks into one."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import PureWindowsPath

import numpy as np

from .kernel_tables import KernelTable

_RECENT = 64  # a table is looked for among this many earlier captures of its origin
_NODE = re.compile(r"(?:^|[/\\])(?:(?:node|host)=([^/\\]+)|(node[-_]?\d+))(?=[/\\])", re.IGNORECASE)
_RANK = re.compile(r"(?<![a-z])(?<!local_)rank[-_=]?(\d{1,7})(?!\d)", re.IGNORECASE)


@dataclass
class Profile:
    """The tables of one `.nsys-rep`: several renderings of the same launches."""

    path: str | None
    rank: int | None
    tables: list[KernelTable] = field(default_factory=list)

    @property
    def node(self) -> str | None:
        named = _NODE.findall(self.path or "")
        return "".join(named[-1]) if named else None


@dataclass
class Job:
    """Profiles of different ranks or nodes that were captured together."""

    name: str | None
    profiles: list[Profile]


def jobs_of(tables: list[KernelTable]) -> list[Job]:
    """A log holds a job's ranks if a launcher labelled their lines, or their profiles' paths say so."""
    profiles = _profiles(tables)
    repeats: Counter[tuple[str, int | None, str | None]] = Counter()
    jobs: dict[tuple[str, int], list[Profile]] = defaultdict(list)
    for profile in profiles:
        path = profile.path or ""
        if profile.rank is None and len(profiles) > 1 and (ranks := _RANK.findall(path)):
            profile.rank = int(ranks[-1])
        is_labelled = profile.tables[0].rank is not None
        job = "" if is_labelled else _RANK.sub("rank", _NODE.sub("", path))
        repeats[member := (job, profile.rank, profile.node)] += 1
        jobs[job, repeats[member]].append(profile)
    return [Job(name, members) for name, members in zip(_names(list(jobs)), jobs.values(), strict=True)]


def _names(jobs: list[tuple[str, int]]) -> list[str | None]:
    """The profile's file name, or its path where two have the same."""
    if len(jobs) == 1:
        return [None]
    paths = Counter(_stem(path) for path, repeat in jobs if repeat == 1)
    names = [(_stem(path) if paths[_stem(path)] == 1 else path, repeat) for path, repeat in jobs]
    return [(f"{name} ({repeat})" if repeat > 1 else name) if name else None for name, repeat in names]


def _stem(path: str) -> str:
    return path and PureWindowsPath(path).name  # it knows both kinds of slash


def _profiles(tables: list[KernelTable]) -> list[Profile]:
    profiles: list[Profile] = []
    by_origin: dict[tuple[int | None, str, int], list[Profile]] = defaultdict(list)
    for table in tables:
        path = table.origin.path
        earlier = by_origin[table.rank, _stem(path or ""), table.origin.stretch]
        profile = _profile_of(table, [profile for profile in earlier[-_RECENT:] if _same_path(profile.path, path)])
        if profile is None:
            profiles.append(profile := Profile(path, table.rank))
            earlier.append(profile)
        profile.tables.append(table)
    return profiles


def _same_path(first: str | None, second: str | None) -> bool:
    """One may be relative."""
    shorter, longer = sorted((PureWindowsPath(path or "").parts for path in (first, second)), key=len)
    return longer[len(longer) - len(shorter) :] == shorter


def _profile_of(table: KernelTable, candidates: list[Profile]) -> Profile | None:
    """The same report twice is two captures, unless its figures repeat. Another report is another rendering."""
    for profile in candidates:
        if any(_repeats(table, other) for other in profile.tables):
            return profile
    open_profiles = [profile for profile in candidates if all(_may_join(table, other) for other in profile.tables)]
    return min(
        reversed(open_profiles), key=lambda profile: abs(profile.tables[0].total_ns - table.total_ns), default=None
    )


def _repeats(table: KernelTable, other: KernelTable) -> bool:
    if table.origin.path is None and table.header == other.header and len(table) == len(other):
        return False  # unlabelled ranks, or rounded figures
    rounding = table.figures["total"].slack.sum() + other.figures["total"].slack.sum()
    return table.launches == other.launches and bool(abs(table.total_ns - other.total_ns) <= rounding)


def _may_join(table: KernelTable, other: KernelTable) -> bool:
    if table.header.report == other.header.report:
        return False
    if table.origin.path is None and all("share" in each.header.fields for each in (table, other)):
        # Two summaries that were pasted together are of one capture only if they show the same launches.
        longest, others = (each.figures["max"].values for each in (table, other))
        return bool(np.isnan(longest).all() or np.isnan(others).all() or np.isin(longest, others).any())
    return True
