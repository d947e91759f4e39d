"""Finds the few nodes that explain bad results which several nodes share, where chance does not."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import date
from math import comb, prod
from statistics import fmean
from typing import NamedTuple

FALSE_ALARMS = 0.01  # the number of healthy nodes that chance alone may get named, in one set of trials
_MANY_PARTNERS = 4  # sets of partners that a node must have failed with, if it also passed with others
# Where more nodes than both of these seem bad at once, something that they share is the likelier cause.
_MOST_NODES = 3
_MOST_OF_NODES = 0.1


class Trial(NamedTuple):
    """Whether these hosts did badly together, in tests that are like those of all other trials."""

    day: date
    hosts: frozenset[str]
    is_bad: bool


def bad_nodes(trials: Iterable[Trial], least_share: float) -> set[str]:
    """A node that also had good results is named only if at least `least_share` of its results were bad."""
    telling = _of_sizes_that_can_pass(list(trials))
    # Every node has a chance to look bad on each of its days.
    chances = len({(host, trial.day) for trial in telling for host in trial.hosts})
    named = _always_bad(telling, chances)
    most = max(_MOST_NODES, _MOST_OF_NODES * len({host for trial in telling for host in trial.hosts}))
    while len(named) <= most and (node := _often_bad(_without(telling, named), chances, least_share)):
        named.add(node)
    return named if len(named) <= most else set()


def chance_of(at_least: int, among: int, rate: float) -> float:
    """Of so many bad results, where each is bad at this rate."""
    from scipy.special import bdtrc

    return float(bdtrc(at_least - 1, among, rate))


def _of_sizes_that_can_pass(trials: Sequence[Trial]) -> list[Trial]:
    """Where all trials of one size are bad, the size may be the cause."""
    sizes = {len(trial.hosts) for trial in trials if not trial.is_bad}
    return [trial for trial in trials if len(trial.hosts) in sizes]


def _always_bad(trials: Sequence[Trial], chances: int) -> set[str]:
    """The nodes that never did well, and that are the only such node in some bad trial."""
    records = {node: record for node, record in _records(trials).items() if all(trial.is_bad for trial in record)}
    teams = {node: {trial.hosts for trial in record} for node, record in records.items()}
    teams = {node: sets for node, sets in teams.items() if len(sets) > 1 or frozenset([node]) in sets}
    # A partner that was only ever there with a worse node needs no explanation of its own.
    candidates = {
        node
        for node, sets in teams.items()
        if not any(sets < teams.get(other, set()) for other in frozenset.intersection(*sets))
    }
    named = {node for node in candidates if any(len(hosts & candidates) == 1 for hosts in teams[node])}
    while True:
        bad, tried = _counts_by_size(_without(trials, named))
        # Within one day, where nothing else is bad, nothing is bad by chance. Over days, a bad spell is easily found.
        is_certain = len({trial.day for trial in trials}) == 1 and not bad
        by_chance = set()
        for node in named:
            sizes = Counter(len(hosts) for hosts in teams[node] if len(hosts & named) == 1)
            # The chance that its trials are all among the bad ones, if those fall anywhere.
            odds = (comb(bad[size] + count, count) / comb(tried[size] + count, count) for size, count in sizes.items())
            if not is_certain and chances * prod(odds) > FALSE_ALARMS:
                by_chance.add(node)
        if not by_chance:
            return named
        named -= by_chance


def _often_bad(trials: Sequence[Trial], chances: int, least_share: float) -> str | None:
    """The node whose share of bad results is furthest beyond that of all trials."""
    bad, tried = _counts_by_size(trials)
    rates, odds = {size: bad[size] / tried[size] for size in tried}, {}
    for node, record in _records(trials).items():
        teams = {trial.hosts for trial in record if trial.is_bad}
        if len(teams) < max(_MANY_PARTNERS, least_share * len({trial.hosts for trial in record})):
            continue
        if frozenset.intersection(*teams) == {node}:
            count = len(teams) + sum(not trial.is_bad for trial in record)
            odds[node] = chance_of(len(teams), count, fmean(rates[len(trial.hosts)] for trial in record))
    worst = min(sorted(odds), key=odds.__getitem__, default=None)
    return worst if worst and chances * odds[worst] <= FALSE_ALARMS else None


def _records(trials: Sequence[Trial]) -> Mapping[str, list[Trial]]:
    """Each node's trials from its first bad day to its last: it may have been sound before, and repaired since."""
    bad_days = defaultdict(set)
    for trial in trials:
        for host in trial.hosts if trial.is_bad else ():
            bad_days[host].add(trial.day)
    periods = {host: (min(days), max(days)) for host, days in bad_days.items()}
    records = defaultdict(list)
    for trial in trials:
        for host in trial.hosts:
            if host in periods and periods[host][0] <= trial.day <= periods[host][1]:
                records[host].append(trial)
    return records


def _without(trials: Sequence[Trial], nodes: Collection[str]) -> list[Trial]:
    return [trial for trial in trials if trial.hosts.isdisjoint(nodes)]


def _counts_by_size(trials: Sequence[Trial]) -> tuple[Counter[int], Counter[int]]:
    """Of the bad trials, and of all. A larger trial has more that can go wrong."""
    return Counter(len(trial.hosts) for trial in trials if trial.is_bad), Counter(len(trial.hosts) for trial in trials)
