"""The same rank twice means two captures. Splits a group until no rank is in it twice."""

from collections.abc import Hashable
from itertools import pairwise

from .captures import RunCapture, grouped
from .ranks import SAME_MOMENT_SECONDS, Ranks

Group = list[RunCapture]


def without_repeats(ranks: Ranks) -> list[Group]:
    pending, done = [list(ranks)], []
    while pending:
        group = pending.pop()
        if len(group) > 1 and _repeats_a_rank(group, ranks):
            pending += next(parts for split in _SPLITS if len(parts := split(group, ranks)) > 1)
        else:
            done.append(group)
    return done


def _claims(capture: RunCapture, ranks: Ranks) -> frozenset[Hashable]:
    """What it is the capture of. A claim of `(host,)` is the whole host."""
    if numbers := {rank.rank for rank in ranks[capture] if rank.rank is not None}:
        return frozenset(numbers)
    if capture.mark:
        return frozenset({(capture.host, capture.mark)})
    pids = {rank.pid for rank in ranks[capture] if rank.pid is not None}
    if capture.host is None or (len(pids) == 1 and "run" in capture.lead.placed.labels):
        return frozenset((capture.host, pid) for pid in pids)
    return frozenset({(capture.host,)})


def _repeats_a_rank(group: Group, ranks: Ranks) -> bool:
    claims = [(capture.numbering, claim) for capture in group for claim in _claims(capture, ranks)]
    hosts = grouped(group, lambda capture: (capture.numbering, capture.host))
    claimed = set(claims)
    return (
        len(claimed) < len(claims)
        or len({capture.lead.placed.uri for capture in group}) < len(group)
        or any(len(same) > 1 and (same[0].numbering, (same[0].host,)) in claimed for same in hosts)
    )


def _times(group: Group) -> dict[RunCapture, float]:
    """By the files' names, else by their content; empty if neither times them all."""
    by_name = {capture: capture.lead.naming.time for capture in group}
    for times in (by_name, {capture: capture.period and capture.period[0] for capture in group}):
        known = {capture: time for capture, time in times.items() if time is not None}
        if len(known) == len(group) and len(set(known.values())) > 1:
            return known
    return {}


def _by_name(group: Group, ranks: Ranks) -> list[Group]:
    def name(capture: RunCapture) -> tuple[str, str]:
        return capture.lead.naming.name, capture.lead.naming.profiler

    # Where each rank keeps to one name, names tell hosts apart, and not captures.
    claims = [(claim, name(capture)) for capture in group for claim in _claims(capture, ranks)]
    is_named_by_rank = len(set(claims)) == len(dict(claims)) < len(claims)
    return [group] if is_named_by_rank and _times(group) else grouped(group, name)


def _by_position(group: Group, ranks: Ranks) -> list[Group]:
    return grouped(group, lambda capture: (capture.lead.position, capture.lead.captures_in_file))


def _by_host(group: Group, ranks: Ranks) -> list[Group]:
    """One rank on two hosts at one time: each host ran a job of its own."""
    times = _times(group).values()
    is_one_moment = not times or max(times) - min(times) < SAME_MOMENT_SECONDS
    moved = any(len({c.host for c in same}) > 1 for same in grouped(group, lambda c: _claims(c, ranks)))
    return grouped(group, lambda capture: capture.host) if is_one_moment and moved else [group]


def _by_turn(group: Group, ranks: Ranks) -> list[Group]:
    """If all ranks were captured equally often, their first captures go together, whatever their clocks say."""
    times, repeats = _times(group), grouped(group, lambda capture: _claims(capture, ranks))
    if not times or {len({times[capture] for capture in same}) for same in repeats} != {len(group) / len(repeats)}:
        return [group]
    turns = {capture: turn for same in repeats for turn, capture in enumerate(sorted(same, key=times.__getitem__))}
    return grouped(group, turns.__getitem__)


def _by_longest_pause(group: Group, ranks: Ranks) -> list[Group]:
    if not (times := _times(group)):
        return [group]
    before, _ = max(pairwise(sorted(times.values())), key=lambda pair: pair[1] - pair[0])
    return grouped(group, lambda capture: times[capture] > before)


def _one_by_one(group: Group, ranks: Ranks) -> list[Group]:
    return [[capture] for capture in group]


_SPLITS = (_by_name, _by_position, _by_host, _by_turn, _by_longest_pause, _one_by_one)
