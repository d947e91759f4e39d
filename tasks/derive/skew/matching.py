"""Matches each collective across its ranks, and splits its duration into wait and transfer."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...intervals import Integers
from ..classify import COLLECTIVES
from .align import UNMATCHED, Pairing, Series, best_pairing, slots_in_group

ALL_REDUCE, ALL_TO_ALL, SEND_RECV, UNKNOWN = map(
    COLLECTIVES.index, ("all_reduce", "all_to_all", "send_recv", "unknown")
)
ROOTED = [COLLECTIVES.index("broadcast"), COLLECTIVES.index("reduce")]
_MOST_STREAMS = 8  # More than this is graph replay, which scatters one sequence of calls over many streams.
_LEAST_REPEATS = 3  # A pattern of calls must recur this often to count as a cycle.
_TRIED_LENGTHS = 8
_UNIFORM_SPREAD = 0.15  # Transfers whose logarithms vary less than this are taken to be of one size.

RankRows = dict[int, Integers]  # one sequence of collectives, as each rank's rows in `Calls`


class Calls:
    """One run's `timeline_calls`, in order of rank and start, as NumPy columns in which -1 means unknown."""

    def __init__(self, rows: pa.Table) -> None:
        def column(name: str) -> Integers:
            values: Integers = (pc.fill_null(rows[name], -1) if rows[name].null_count else rows[name]).to_numpy()
            return values

        kinds = pc.fill_null(pc.index_in(rows["collective"], pa.array(COLLECTIVES)), UNKNOWN)
        self.collective: Integers = kinds.to_numpy().astype(np.int64)
        self.rank, self.stream, self.size = column("rank"), column("stream"), column("size_bytes")
        self.group, self.group_size, self.number = column("group_key"), column("group_size"), column("sequence_number")
        self.start, self.duration = column("start_ns"), column("duration_ns")
        self.end = self.start + self.duration
        self.compute_before, self.overlap, self.stall = map(column, ("compute_before_ns", "overlap_ns", "stall_ns"))
        # Only a kernel's name speaks for these, and it could be a pipeline's send or a collective.
        self.is_vague = (self.group < 0) & np.isin(self.collective, (SEND_RECV, UNKNOWN))
        self.by_rank = self._by_rank(np.arange(len(rows)))

    def __len__(self) -> int:
        return len(self.rank)

    def series(self, rows: Integers) -> Series:
        size = np.where(np.isin(self.collective[rows[0]], (ALL_TO_ALL, SEND_RECV)), -1, self.size[rows])
        return Series(self.start[rows], self.end[rows], size, self.compute_before[rows])

    def by_group(self, rows: Integers) -> Iterator[RankRows]:
        """One sequence for each recorded group and kind of collective."""
        for part in split(rows, self.group[rows], self.collective[rows]):
            yield self._by_rank(part)

    def by_stream(self, rows: Integers) -> Iterator[RankRows]:
        """Peers run the same collectives in the same order on each stream, so that order stands in for the groups."""
        for part in split(rows, self.collective[rows]):
            rank_rows = self._by_rank(part)
            streams = {rank: list(split(calls, self.stream[calls])) for rank, calls in rank_rows.items()}
            yield from _pair_streams(streams) or [rank_rows]

    def _by_rank(self, rows: Integers) -> RankRows:
        return {int(self.rank[part[0]]): part for part in split(rows, self.rank[rows])}


def split(rows: Integers, *keys: Integers) -> list[Integers]:
    """`rows` in groups of equal keys, each in its original order."""
    if not len(rows):
        return []
    order = np.lexsort(keys[::-1])
    changes = np.any([key[order][1:] != key[order][:-1] for key in keys], axis=0)
    return np.split(rows[order], np.flatnonzero(changes) + 1)


def longest(rank_rows: RankRows) -> int:
    """The rank that the others are aligned with."""
    return max(rank_rows, key=lambda rank: len(rank_rows[rank]))


def _pair_streams(streams: dict[int, list[Integers]]) -> list[RankRows]:
    """Streams are numbered apart on each rank, but created in the same order."""
    (count, ranks), *_ = Counter(map(len, streams.values())).most_common()
    if not 1 < count <= _MOST_STREAMS or 2 * ranks <= len(streams):
        return []
    sequences: dict[int, RankRows] = defaultdict(dict)
    for rank, by_stream in streams.items():
        # A rank cut short can lack a stream. Its busiest is then the only one that can be told.
        for index, rows in enumerate(by_stream if len(by_stream) == count else ()):
            sequences[index][rank] = rows
    busiest = max(sequences.values(), key=lambda rank_rows: sum(map(len, rank_rows.values())))
    busiest |= {rank: max(each, key=len) for rank, each in streams.items() if len(each) != count}
    return [dict(sorted(rank_rows.items())) for rank_rows in sequences.values()]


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
            [np.full(len(rows), starts_ns[rank]) for rank, rows in calls.by_rank.items()]
        )
        self._recorded_longer = (
            calls.duration.copy()
        )  # how much earlier than the call's last rank this one began to record
        self._is_first = np.zeros(len(calls), bool)

        everything = np.arange(len(calls))
        is_stated = calls.group >= 0
        for rank_rows in calls.by_group(everything[is_stated & (calls.collective != SEND_RECV)]):
            self._record(rank_rows, self._stated_slots(rank_rows))
        for rank_rows in calls.by_group(everything[is_stated]):
            self._is_first[[rows[0] for rows in rank_rows.values()]] = True
        may_exchange = not is_pipeline and not (is_stated & (calls.collective == SEND_RECV)).any()
        for rows in split(everything[~is_stated], peer_group[~is_stated]):
            for rank_rows in calls.by_stream(rows):
                self._is_first[[each[0] for each in rank_rows.values()]] = True
                self._match_peers(rank_rows, is_pipeline, may_exchange)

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
        head_start: Integers = np.minimum(excess, np.minimum(excess, self._recorded_longer).max())
        return head_start

    def _stated_slots(self, rank_rows: RankRows) -> list[Integers]:
        calls = self._calls
        numbers = [calls.number[rows] for rows in rank_rows.values()]
        if all(each[0] >= 0 and (np.diff(each) > 0).all() for each in numbers):
            return numbers
        first = longest(rank_rows)
        reference = calls.series(rank_rows[first])
        return [
            np.arange(len(rows)) if rank == first else slots_in_group(reference, calls.series(rows))
            for rank, rows in rank_rows.items()
        ]

    def _match_peers(self, rank_rows: RankRows, is_pipeline: bool, may_exchange: bool) -> None:
        calls, rows = self._calls, np.concatenate(list(rank_rows.values()))
        collective = calls.collective[rows[0]]
        if collective == SEND_RECV and (len(rank_rows) < 2 or not may_exchange):
            return
        pairings = _pairings(calls, rank_rows)
        if collective == SEND_RECV:
            if len(rank_rows) < len(calls.by_rank) or not all(pairing.runs_together() for pairing in pairings):
                return
            self.collective[rows] = ALL_TO_ALL
        elif (
            collective == UNKNOWN
            and is_pipeline
            and (len(rank_rows) < 2 or not all(each.runs_together() for each in pairings))
        ):
            self.collective[rows] = SEND_RECV  # or a stream that mixes sends with collectives
            return
        self._record(rank_rows, [np.arange(len(pairing.series)) + pairing.offset for pairing in pairings])

    def _record(self, rank_rows: RankRows, slots_by_rank: list[Integers]) -> None:
        rows, slots = np.concatenate(list(rank_rows.values())), np.concatenate(slots_by_rank)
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
        self._recorded_longer[rows] = self._since_start[rows] - latest[slots]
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
        len(rank_rows) == len(calls.by_rank)
        and all(each.runs_together() and each.works_alike() for each in _pairings(calls, rank_rows))
        for rank_rows in calls.by_stream(np.flatnonzero(calls.is_vague))
    )


def _pairings(calls: Calls, rank_rows: RankRows) -> list[Pairing]:
    reference = calls.series(rank_rows[longest(rank_rows)])
    return [best_pairing(reference, calls.series(rows)) for rows in rank_rows.values()]


def _overlap_until(elapsed: Integers, calls: Calls) -> Integers:
    """The compute in the first `elapsed` of each call, taken as evenly spread over the time before its stall."""
    share = np.minimum(elapsed / np.maximum(calls.duration - calls.stall, 1), 1)
    overlap: Integers = np.minimum(np.rint(calls.overlap * share).astype(np.int64), elapsed)
    return overlap


def cycle_length(transfer_ns: Integers) -> int | None:
    """After how many calls the transfer times repeat: 1 if they show no pattern, None if they are too few to tell.

    A call's place in the cycle tells message sizes apart where none is recorded.
    """
    count = len(transfer_ns)
    values = np.log(np.maximum(transfer_ns, 1))
    if count < 2:
        return None
    # The Bayesian information criterion: a longer cycle must explain more than its free means would by chance.
    scores = {
        length: count * np.log(_residual(values, length) + 1e-6) + length * np.log(count)
        for length in (1, *_likely_lengths(values))
    }
    length = min(scores, key=lambda length: (scores[length], length))
    if length > 1 or values.std() <= _UNIFORM_SPREAD:
        return length
    return None


def _likely_lengths(values: np.ndarray) -> list[int]:
    count, centred = len(values), values - values.mean()
    lengths = np.arange(2, count // _LEAST_REPEATS + 1)
    correlation = np.fft.irfft(abs(np.fft.rfft(centred, 2 * count)) ** 2)[lengths]
    # As it stands this favours short cycles; per pair of calls it favours the exact ones, however long.
    best = [
        np.argsort(-each, kind="stable")[:_TRIED_LENGTHS] for each in (correlation, correlation / (count - lengths))
    ]
    return [int(length) for length in np.unique(lengths[np.concatenate(best)])]


def _residual(values: np.ndarray, length: int) -> float:
    positions = np.arange(len(values)) % length
    means = np.bincount(positions, values) / np.bincount(positions)
    return float(np.mean((values - means[positions]) ** 2))
