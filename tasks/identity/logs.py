"""Puts logs into the runs that they are tied to, and gives ranks the places that logs lent them."""

from collections.abc import Iterable, Sequence

from ...schemas.steps import LOGGED_STEPS
from .captures import RunCapture, grouped
from .hosts import is_pod, names_a_host
from .labels import EXPLICIT, hosts_of
from .ranks import Rank, Ranks


def times_steps(log: RunCapture) -> bool:
    return LOGGED_STEPS.name in log.lead.outline.tables


def by_importance(logs: Iterable[RunCapture]) -> list[RunCapture]:
    """The first names a run of logs alone, and gives the steps that several of them print."""
    return sorted(logs, key=lambda log: (not times_steps(log), -len(log.lead.about.processes), log.key))


def join_logs(runs: Sequence[Ranks], logs: Sequence[RunCapture]) -> list[Ranks]:
    """Adds each log to its run. Returns the runs that the other logs make."""
    holders = {(own.placed.uri, own.position): run for run in runs for capture in run for own in capture.renderings}
    for run in runs:
        for capture, ranks in run.items():
            _borrow(capture, ranks)
    alone = []
    for group in grouped(by_importance(logs), lambda log: log.lead.placed.anchor or log.key):
        ranks_by_log = {log: _logged_ranks(log) for log in group}
        if (anchor := group[0].lead.placed.anchor) and anchor in holders:
            holders[anchor].update(ranks_by_log)
        else:
            alone.append(ranks_by_log)
    return alone


def _borrow(capture: RunCapture, ranks: Sequence[Rank]) -> None:
    places = next((tie.places for tie in capture.lead.placed.ties if tie.places), ())
    for position, index, logged in places:
        if position == capture.lead.position and index < len(ranks):
            rank, lent = ranks[index], _placed(logged.node)
            rank.node, rank.pod = rank.node or lent.node, rank.pod or lent.pod
            rank.pci_bus_id = rank.pci_bus_id or logged.pci_bus_id
            if rank.rank_origin == "inferred":
                rank.rank, rank.rank_origin = logged.rank, "content"


def _logged_ranks(log: RunCapture) -> list[Rank]:
    """A log holds other hosts' lines, so its path places no rank. A label does, if the log names one host."""
    about, label = log.lead.about, log.lead.placed.labels.get("node")
    is_meant = label and (label.origin in EXPLICIT or f"={label.value}/" in log.lead.placed.uri)
    labelled = label.value if label and is_meant and len(hosts_of(about)) == 1 else None
    ranks = []
    for process in about.processes:
        host = _placed(process.node)
        node = process.node and (labelled or host.node)
        ranks.append(
            Rank(node, host.pod, process.rank, "content", process.pid, process.device, pci_bus_id=process.pci_bus_id)
        )
    return ranks or [Rank(None)]


def _placed(host: str | None) -> Rank:
    if not host or not names_a_host(host):
        return Rank(None)
    return Rank(None, pod=host) if is_pod(host) else Rank(host)
