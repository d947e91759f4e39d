"""Divides reports into runs. When in doubt, apart: ranks are compared only inside a run."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..digest import digest_of
from ..options import HostMaps
from .captures import Rendering, RunCapture, at_one_time, captures_of, grouped
from .hosts import aliases_of, node_named, short_name
from .ids import job_of
from .joins import joined_by_content
from .layout import labels_above_run
from .logs import join_logs
from .placed import Placed
from .ranks import Ranks, infer_ranks, stated_ranks
from .repeats import without_repeats
from .submissions import scheduler_ids

OWNER_LABELS = {"job", "user", "owner", "team", "project", "account", "namespace", "cluster", "jobid", "job_id"}
_PLACE_LABELS = {"date", "node", "host", "pod", "rack", "rank", "local_rank", "pid", "gpu", "device"}


@dataclass(eq=False)
class Run:
    run_id: str
    name: str
    job: str
    ranks: Ranks
    reason: str  # why its captures are one run

    @property
    def captures(self) -> list[RunCapture]:
        return list(self.ranks)

    @property
    def renderings(self) -> list[Rendering]:
        return [rendering for capture in self.ranks for rendering in capture.renderings]

    @property
    def is_of_job(self) -> bool:
        return any(capture.lead.about.is_of_job for capture in self.ranks)

    @property
    def own_captures(self) -> list[RunCapture]:
        """Those that describe it: its logs do only if it has nothing else."""
        return [capture for capture in self.ranks if not capture.lead.placed.is_log] or self.captures

    @property
    def scheduler_id(self) -> str | None:
        """The surest that any file states; else a number that the names of all its several files share."""
        files = [capture.lead.placed for capture in self.ranks]
        stated = [own for placed in files if (own := scheduler_ids(placed))]
        doubtful = (scheduler_ids(placed, with_doubtful=True) for placed in files)
        lists = stated or ([*doubtful] if len({placed.uri for placed in files}) > 1 else [[]])
        return next((own for own in lists[0] if all(own in others for others in lists)), None)

    @property
    def run_date(self) -> str:
        return next(iter(self.ranks)).lead.placed.run_date

    @property
    def names(self) -> list[str]:
        """What a user may call it by, the most exact first: its id, its name or job, an end or a part of those."""
        paths = [path.split("/") for path in (self.name, self.job)]
        ends = ["/".join(parts[start:]) for parts in paths for start in range(len(parts))]
        numbers = re.findall(r"(?<![A-Za-z0-9])\d{4,}(?![A-Za-z0-9-])", self.name)
        return list(dict.fromkeys(filter(None, [self.run_id, *ends, *paths[0][::-1], *numbers, *paths[1][::-1]])))


def runs_of(reports: Sequence[Placed]) -> list[Run]:
    """The runs of the counted reports of one date. Hosts are as stated until `name_nodes`."""
    counted = [placed for placed in reports if placed.is_counted]
    return [run for family in grouped(counted, lambda placed: placed.family) for run in _with_logs(family)]


def name_keys(reports: Sequence[Placed]) -> dict[str, str]:
    """By URI: equal for the reports that share a `run` label, or else a name."""
    # A rendering that names no host follows one of the same capture that does.
    of_twins = {p.naming.twin: _name_key(p) for p in reversed(reports) if p.naming and p.naming.is_placed}
    return {
        p.uri: (p.naming and "run" not in p.labels and of_twins.get(p.naming.twin)) or _name_key(p) for p in reports
    }


def name_nodes(run: Run, maps: HostMaps) -> list[str]:
    """Gives each rank its machine's one name. Returns the names that were looked up in the maps."""
    names, day = run.names if maps else [], run.run_date
    by_rank = [maps.ranks.get(name, {}).get(when, {}) for name in names for when in (day, "")]
    for rank in (rank for ranks in run.ranks.values() for rank in ranks):
        mapped = next((nodes[str(rank.rank)] for nodes in by_rank if str(rank.rank) in nodes), None)
        node, pod = (mapped, None) if mapped else (rank.node, rank.pod)
        names += aliases_of(node, pod) if maps else ()
        rank.node, rank.pod = node_named(node, pod, maps, day), rank.pod and short_name(rank.pod)
    return names


def _name_key(placed: Placed) -> str:
    naming, run = placed.naming, placed.label("run")
    if naming is None:
        return digest_of(placed.uri)
    if run:
        scope = OWNER_LABELS | (labels_above_run(placed.report.given.layout or "") - _PLACE_LABELS)
        return digest_of("run", run, *sorted((key, placed.label(key)) for key in scope & placed.labels.keys()))
    own = (naming.folder, naming.stem, naming.profiler) if naming.is_placed else (naming.twin,)
    return digest_of(*own, *filter(None, [placed.label("job")]))


def _with_logs(family: Sequence[Placed]) -> Iterator[Run]:
    runs = list(_runs_in([placed for placed in family if not placed.is_log]))
    alone = join_logs([run.ranks for run in runs], captures_of(placed for placed in family if placed.is_log))
    yield from runs
    for ranks in alone:
        lead = next(iter(ranks)).lead
        name = lead.placed.label("run") or lead.naming.name
        job = lead.placed.label("job") or job_of(name, lead.placed.uri)
        yield Run(digest_of(lead.placed.report_id), name, job, ranks, "logs of one submission" * (len(ranks) > 1))


def _runs_in(family: Sequence[Placed]) -> Iterator[Run]:
    keys = name_keys(family)
    found = [
        (name, reason, {capture: ranks[capture] for capture in group})
        for name, reason, captures in _candidates(captures_of(family), keys)
        for ranks in [stated_ranks(captures)]
        for group in without_repeats(ranks)
    ]
    namesakes = Counter(keys[next(iter(ranks)).lead.placed.uri] for _, _, ranks in found)
    for name, reason, ranks in sorted(found, key=lambda run: next(iter(run[2])).key):
        first = next(iter(ranks))
        lead, key = first.lead, keys[first.lead.placed.uri]
        name = name or lead.naming.name
        name += f" #{lead.about.name or lead.position + 1}" if lead.captures_in_file > 1 else ""
        run_id = digest_of(lead.placed.run_date, key, first.key if namesakes[key] > 1 else None)
        infer_ranks(ranks)
        job = lead.placed.label("job") or job_of(name, lead.placed.uri)
        yield Run(run_id, name, job, ranks, reason if len(ranks) > 1 else "")


def _candidates(captures: list[RunCapture], keys: dict[str, str]) -> Iterator[tuple[str | None, str, list[RunCapture]]]:
    """Groups that are one run unless a rank repeats, with the reason, and their name if it is not their own."""
    joined: set[RunCapture] = set()
    for name, group in joined_by_content([c for c in captures if "run" not in c.lead.placed.labels]):
        joined.update(group)
        yield name, "other processes of one job at one time, under names that differ by host or process", group
    for group in grouped((c for c in captures if c not in joined), lambda capture: keys[capture.lead.placed.uri]):
        if label := group[0].lead.placed.label("run"):
            yield label, "the same run label", group
            continue
        for same in _agreeing(group):
            at_once = ", and at one time" if all(capture.period for capture in same) else ""
            yield None, f"the same name but for host, rank or process{at_once}", same


def _agreeing(namesakes: list[RunCapture]) -> Iterator[list[RunCapture]]:
    def stands_alone(capture: RunCapture) -> bool:
        return capture.lead.about.is_whole_job or not any(r.naming.is_placed for r in capture.renderings)

    def written(capture: RunCapture) -> tuple[float, float]:
        return capture.lead.placed.report.modified, capture.lead.placed.report.modified

    yield from ([capture] for capture in namesakes if stands_alone(capture))
    joinable = [capture for capture in namesakes if not stands_alone(capture)]
    models = {capture.model for capture in joinable} - {None}
    sizes = {capture.lead.about.world_size for capture in joinable} - {None}
    for same in grouped(joinable, lambda c: (len(models) > 1 and c.model, len(sizes) > 1 and c.lead.about.world_size)):
        for group in at_one_time(same):
            # Process ids never repeat, so only when a host wrote them tells two submissions' files apart.
            by_pid = all(c.is_compared and c.lead.naming.mark and not c.period for c in group)
            hosts = grouped(group, lambda capture: capture.host) if by_pid else []
            has_pause = any(len(at_one_time(own, period=written)) > 1 for own in hosts)
            yield from at_one_time(group, period=written) if has_pause else [group]
