"""A dataset's folder or prefix. Every write is atomic: a reader sees the old file or the new one."""

import os
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from ..errors import NotFound, StorageError, UsageError
from .backend import Access, Backend, Listed, Result
from .local import LocalBackend, naming
from .location import Location

Item = TypeVar("Item")
STAGING = "_meta/staging"
_PARALLEL_REQUESTS = 32


def staging_name() -> str:
    return f"{STAGING}/{uuid.uuid4().hex}"


class Store(ABC):
    """Names are relative to the dataset."""

    backend: Backend

    def __init__(self, location: Location, access: Access) -> None:
        self.location = location
        self.access = access

    def __reduce__(self) -> tuple[object, ...]:
        return open_store, (self.location, self.access)

    def path(self, name: str) -> str:
        return f"{self.location.path}/{name}"

    def read(self, name: str, start: int = 0, length: int | None = None) -> bytes:
        return self.backend.read(self.path(name), start, length)

    def files(self, folder: str = "") -> dict[str, Listed]:
        found: dict[str, Listed] = {}
        with suppress(NotFound):
            for item in self.backend.walk(self.path(folder).rstrip("/")):
                if isinstance(item, StorageError):
                    raise item
                found[item.path.removeprefix(self.path(""))] = item
        return found

    def has_files(self, folders: Collection[str]) -> bool:
        """Whether any of these top-level folders holds a file."""
        return any(self.each(self.files, folders))

    def each(self, request: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Make many requests, side by side."""
        with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
            return list(pool.map(request, items))

    def stage(self, data: bytes) -> str:
        """Returns the new file's name, which nothing refers to yet."""
        self.write(name := staging_name(), data)
        return name

    @abstractmethod
    def write(self, name: str, data: bytes) -> None: ...

    @abstractmethod
    def move(self, staged: str, name: str) -> None: ...

    @abstractmethod
    def delete(self, name: str) -> None:
        """A missing file is no error."""

    @abstractmethod
    def read_tagged(self, name: str) -> tuple[bytes, str]:
        """The content, and the tag that `swap` expects."""

    @abstractmethod
    def swap(self, name: str, data: bytes, expected: str | None) -> str:
        """Write unless another writer has, and return the new tag."""


class LocalStore(Store):
    def __init__(self, location: Location, access: Access) -> None:
        super().__init__(location, access)
        self.backend = self._disk = LocalBackend(access)

    def has_files(self, folders: Collection[str]) -> bool:
        try:
            present = self._disk.names_in(self.path(""))
        except NotFound:
            return False
        return super().has_files([name for name in present if name in folders])

    def each(self, request: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        return [request(item) for item in items]

    def stage(self, data: bytes) -> str:
        staged = Path(self.path(name := staging_name()))
        with naming(staged), _in_folder(staged, lambda: staged.open("wb")) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        return name

    def write(self, name: str, data: bytes) -> None:
        self.move(self.stage(data), name)

    def move(self, staged: str, name: str) -> None:
        source, target = self.path(staged), self.path(name)
        with naming(target):
            _in_folder(target, lambda: os.replace(source, target), source)  # noqa: PTH105 - pathlib doubles its time

    def delete(self, name: str) -> None:
        target = Path(self.path(name))
        with naming(target):
            target.unlink(missing_ok=True)
        if "=" in target.parent.name:
            with suppress(OSError):
                target.parent.rmdir()

    def read_tagged(self, name: str) -> tuple[bytes, str]:
        return self.read(name), ""

    def swap(self, name: str, data: bytes, expected: str | None) -> str:
        self.write(name, data)  # The kernel's lock cannot be lost, so there is no other writer.
        return ""


def _in_folder(file: str | Path, make: Callable[[], Result], needed: str = "/") -> Result:
    """Makes the file's folder where `make` misses it. `delete` may remove an emptied one at any moment."""
    while True:
        try:
            return make()
        except FileNotFoundError:
            if not Path(needed).exists():
                raise
            Path(file).parent.mkdir(parents=True, exist_ok=True)


class S3Store(Store):
    def __init__(self, location: Location, access: Access) -> None:
        from .s3 import S3Backend

        super().__init__(location, access)
        self.backend = self._s3 = S3Backend(location.server.host, access)

    def write(self, name: str, data: bytes) -> None:
        self._s3.write(self.path(name), data)

    def move(self, staged: str, name: str) -> None:
        self._s3.copy(self.path(staged), self.path(name))
        self._s3.delete(self.path(staged))

    def delete(self, name: str) -> None:
        self._s3.delete(self.path(name))

    def read_tagged(self, name: str) -> tuple[bytes, str]:
        return self._s3.read_tagged(self.path(name))

    def swap(self, name: str, data: bytes, expected: str | None) -> str:
        return self._s3.swap(self.path(name), data, expected)


def open_store(location: Location, access: Access) -> Store:
    if location.is_local:
        return LocalStore(location, access)
    if location.server.scheme == "s3":
        return S3Store(location, access)
    raise UsageError(f"{location}: a dataset is a folder or an s3:// prefix")
