"""Local disks and shared mounts."""

import errno
import os
import stat
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from ..errors import Forbidden, NotFound, StorageError, Unanswered
from .backend import Access, Listed, Result, leads_back, with_retries
from .location import without_links
from .timeouts import in_time, transfer_seconds

_READING_THREADS = 8  # A shared mount answers each read after a round trip.
_STALL_SECONDS = 2
_TRANSIENT = {errno.EIO, errno.ESTALE, errno.EAGAIN, errno.ETIMEDOUT}
_DEAD_MOUNT = {errno.ETIMEDOUT, errno.EHOSTDOWN, errno.EHOSTUNREACH, errno.ENOTCONN}


@contextmanager
def naming(path: object) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, NotADirectoryError) as error:
        raise NotFound(f"{path}: no such file or folder") from error
    except PermissionError as error:
        raise Forbidden(f"{path}: permission denied") from error
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise NotFound(f"{path}: its symbolic links go round in a loop") from error
        kind = Unanswered if error.errno in _DEAD_MOUNT else StorageError
        raise kind(f"{path}: {error.strerror or error}") from error


class LocalBackend:
    def __init__(self, access: Access) -> None:
        self._access = access

    def resolve(self, path: str) -> str:
        return self._answered(path, lambda: without_links(path))

    def walk(self, path: str) -> Iterator[Listed | StorageError]:
        found: list[Listed | StorageError] = []
        visited: set[str] = set()
        self._answered(path, lambda: self._walk(path or "/", found, visited), lambda: len(found) + len(visited))
        return iter(found)

    def names_in(self, folder: str) -> list[str]:
        with naming(folder):
            return self._answered(folder, lambda: [entry.name for entry in Path(folder).iterdir()])

    def _answered(
        self, path: str, work: Callable[[], Result], progress: Callable[[], int] = lambda: 0, extra: float = 0
    ) -> Result:
        try:
            return in_time(work, self._access.timeout_seconds + extra, progress)
        except TimeoutError:
            raise Unanswered(f"{path}: the mount did not answer for {self._access.timeout_seconds:g} s") from None

    def _walk(self, root: str, found: list[Listed | StorageError], visited: set[str]) -> None:
        pending = [(root, True)]  # with whether it may be a link: a folder's entries have its real path
        while pending:
            path, may_be_link = pending.pop()
            try:
                with naming(path):
                    status = os.stat(path)  # noqa: PTH116 - pathlib would double the time of a large listing
                    if stat.S_ISREG(status.st_mode):
                        found.append(_listed(path, status))
                    elif stat.S_ISDIR(status.st_mode):
                        folder = os.path.realpath(path) if may_be_link else path
                        if folder not in visited and not leads_back(folder, path, root):
                            visited.add(folder)
                            pending.extend((entry.path, entry.is_symlink()) for entry in os.scandir(folder))
            except StorageError as error:
                if path == root or not isinstance(error, NotFound):  # A link to nowhere is no fault of the source.
                    found.append(error)

    def stat(self, path: str) -> Listed:
        def look() -> Listed:
            with naming(path):
                return _listed(path, Path(path).stat())

        return self._answered(path, look)

    def read(self, path: str, start: int = 0, length: int | None = None) -> bytes:
        def once() -> bytes:
            with open(path, "rb") as file:  # noqa: PTH123
                file.seek(start)
                return file.read(length)

        def get() -> bytes:
            with naming(path):
                return with_retries(once, self._access.attempts, lambda error: getattr(error, "errno", 0) in _TRANSIENT)

        # Without a length, nothing tells how long the read may take.
        return get() if length is None else self._answered(path, get, extra=transfer_seconds(length))

    def read_at_once(self, files: Sequence[Listed]) -> dict[str, bytes]:
        """By path, those that are as listed. Guarding each read would cost more than it, so they share one guard.

        It gives up once no file has come for a while. The rest are left to `read`, which says what is wrong.
        """
        found: dict[str, bytes] = {}
        waiting = deque(files)

        def read_waiting() -> None:
            with suppress(IndexError):
                while file := waiting.popleft():
                    with suppress(OSError), open(file.path, "rb", buffering=0) as opened:  # noqa: PTH123
                        data = opened.read(file.size)
                        if len(data) == file.size and _listed(file.path, os.fstat(opened.fileno())) == file:
                            found[file.path] = data

        def read_all() -> None:
            threads = [threading.Thread(target=read_waiting, daemon=True) for _ in files[:_READING_THREADS]]
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()

        with suppress(TimeoutError):
            in_time(read_all, min(_STALL_SECONDS, self._access.timeout_seconds), lambda: len(found))
        waiting.clear()
        return dict(found)

    def close(self) -> None:
        """Nothing is held open."""


def _listed(path: str, status: os.stat_result) -> Listed:
    return Listed(path, status.st_size, status.st_mtime, f"{status.st_size}:{status.st_mtime_ns}")
