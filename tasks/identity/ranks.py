"""Gives each process of a run its rank and its place."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ..display import natural
from ..readers.contract import Process
from .captures import Rendering, RunCapture, at_one_time, grouped
from .hosts import is_pod, names_a_host
from .labels import EXPLICIT

SAME_MOMENT_SECONDS = 60


@dataclass(slots=True)
class Rank:
    """A process, with all that is known of it."""

    node: str | None
    pod: str | None = None
    rank: int | None = None
    rank_origin: str | None = None
    pid: int | None = None
    device: int | None = None
    gpu_name: str | None = None
    gpu_uuid: str | None = None
    pci_bus_id: str | None = None


Ranks = dict[RunCapture, list[Rank]]


def stated_ranks(captures: Sequence[RunCapture]) -> Ranks:
    """For each process of each lead rendering, with a number only where a label, the content or the name gives it."""
    trusts_names = not _are_local(captures)
    ranks = {capture: _stated(capture, trusts_names) for capture in captures}
    within = {capture: own for capture in captures if (own := set(capture.lead.about.communicators))}
    if within and not set.intersection(*within.values()):  # No communicator spans the job.
        for rank in (rank for capture in within for rank in ranks[capture] if rank.rank_origin == "content"):
            rank.rank = rank.rank_origin = None
    return ranks


def _are_local(captures: Sequence[RunCapture]) -> bool:
    """Whether the ranks in the names number a host's processes, or the hosts, and not the job's processes."""
    if len(captures) < 2 or any(capture.guessed_rank is None for capture in captures):
        return False
    hosts = [{capture.guessed_rank for capture in own} for own in grouped(captures, lambda capture: capture.host)]
    each_from_0 = len(hosts) > 1 and all(0 in ranks for ranks in hosts) and all(capture.host for capture in captures)
    if not all(capture.period for capture in captures):
        return each_from_0 and all(len(ranks) > 1 and ranks == hosts[0] for ranks in hosts)
    return any(
        (each_from_0 and len({c.host for c in moment}) > 1)
        or len({(c.host, c.mark) for c in moment}) > len({(c.host, c.guessed_rank) for c in moment})
        for moment in at_one_time(captures, SAME_MOMENT_SECONDS if each_from_0 else 0)
    )


def _stated(capture: RunCapture, trusts_names: bool) -> list[Rank]:
    about = capture.lead.about
    processes = about.processes or [Process()]
    ranks = []
    for process in processes:
        host = next(filter(names_a_host, (process.node, about.node)), None)
        pod = host if host and is_pod(host) else None
        ranks.append(
            Rank(
                node=capture.node or (None if pod else host),
                pod=capture.pod or pod,
                rank=process.rank,
                rank_origin=None if process.rank is None else "content",
                pid=process.pid,
                device=process.device,
                gpu_name=process.gpu_name or about.gpu_name,
                gpu_uuid=process.gpu_uuid,
                pci_bus_id=process.pci_bus_id,
            )
        )
    number, origin = capture.lead.placed.labels.get("rank") or (capture.index_is_rank and capture.index, "path")
    is_one_rank = len({(p.pid, p.device, p.guid) if p.rank is None else p.rank for p in processes}) == 1
    if number and is_one_rank and (origin in EXPLICIT or (origin == "path" and trusts_names and ranks[0].rank is None)):
        for rank in ranks:
            rank.rank, rank.rank_origin = int(number), origin
    return ranks


def infer_ranks(ranks: Ranks) -> None:
    """Number the processes of one run that have no rank, after those that have."""
    for captures in grouped(ranks, lambda capture: capture.numbering):
        unranked: dict[tuple[object, ...], list[Rank]] = defaultdict(list)
        for capture in captures:
            mark = capture.mark
            # A summary of a whole node stands for one rank, if there is another to compare it with.
            stands_for_rank = capture.is_compared and len(captures) > 1 and bool(capture.host or mark)
            for rank, process in zip(ranks[capture], capture.lead.about.processes or [Process()], strict=True):
                if rank.rank is None and (stands_for_rank or rank.pid is not None or rank.device is not None):
                    host = natural(rank.pod or rank.node or "")
                    unranked[host, natural(mark), rank.pid or 0, rank.device or 0, process.guid or ""].append(rank)
        first = 1 + max((r.rank for capture in captures for r in ranks[capture] if r.rank is not None), default=-1)
        for number, order in enumerate(sorted(unranked), first):
            for rank in unranked[order]:
                rank.rank, rank.rank_origin = number, "inferred"


def ranks_in(rendering: Rendering, capture: RunCapture, lead_ranks: Sequence[Rank]) -> list[Rank]:
    """One for each of the rendering's processes, then one for its rows that name no process."""
    nodes, gpu_names = {rank.node for rank in lead_ranks}, {rank.gpu_name for rank in lead_ranks}
    node, processes = nodes.pop() if len(nodes) == 1 else None, rendering.about.processes
    ranks = list(lead_ranks) if rendering is capture.lead else [_matching(p, node, lead_ranks) for p in processes]
    if len(lead_ranks) == 1:
        return [*ranks[: len(processes)], lead_ranks[0]]
    return [*ranks, Rank(node, gpu_name=gpu_names.pop() if len(gpu_names) == 1 else None)]


def _matching(process: Process, node: str | None, lead_ranks: Sequence[Rank]) -> Rank:
    field = "pid" if process.pid is not None else "device"
    matches = [rank for rank in lead_ranks if getattr(rank, field) == getattr(process, field)]
    return matches[0] if len(matches) == 1 else Rank(node, pid=process.pid, device=process.device)
