"""`fleetprof.json` files, which label every report below their folder."""

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from pathlib import PurePosixPath
from typing import NamedTuple

import msgspec
import webencodings

from ..display import printable
from ..errors import Forbidden, NotFound, StorageError
from ..labels import checked
from ..options import MIB
from ..storage.backend import Backend, Listed

SIDECAR = "fleetprof.json"
_MAX_BYTES = MIB
_Value = str | int | float | None


class Sidecar(NamedTuple):
    """What the sidecars above a folder say, together."""

    labels: tuple[tuple[str, str], ...] = ()
    problem: str | None = None

    def under(self, outer: "Sidecar") -> "Sidecar":
        return Sidecar(tuple(sorted(dict(outer.labels + self.labels).items())), outer.problem or self.problem)


class Sidecars:
    def __init__(self, by_path: Mapping[str, Sidecar], outermost: Sidecar | None = None) -> None:
        self._by_folder = {_folder(path): sidecar for path, sidecar in by_path.items()}
        self._outermost = outermost or Sidecar()
        self._merged: dict[str, Sidecar] = {}

    @classmethod
    def of(cls, backend: Backend, root: str, listed: Iterable[Listed]) -> "Sidecars":
        """Those above the source count too, so that a report's labels do not depend on the prefix that found it."""

        def above(folder: PurePosixPath) -> Listed | None:
            try:
                return backend.stat(f"{str(folder).rstrip('/')}/{SIDECAR}")
            except (NotFound, Forbidden):  # Access is often granted to one prefix only.
                return None

        def read(file: Listed) -> tuple[str, Sidecar]:
            return file.path, read_sidecar(file, lambda: backend.read(file.path))

        with ThreadPoolExecutor(8) as pool:
            found = {*filter(None, pool.map(above, PurePosixPath(root or "/").parents)), *listed}
            return cls(dict(pool.map(read, found)))

    def over(self, path: str) -> Sidecar:
        folder = _folder(path)
        if folder not in self._merged:
            merged = self._outermost
            for above in accumulate(folder.split("/"), "{}/{}".format):
                if sidecar := self._by_folder.get(above):
                    merged = sidecar.under(merged)
            self._merged[folder] = merged
        return self._merged[folder]


def read_sidecar(file: Listed, fetch: Callable[[], bytes]) -> Sidecar:
    try:
        if file.size > _MAX_BYTES:
            raise ValueError(f"it is over the limit of {_MAX_BYTES:,} bytes")
        text = webencodings.decode(fetch(), webencodings.UTF8, errors="replace")[0]
        whole = msgspec.json.decode(text, type=dict[str, _Value | dict[str, _Value]])
        pairs = msgspec.convert(whole["labels"] if [*whole] == ["labels"] else whole, dict[str, _Value])
        return Sidecar(tuple(checked(key, str(value)) for key, value in pairs.items() if value is not None))
    except (msgspec.DecodeError, ValueError, StorageError) as error:
        return Sidecar((), printable(f"the sidecar {file.path} cannot be used: {error}"))


def _folder(path: str) -> str:
    return path.rpartition("/")[0]
