"""Shows DuckDB a dataset's files, read-only and under plain names.

Given real paths, DuckDB would expand a `[` or `*` in them, and take a `model=x` folder above the dataset for a column.
"""

import io
import threading
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any

from fsspec import AbstractFileSystem

from ...errors import StorageError
from ...options import MIB
from ...storage.backend import Listed
from ...storage.local import naming
from ...storage.store import Store

PROTOCOL = "dataset"
_ONE_REQUEST_BYTES = 2 * MIB


class DatasetFiles(AbstractFileSystem):  # type: ignore[misc]
    protocol = PROTOCOL
    cachable = False

    def __init__(self, store: Store, listed: dict[str, Listed]) -> None:
        super().__init__()
        self._store = store
        self._listed = listed

    def glob(self, path: str, **_: Any) -> list[str]:
        return [path] if self._strip_protocol(path) in self._listed else []

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        if (file := self._listed.get(self._strip_protocol(path))) is None:
            raise FileNotFoundError(path)
        return {"name": path, "size": file.size, "type": "file"}

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(self._listed[self._strip_protocol(path)].modified, UTC)

    def _open(self, path: str, mode: str = "rb", **_: Any) -> "_SharedFile":
        if mode != "rb" or path not in self._listed:
            raise PermissionError("a query can only read the dataset's tables")
        opened = self._opened(path)
        if opened.seek(0, io.SEEK_END) != self._listed[path].size:
            opened.close()
            raise StorageError(f"{PROTOCOL}://{path} was replaced during the query")
        return _SharedFile(opened)

    def _opened(self, name: str) -> IO[bytes]:
        file, location = self._listed[name], self._store.location
        if location.is_local:
            with naming(file.path):
                return Path(file.path).open("rb")
        if file.size <= _ONE_REQUEST_BYTES:
            return io.BytesIO(self._store.read(name))
        from ...storage.s3 import filesystem_for

        opened: IO[bytes] = filesystem_for(self._store.access).open(location.server.host + file.path, cache_type="none")
        return opened


class _SharedFile:
    """DuckDB's threads each seek and then read one handle, with no lock. So each gets a position of its own."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._lock = threading.Lock()
        self._positions: dict[int, int] = {}

    def seek(self, position: int) -> None:
        self._positions[threading.get_ident()] = position

    def tell(self) -> int:
        return self._positions.get(threading.get_ident(), 0)

    def read(self, length: int) -> bytes:
        with self._lock:
            self._file.seek(self.tell())
            data = self._file.read(length)
        self.seek(self.tell() + len(data))
        return data

    def close(self) -> None:
        self._file.close()
