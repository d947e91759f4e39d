"""One run's communication launches as NumPy columns, and the lanes in which they are matched."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...intervals import Integers
from ..classify import COLLECTIVES
from .align import Series

ALL_REDUCE, ALL_TO_ALL, SEND_RECV, UNKNOWN = map(
    COLLECTIVES.index, ("all_reduce", "all_to_all", "send_recv", "unknown")
)
ROOTED = [COLLECTIVES.index("broadcast"), COLLECTIVES.index("reduce")]
_MOST_STREAMS = 8

Lane = dict[int, Integers]  # each rank's rows


class Calls:
    """From `timeline_calls` rows in order of rank and start. Unknown is -1 here."""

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
        self.by_rank: Lane = {int(self.rank[rows[0]]): rows for rows in split(np.arange(len(rows)), self.rank)}

    def __len__(self) -> int:
        return len(self.rank)

    def series(self, rows: Integers) -> Series:
        size = np.where(np.isin(self.collective[rows[0]], (ALL_TO_ALL, SEND_RECV)), -1, self.size[rows])
        return Series(self.start[rows], self.end[rows], size, self.compute_before[rows])

    def group_lanes(self, rows: Integers) -> Iterator[Lane]:
        """One for each recorded group and kind of collective."""
        for own in split(rows, self.group[rows], self.collective[rows]):
            yield self._lane(own)

    def peer_lanes(self, rows: Integers) -> Iterator[Lane]:
        """Peers run the same collectives in the same order on each stream, so that order stands in for the groups."""
        for own in split(rows, self.collective[rows]):
            lane = self._lane(own)
            streams = {rank: list(split(calls, self.stream[calls])) for rank, calls in lane.items()}
            yield from _by_stream(streams) or [lane]

    def _lane(self, rows: Integers) -> Lane:
        return {int(self.rank[own[0]]): own for own in split(rows, self.rank[rows])}


def split(rows: Integers, *keys: Integers) -> list[Integers]:
    """`rows` in groups of equal keys, each in its original order."""
    if not len(rows):
        return []
    order = np.lexsort(keys[::-1])
    changes = np.any([key[order][1:] != key[order][:-1] for key in keys], axis=0)
    return np.split(rows[order], np.flatnonzero(changes) + 1)


def longest(lane: Lane) -> int:
    """The rank that the others are aligned with."""
    return max(lane, key=lambda rank: len(lane[rank]))


def _by_stream(streams: dict[int, list[Integers]]) -> list[Lane]:
    """Streams are numbered apart on each rank, but created in the same order. Graph replay scatters calls over many."""
    (count, ranks), *_ = Counter(map(len, streams.values())).most_common()
    if not 1 < count <= _MOST_STREAMS or 2 * ranks <= len(streams):
        return []
    lanes: dict[int, Lane] = defaultdict(dict)
    for rank, own in streams.items():
        # A rank cut short can lack a stream. Its busiest is then the only one that can be told.
        for index, rows in enumerate(own if len(own) == count else ()):
            lanes[index][rank] = rows
    busiest = max(lanes.values(), key=lambda lane: sum(map(len, lane.values())))
    busiest |= {rank: max(own, key=len) for rank, own in streams.items() if len(own) != count}
    return [dict(sorted(lane.items())) for lane in lanes.values()]
