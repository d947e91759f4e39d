"""A run's collectives as a drawing: one lane a rank, with its waits and its transfers as SVG paths."""

from collections.abc import Iterable
from dataclasses import dataclass

from ..timeline import RankTrack, Timeline
from .rows import fit_to_show

_WIDTH = 1000  # of the template's viewBox
_THINNEST = 1.5  # so that the shortest transfer still shows


@dataclass(frozen=True)
class Lane:
    rank: int
    node: str | None
    is_late: bool
    waits: str
    transfers: str
    wait_ns: int


def lanes_of(timeline: Timeline) -> list[Lane]:
    scale = _WIDTH / max(timeline.span_ns, 1)
    return [_lane(track, scale) for track in timeline.tracks]


def _lane(track: RankTrack, scale: float) -> Lane:
    """A rank waits for the last one first, and then transfers."""
    waits = [(call.start_ns, call.wait_ns) for call in track.calls if call.wait_ns]
    transfers = [(call.start_ns + (call.wait_ns or 0), call.duration_ns - (call.wait_ns or 0)) for call in track.calls]
    paths = _path(waits, scale, 0), _path(transfers, scale, _THINNEST)
    return Lane(track.rank, fit_to_show(track.node), track.is_straggler, *paths, sum(wait for _, wait in waits))


def _path(spans: Iterable[tuple[int, int]], scale: float, least: float) -> str:
    return "".join(f"M{start * scale:.1f} 0h{max(length * scale, least):.1f}" for start, length in spans)
