"""Looks for many markers in one text, as the readers do in every file."""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

_CHUNK = 1 << 15
_SHORTEST_INDEXED = 4
_SHORT_TEXT = 1500  # scanned sooner than indexed
# The multiplier ends in a zero byte, which shifts a word's fourth character out.
_MULTIPLIER = np.uint32(0x9E377900)


class Searchable:
    """A text with an index of its trigrams, which rules out most absent markers without a scan. Markers are ASCII.

    The readers look for dozens of markers in every file. With a scan for each, ingesting ordinary logs takes up to
    twice the CPU time.
    """

    def __init__(self, text: str) -> None:
        self.text = text

    def holds(self, *markers: str) -> bool:
        """Whether it holds any of them, as spelled."""
        text = self.text
        if len(text) < _SHORT_TEXT:
            return any(map(text.__contains__, markers))
        possible = [marker for marker in markers if marker[0] in text]  # One character is found or missed at once.
        return bool(possible) and any(map(text.__contains__, self.may_hold(possible)))

    def lines_holding(self, markers: Sequence[str]) -> dict[int, str]:
        """The lines that hold any of `markers`, in any letter case, by where they start."""
        lines: dict[int, str] = {}
        for marker in self.may_hold(markers):
            lines |= self._lines_with(marker)
        return lines

    def may_hold(self, markers: Sequence[str]) -> list[str]:
        """Those of them that the index does not rule out, in any letter case."""
        if len(markers) == 1 and "_index" not in self.__dict__:  # One scan costs less than indexing.
            return list(markers)
        if len(self.text) < _SHORT_TEXT:
            folded = self._folded
            return [marker for marker, lowered, _, _ in _probes(tuple(markers)) if lowered in folded]
        index = self._index
        return [marker for marker, _, even, odd in _probes(tuple(markers)) if all(even(index)) or all(odd(index))]

    def _lines_with(self, marker: str) -> dict[int, str]:
        if marker not in self._found:
            lines, folded, end, wanted = {}, self._folded, 0, marker.lower().encode()
            while (found := folded.find(wanted, end)) >= 0:
                start, end = folded.rfind(b"\n", 0, found) + 1, folded.find(b"\n", found)
                end = len(folded) if end < 0 else end
                lines[start] = self.text[start:end]
            self._found[marker] = lines
        return self._found[marker]

    @cached_property
    def _found(self) -> dict[str, dict[int, str]]:
        return {}

    @cached_property
    def _folded(self) -> bytes:
        """One byte a character, so positions agree. A file's head still has its own line ends."""
        return self.text.encode("ascii", "replace").lower().replace(b"\r", b"\n")

    @cached_property
    def _index(self) -> bytearray:
        """Which hashes occur, among the trigrams at even positions."""
        index, data = bytearray(1 << 16), self._folded
        seen = np.frombuffer(index, np.uint8)
        for start in range(0, len(data), 2 * _CHUNK):
            seen[_hashes(data[start : start + 2 * _CHUNK + 1])] = 1
        return index


def _hashes(data: bytes) -> NDArray[np.intp]:
    words = np.ndarray(max(len(data) - 1, 0) // 2, "<u4", data + b"\0", strides=2)
    hashes: NDArray[np.intp] = (words * _MULTIPLIER >> 16).astype(np.intp)
    return hashes


_Probe = Callable[[bytearray], Sequence[int]]


@lru_cache(maxsize=256)
def _probes(markers: tuple[str, ...]) -> list[tuple[str, bytes, _Probe, _Probe]]:
    """What to look up for each marker, if it starts at an even position and if at an odd one."""
    return [(marker, marker.lower().encode(), _probe(marker, 0), _probe(marker, 1)) for marker in markers]


def _probe(marker: str, offset: int) -> _Probe:
    if len(marker) < _SHORTEST_INDEXED:
        return lambda _: ()
    hashes = _hashes(marker.lower().encode("ascii")[offset:]).tolist()
    return itemgetter(hashes[0], *hashes)  # with one index it would give no tuple
