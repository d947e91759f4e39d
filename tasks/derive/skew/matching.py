"""Matches each collective across its ranks, and splits its duration into wait and transfer."""

from collections.abc import Mapping

import numpy as np

from ...intervals import Integers
from .align import UNMATCHED, Pairing, best_pairing, slots_in_group
from .calls import ALL_TO_ALL, ROOTED, SEND_RECV, UNKNOWN, Calls, Lane, longest, split
from .cycles import cycle_length


class Matches:
    """One value per call. `index` is -1, and the others 0, for a call that was found on no other rank."""

    def __init__(self, calls: Calls, peer_group: Integers, is_pipeline: bool, starts_ns: Mapping[int, int]) -> None:
        self._calls = calls
        self._matched_count = self._cycle_count = 0
        self.index, self.cycle_position = np.full(len(calls), -1), np.full(len(calls), -1)
        self.rank_count, self.transfer = np.zeros(len(calls), np.int64), np.zeros(len(calls), np.int64)
        self.lead = np.zeros(len(calls))  # how much longer the call's other ranks were in it, on average
        self.collective = calls.collective.copy()
        self._since_start = calls.end - np.concatenate(
            [np.full(len(own), starts_ns[rank]) for rank, own in calls.by_rank.items()]
        )
        self._ahead = calls.duration.copy()  # how much earlier than the call's last rank this one began to record
        self._is_first = np.zeros(len(calls), bool)

        everything = np.arange(len(calls))
        is_stated = calls.group >= 0
        for lane in calls.group_lanes(everything[is_stated & (calls.collective != SEND_RECV)]):
            self._note(lane, self._stated_slots(lane))
        for lane in calls.group_lanes(everything[is_stated]):
            self._is_first[[rows[0] for rows in lane.values()]] = True
        may_exchange = not is_pipeline and not (is_stated & (calls.collective == SEND_RECV)).any()
        for rows in split(everything[~is_stated], peer_group[~is_stated]):
            for lane in calls.peer_lanes(rows):
                self._is_first[[own[0] for own in lane.values()]] = True
                self._match_peers(lane, is_pipeline, may_exchange)

        self.is_matched = self.index >= 0
        self.is_send = self.collective == SEND_RECV
        self.is_rooted = np.isin(self.collective, ROOTED)
        self.is_sync = ~self.is_send & ~self.is_rooted
        self.lead[~self.is_sync] = 0
        # A call that has no match is blocked for as long as it outlasts the quickest of its kind.
        quickest = np.zeros(len(calls), np.int64)
        for rows in split(everything, peer_group, self.collective, calls.size):
            quickest[rows] = calls.duration[rows].min()
        blocked = calls.duration - np.where(self.is_matched, self.transfer, quickest)
        self.blocked = np.where(self.is_rooted, 0, blocked)
        self.wait = np.where(self.is_matched | self.is_send, self.blocked, 0)
        self.head_start = self._head_start()
        self.exposed_wait = np.maximum(self.wait - _overlap_until(self.wait, calls) - self.head_start, 0)

    def _head_start(self) -> Integers:
        """The part of a rank's first wait in each group that comes of profilers starting unevenly.

        It leaves as much as the rank's longest later wait. A rank can pass it on to another group, so it is bounded
        by the most that any rank is seen to have waited for one that began to record later.
        """
        excess = np.zeros_like(self.blocked)
        for rows in self._calls.by_rank.values():
            longest_later = self.blocked[rows].max(initial=0, where=~self._is_first[rows])
            excess[rows] = np.maximum(self.blocked[rows] - longest_later, 0)
        head_start: Integers = np.minimum(excess, np.minimum(excess, self._ahead).max())
        return head_start

    def _stated_slots(self, lane: Lane) -> list[Integers]:
        calls = self._calls
        numbers = [calls.number[rows] for rows in lane.values()]
        if all(own[0] >= 0 and (np.diff(own) > 0).all() for own in numbers):
            return numbers
        first = longest(lane)
        reference = calls.series(lane[first])
        return [
            np.arange(len(rows)) if rank == first else slots_in_group(reference, calls.series(rows))
            for rank, rows in lane.items()
        ]

    def _match_peers(self, lane: Lane, is_pipeline: bool, may_exchange: bool) -> None:
        calls, rows = self._calls, np.concatenate(list(lane.values()))
        collective = calls.collective[rows[0]]
        if collective == SEND_RECV and (len(lane) < 2 or not may_exchange):
            return
        pairings = _pairings(calls, lane)
        if collective == SEND_RECV:
            if len(lane) < len(calls.by_rank) or not all(pairing.runs_together() for pairing in pairings):
                return
            self.collective[rows] = ALL_TO_ALL
        elif (
            collective == UNKNOWN
            and is_pipeline
            and (len(lane) < 2 or not all(each.runs_together() for each in pairings))
        ):
            self.collective[rows] = SEND_RECV  # or a stream that mixes sends with collectives
            return
        self._note(lane, [np.arange(len(pairing.own)) + pairing.offset for pairing in pairings])

    def _note(self, lane: Lane, slots_by_rank: list[Integers]) -> None:
        rows, slots = np.concatenate(list(lane.values())), np.concatenate(slots_by_rank)
        _, inverse, counts = np.unique(slots, return_inverse=True, return_counts=True)
        is_shared = (counts[inverse] > 1) & (slots != UNMATCHED)
        if not is_shared.any():
            return
        rows = rows[is_shared]
        _, slots, counts = np.unique(slots[is_shared], return_inverse=True, return_counts=True)
        duration = self._calls.duration[rows]
        shortest = np.full(len(counts), duration.max())
        np.minimum.at(shortest, slots, duration)
        latest = np.full(len(counts), self._since_start[rows].max())
        np.minimum.at(latest, slots, self._since_start[rows])
        self._ahead[rows] = self._since_start[rows] - latest[slots]
        self.index[rows] = slots + self._matched_count
        self._matched_count += len(counts)
        self.rank_count[rows], self.transfer[rows] = counts[slots], shortest[slots]
        self.lead[rows] = (np.bincount(slots, duration)[slots] - duration) / (counts[slots] - 1) - duration
        if (self._calls.size[rows] < 0).all() and (length := cycle_length(shortest)):
            self.cycle_position[rows] = slots % length + self._cycle_count
            self._cycle_count += length


def are_exchanges(calls: Calls) -> bool:
    """Whether all that could be a pipeline's sends is run by all ranks together, after the same work."""
    if ((calls.group >= 0) & (calls.collective == SEND_RECV)).any():
        return False
    return all(
        len(lane) == len(calls.by_rank)
        and all(each.runs_together() and each.works_alike() for each in _pairings(calls, lane))
        for lane in calls.peer_lanes(np.flatnonzero(calls.is_vague))
    )


def _pairings(calls: Calls, lane: Lane) -> list[Pairing]:
    reference = calls.series(lane[longest(lane)])
    return [best_pairing(reference, calls.series(rows)) for rows in lane.values()]


def _overlap_until(elapsed: Integers, calls: Calls) -> Integers:
    """The compute in the first `elapsed` of each call, taken as evenly spread over the time before its stall."""
    share = np.minimum(elapsed / np.maximum(calls.duration - calls.stall, 1), 1)
    overlap: Integers = np.minimum(np.rint(calls.overlap * share).astype(np.int64), elapsed)
    return overlap
