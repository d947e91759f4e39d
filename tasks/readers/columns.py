"""Columns of numbers that grow while a large file streams by."""

from collections.abc import Mapping
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]


class Columns:
    """Grows in few, large steps: room that is never written takes no memory, while outgrown blocks do."""

    def __init__(self, **kinds: str) -> None:
        self._rooms = {name: np.empty(0, kind) for name, kind in kinds.items()}
        self.length = 0

    def extend(self, **more: Any) -> None:
        start, end = self.length, self.length + len(next(iter(more.values())))
        for name, room in self._rooms.items():
            if end > len(room):
                self._rooms[name] = np.empty(8 * end, room.dtype)
                self._rooms[name][:start] = room[:start]
            self._rooms[name][start:end] = more[name]
        self.length = end

    def taken(self) -> Arrays:
        """The values, which this then lets go of."""
        return {name: self._rooms.pop(name)[: self.length] for name in list(self._rooms)}


class Numbering(dict[Any, int]):
    """Numbers its keys from 0, in the order in which they are first looked up."""

    def __missing__(self, key: Any) -> int:
        return self.setdefault(key, len(self))


def rows_where(columns: Mapping[str, np.ndarray], rows: np.ndarray) -> Arrays:
    return {name: values[rows] for name, values in columns.items()}
