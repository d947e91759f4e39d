"""Matches each collective across its ranks, and splits its duration into wait and transfer."""

import numpy as np

from ...intervals import Integers
from .align import UNMATCHED, best_pairing, slots_in_group
from .calls import ALL_TO_ALL, ROOTED, SEND_RECV, Calls, Lane, longest, split
from .cycles import cycle_length


class Matches:
    """One value per call. `index` is -1, and the others 0, for a call that was found on no other rank."""

    def __init__(self, calls: Calls, peer_group: Integers, is_pipeline: bool) -> None:
        self._calls = calls
        self._matched_count = self._cycle_count = 0
        self.index, self.cycle_position = np.full(len(calls), -1), np.full(len(calls), -1)
        self.rank_count, self.transfer = np.zeros(len(calls), np.int64), np.zeros(len(calls), np.int64)
        self.lead = np.zeros(len(calls))  # how much longer the call's other ranks were in it, on average
        self.collective = calls.collective.copy()

        everything = np.arange(len(calls))
        is_stated = calls.group >= 0
        for lane in calls.group_lanes(everything[is_stated & (calls.collective != SEND_RECV)]):
            self._note(lane, self._stated_slots(lane))
        may_exchange = not is_pipeline and not (is_stated & (calls.collective == SEND_RECV)).any()
        for rows in split(everything[~is_stated], peer_group[~is_stated]):
            for lane in calls.peer_lanes(rows):
                self._match_peers(lane, may_exchange)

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
        self.exposed_wait = self.wait - _overlap_until(self.wait, calls)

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

    def _match_peers(self, lane: Lane, may_exchange: bool) -> None:
        calls, reference = self._calls, lane[longest(lane)]
        is_send = calls.collective[reference[0]] == SEND_RECV
        if len(lane) < 2 or (is_send and not may_exchange):
            return
        series = calls.series(reference)
        pairings = [best_pairing(series, calls.series(rows)) for rows in lane.values()]
        if is_send:
            if len(lane) < len(calls.by_rank) or not all(pairing.runs_together() for pairing in pairings):
                return
            self.collective[np.concatenate(list(lane.values()))] = ALL_TO_ALL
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
        self.index[rows] = slots + self._matched_count
        self._matched_count += len(counts)
        self.rank_count[rows], self.transfer[rows] = counts[slots], shortest[slots]
        self.lead[rows] = (np.bincount(slots, duration)[slots] - duration) / (counts[slots] - 1) - duration
        if (self._calls.size[rows] < 0).all() and (length := cycle_length(shortest)):
            self.cycle_position[rows] = slots % length + self._cycle_count
            self._cycle_count += length


def _overlap_until(elapsed: Integers, calls: Calls) -> Integers:
    """The compute in the first `elapsed` of each call, taken as evenly spread over the time before its stall."""
    share = np.minimum(elapsed / np.maximum(calls.duration - calls.stall, 1), 1)
    overlap: Integers = np.minimum(np.rint(calls.overlap * share).astype(np.int64), elapsed)
    return overlap
