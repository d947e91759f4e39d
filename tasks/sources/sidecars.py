"""`fleetprof.json` files, which label every report below their folder."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import PurePosixPath
from typing import NamedTuple

from ..display import printable
from ..errors import Forbidden, NotFound, StorageError
from ..identity.labels import checked
from ..options import MIB
from ..readers.content import BadReport, Content
from ..storage.backend import Backend, Listed

SIDECAR = "fleetprof.json"
_MAX_BYTES = MIB
_Pairs = dict[str, str | int | float | None]


class Sidecar(NamedTuple):
    """What the sidecars above a folder say, together."""

    labels: dict[str, str]
    problem: str | None = None


class Sidecars:
    def __init__(self, backend: Backend, root: str, listed: Iterable[Listed]) -> None:
        self._backend = backend
        # Those above the source count too, so that a report's labels do not depend on the prefix that found it.
        paths = [f"{str(folder).rstrip('/')}/{SIDECAR}" for folder in PurePosixPath(root or "/").parents]
        with ThreadPoolExecutor(8) as pool:
            found = {*(file for file in pool.map(self._above, paths) if file), *listed}
            self._own = dict(zip((_folder(file.path) for file in found), pool.map(self._read, found), strict=True))
        self._merged: dict[str, Sidecar] = {}

    def over(self, path: str) -> Sidecar:
        folder = _folder(path)
        if folder not in self._merged:
            outer, own = self.over(folder) if folder else Sidecar({}), self._own.get(folder)
            self._merged[folder] = Sidecar(outer.labels | own.labels, outer.problem or own.problem) if own else outer
        return self._merged[folder]

    def _above(self, path: str) -> Listed | None:
        try:
            return self._backend.stat(path)
        except (NotFound, Forbidden):  # Access is often granted to one prefix only.
            return None

    def _read(self, file: Listed) -> Sidecar:
        try:
            if file.size > _MAX_BYTES:
                raise BadReport(f"it is over the limit of {_MAX_BYTES:,} bytes")
            content = Content.of(self._backend.read(file.path))
            whole = content.json(dict[str, object])
            pairs = content.json(dict[str, _Pairs])["labels"] if [*whole] == ["labels"] else content.json(_Pairs)
            return Sidecar(dict(checked(key, str(value)) for key, value in pairs.items() if value is not None))
        except (BadReport, ValueError, StorageError) as error:
            return Sidecar({}, printable(f"the sidecar {file.path} cannot be used: {error}"))


def _folder(path: str) -> str:
    return path.rpartition("/")[0]
