"""Shows tar and zip files as folders. A member's name is only ever a label, never a path on a disk."""

import calendar
import posixpath
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from lzma import LZMAError
from typing import IO, NamedTuple, cast

from ..options import MIB, Limits
from ..storage.backend import Listed

# zipfile raises the last two for a password, and for a compression that it does not know.
DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, LZMAError, EOFError, RuntimeError, NotImplementedError)
_LONGEST_NAME = 1024  # as for an S3 key; a name is stored, and searched for labels
_MOST_HOLE_BYTES = 16 * MIB  # Unpacking a sparse file writes out its holes, which cost the archive nothing.


class TooLarge(Exception):
    """The archive is past a limit. The message names it."""


class Member(NamedTuple):
    listed: Listed
    open: Callable[[], IO[bytes]]  # once, and before the next member is asked for


def is_tar(head: bytes) -> bool:
    return head[257:262] == b"ustar"


def is_zip(head: bytes, name: str) -> bool:
    """Checkpoints and workbooks are zip files too, so the name must say so."""
    return head.startswith(b"PK") and name.lower().endswith(".zip")


def tar_members(stream: IO[bytes], limits: Limits) -> Iterator[Member]:
    """In one pass over the inflated stream."""
    size = 0
    with tarfile.open(fileobj=stream, mode="r|", errors="backslashreplace") as archive:
        for count, info in enumerate(archive, 1):
            _check(count, size := size + _stored_size(info), limits)
            if info.isfile():
                opener = cast(Callable[[], IO[bytes]], partial(archive.extractfile, info))
                if info.size - _stored_size(info) > _MOST_HOLE_BYTES:
                    opener = partial(_refuse, f"it is a sparse file with over {_MOST_HOLE_BYTES:,} bytes of holes")
                yield _member(info.name, info.size, info.mtime, info.chksum, opener)


def zip_members(file: IO[bytes], limits: Limits) -> Iterator[Member]:
    with zipfile.ZipFile(file) as archive:
        infos = [info for info in archive.infolist() if not info.is_dir()]
        _check(len(infos), sum(info.file_size for info in infos), limits)
        for info in infos:
            year, month, *rest = info.date_time
            modified = calendar.timegm((year, min(max(month, 1), 12), *rest))
            name = info.filename.replace("\\", "/")
            yield _member(name, info.file_size, modified, info.CRC, partial(archive.open, info))


def _member(name: str, size: int, modified: float, checksum: int, opener: Callable[[], IO[bytes]]) -> Member:
    path = posixpath.normpath(f"/{name.lstrip('/')}")
    if len(path) > _LONGEST_NAME:
        path = f"/…{path.rpartition('/')[2][-100:]}"
        opener = partial(_refuse, f"its name is longer than {_LONGEST_NAME:,} characters")
    plausible = min(max(modified, 0), 1 << 33)
    return Member(Listed(path, size, plausible, f"{size}:{modified}:{checksum}"), opener)


def _stored_size(info: tarfile.TarInfo) -> int:
    blocks = cast(list[tuple[int, int]] | None, info.sparse)
    return info.size if blocks is None else sum(length for _, length in blocks)


def _refuse(cause: str) -> IO[bytes]:
    """Fails one member, and leaves the others to be read."""
    raise tarfile.ExtractError(cause)


def _check(count: int, size: int, limits: Limits) -> None:
    if count > limits.archive_members:
        raise TooLarge(f"it has more than the limit of {limits.archive_members:,} members (limits.archive_members)")
    if size > limits.inflated_bytes:
        raise TooLarge(f"its members are over the limit of {limits.inflated_bytes:,} bytes (limits.inflated_bytes)")
