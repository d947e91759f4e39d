"""A file's inflated content, as readers see it."""

import bz2
import io
import lzma
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property, partial
from typing import IO, Any, cast
from zoneinfo import ZoneInfo

import msgspec
import numpy as np
import webencodings
import xxhash
from isal import igzip, isal_zlib

from ..options import MIB, Limits
from .search import Searchable

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

HEAD_BYTES = 4 * MIB
_OPENING_LENGTH = 4096
_SIGNATURE_BYTES = 32  # A binary format shows a zero within so many.
_INFLATE_STEP = 64 * 1024
_BLOCK_BYTES = MIB
_MOST_INFLATION = 200  # real reports reach about 40
# Each line costs time, however short. A spreadsheet may pad a sheet to a million rows, but no further.
_MANY_LINES, _LEAST_LINE_BYTES = 1_500_000, 16
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))

Opener = Callable[[], AbstractContextManager[IO[bytes]]]

# By the bytes with which a compressed file begins: what opens it, and the most that one call may inflate.
_CODECS: dict[bytes, tuple[Callable[[IO[bytes]], Any], int]] = {
    b"\x1f\x8b": (igzip.open, _INFLATE_STEP),
    b"\x28\xb5\x2f\xfd": (zstd.open, MIB),
    b"\xfd7zXZ\0": (lzma.open, _INFLATE_STEP),
    b"BZh": (bz2.open, _INFLATE_STEP),
}
COMPRESSED = tuple(_CODECS)
IsalError = cast(type[Exception], isal_zlib.IsalError)
_DAMAGE = (EOFError, OSError, IsalError, zstd.ZstdError, lzma.LZMAError)


class BadReport(Exception):
    """The file cannot be read, and never will be. The message names the cause and, if there is one, the cure."""


def decode(data: bytes) -> str:
    """UTF-8, or what a BOM says. Any other byte becomes U+FFFD, as cp1252's ellipsis does."""
    text: str = webencodings.decode(data, webencodings.UTF8, errors="replace")[0]
    return text


def _count_lines(text: str) -> int:
    """Several times as fast as `str.count`."""
    return int(np.count_nonzero(np.frombuffer(text.encode(), np.uint8) == ord("\n")))


def refuse_deep_json(data: bytes, limits: Limits) -> None:
    """Refuse JSON that nests past the limit, before a decoder recurses into it."""
    if b"\\" in data:
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(data.translate(None, _NOT_STRUCTURE), np.uint8)
    places = np.flatnonzero(marks != ord('"'))
    brackets = marks[places[(places - np.arange(len(places))) & 1 == 0]]  # those after an even number of quotes
    steps = np.where((brackets == ord("[")) | (brackets == ord("{")), np.int8(1), np.int8(-1))
    if np.cumsum(steps, dtype=np.int32).max(initial=0) > limits.nesting:
        raise BadReport(f"the JSON nests deeper than the limit of {limits.nesting} levels (limits.nesting)")


class Head(Searchable):
    """The first `HEAD_BYTES` of the content: all that a reader sees to recognise its format.

    `text` is `data` decoded, followed by the content's `end` if that is given. Of a binary file, it is only the first
    few characters. `opening` is the first 4,096 characters of the text, after any white space.
    """

    def __init__(self, data: bytes, end: bytes = b"") -> None:
        self.data = data
        self.is_whole = len(data) < HEAD_BYTES
        signature = decode(data[:_SIGNATURE_BYTES]) if b"\0" in data[:_SIGNATURE_BYTES] else ""
        # A crash or a writer on NFS leaves a long run of zeros in a log. A binary file has other bytes between them.
        self.is_binary = "\0" in signature.strip("\0")
        self.text = signature if self.is_binary else decode(data + end)
        self.opening = self.text.lstrip()[:_OPENING_LENGTH]


class _Counted(io.RawIOBase):
    """Not every source's stream tells its position."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self.count = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = cast(io.RawIOBase, self._stream).readinto(buffer) or 0
        self.count += size
        return size


class _Inflated(io.RawIOBase):
    """One pass over the content, which hashes what it yields. Damaged compression ends it early."""

    def __init__(self, stored: IO[bytes], content: "Content") -> None:
        self._content = content
        self._hash = xxhash.xxh3_128()
        self._position = 0
        self._stored = _Counted(stored)
        stored = io.BufferedReader(self._stored)
        magic = stored.peek(8)
        self._read: Callable[[int], bytes] = stored.read
        self._step = sys.maxsize  # the most that one call may inflate
        content.is_compressed = magic.startswith(COMPRESSED)
        for signature, (opened, step) in _CODECS.items():
            if magic.startswith(signature):
                self._read, self._step = opened(stored).read1, step

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._next(min(len(buffer), self._step))
        buffer[: len(data)] = data
        return len(data)

    def _next(self, size: int) -> bytes:
        content = self._content
        try:
            data = self._read(size)
        except _DAMAGE as error:
            if getattr(error, "errno", None):  # The disk's errors have a number, and those of gzip and bzip2 have none.
                raise
            content.damage = f"the compressed file is cut or damaged ({error})"
            self._read, data = (lambda _: b""), b""
        self._hash.update(data)
        self._position += len(data)
        if self._position > content.limits.inflated_bytes:
            limit = content.limits.inflated_bytes
            raise BadReport(f"the file inflates past the limit of {limit:,} bytes (limits.inflated_bytes)")
        if self._position > max(content.limits.in_memory_bytes, _MOST_INFLATION * self._stored.count):
            raise BadReport(
                f"the file inflates over {_MOST_INFLATION}-fold, as no report does, and past the limit of "
                f"{content.limits.in_memory_bytes:,} bytes for such a file (limits.in_memory_bytes)"
            )
        if not data:
            content.measured = (self._hash.hexdigest(), self._position)
        return data


class Content:
    """Compression is undone here. Errors of the storage pass through, so readers must not catch `OSError`."""

    def __init__(
        self,
        opener: Opener,
        size: int,
        limits: Limits | None = None,
        timezone: ZoneInfo | None = None,
    ) -> None:
        self._opener = opener
        self.size = size  # as stored
        self.limits = limits or Limits()
        self.timezone = timezone or ZoneInfo("UTC")  # of the times in it that state no zone
        self.is_compressed = False
        self.damage: str | None = None
        self.measured: tuple[str, int] | None = None  # hash and inflated size, once a pass has reached the end

    @classmethod
    def of(cls, data: bytes, limits: Limits | None = None, timezone: ZoneInfo | None = None) -> "Content":
        return cls(lambda: io.BytesIO(data), len(data), limits, timezone)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """A stream from the first byte. It cannot seek, and fetches only about as much as is read."""
        with self._opener() as stored, io.BufferedReader(_Inflated(stored, self), _INFLATE_STEP) as stream:
            yield stream

    @cached_property
    def head(self) -> Head:
        if self.size < min(HEAD_BYTES, self.limits.inflated_bytes):  # Most files are small, and need no stream.
            with self._opener() as stored:
                data = stored.read(HEAD_BYTES)
            if len(data) == self.size and not data.startswith(COMPRESSED):
                self.measured = (xxhash.xxh3_128_hexdigest(data), len(data))
                return Head(data)
        with self.open() as stream:
            return Head(stream.read(HEAD_BYTES))

    def end(self) -> bytes:
        """The last `HEAD_BYTES` after the head, where a job that prints a lot leaves its report or its error."""
        if not self.is_compressed:
            with self._opener() as stored:
                stored.seek(max(HEAD_BYTES, self.size - HEAD_BYTES))
                return stored.read(HEAD_BYTES)
        if self.size > self.limits.in_memory_bytes:  # Its end is not worth inflating so much.
            return b""
        with self.open() as stream:
            stream.read(HEAD_BYTES)
            return b"".join(deque(iter(partial(stream.read, HEAD_BYTES), b""), maxlen=2))[-HEAD_BYTES:]

    @cached_property
    def text_bytes(self) -> int:
        """The inflated size of a text report. One past the limit is refused, before anything is parsed or held."""
        limit, size = self.limits.in_memory_bytes, self.size
        if self.head.is_whole:
            size = len(self.head.data)
        elif self.is_compressed and size <= limit:
            with self.open() as stream:
                size = 0
                while size <= limit and (data := stream.read(MIB)):
                    size += len(data)
        if size > limit:
            raise BadReport(f"the report is over the limit of {limit:,} bytes for its format (limits.in_memory_bytes)")
        return size

    @cached_property
    def text(self) -> str:
        """The whole content, with CRLF and CR as LF."""
        return "".join(self.blocks())

    def blocks(self) -> Iterator[str]:
        """The same text, about a megabyte of whole lines at a time. Only the last block can lack its line end."""
        if self._is_one_block:
            yield self.head.text
            return
        ready, pending, line_count, length = "", list[str](), 0, 0
        for text in self._decoded():
            lines, line_end, rest = text.rpartition("\n")
            if line_end:
                if ready:
                    yield ready
                ready = "".join([*pending, lines, line_end])
                self._refuse_long_lines(ready, line_count)
                pending, line_count, length = [], line_count + _count_lines(ready), length + len(ready)
                if line_count > max(_MANY_LINES, length // _LEAST_LINE_BYTES):
                    raise BadReport(f"over {_MANY_LINES:,} lines, and most are blank or nearly so: remove those")
            pending.append(rest)
            if sum(map(len, pending)) > self.limits.line_bytes:
                self._refuse_long_lines("".join(pending), line_count)
        yield "".join([ready, *pending])

    def lines(self) -> Iterator[str]:
        """The same text, a line at a time. Each keeps its line end, which only the last can lack."""
        return (line for block in self.blocks() for line in io.StringIO(block))

    @property
    def _is_one_block(self) -> bool:
        """Whether the head's text is all of it, within the limits, and with no line end to change."""
        head = self.head
        is_small = head.is_whole and self.text_bytes < min(_BLOCK_BYTES, self.limits.line_bytes)
        return is_small and not head.is_binary and "\r" not in head.text

    def searchable(self, text: str) -> Searchable:
        """A small file is one block, and that is its head, which has been searched already."""
        return self.head if text == self.head.text else Searchable(text)

    def json(self, shape: Any = Any, text: str | None = None) -> Any:
        """The content (or `text`, a piece of it) decoded into `shape`, a type that msgspec knows."""
        data = (self.text if text is None else text).encode()
        refuse_deep_json(data, self.limits)
        try:
            return msgspec.json.decode(data, type=shape, strict=False)
        except msgspec.ValidationError as error:
            raise BadReport(f"the JSON does not have the expected shape: {error}") from error
        except msgspec.DecodeError as error:
            raise BadReport(f"the JSON is cut or malformed: {error}") from error

    def measure(self) -> tuple[str, int]:
        """Hash and size of the inflated content. Costs a pass only if the reader made none to the end."""
        if self.measured is None:
            with self.open() as stream:
                while stream.read(MIB):
                    pass
        assert self.measured is not None
        return self.measured

    def _decoded(self) -> Iterator[str]:
        decoder = webencodings.IncrementalDecoder(webencodings.UTF8, errors="replace")
        line_ends = io.IncrementalNewlineDecoder(None, translate=True)
        is_in_head = self.text_bytes <= len(self.head.data) < HEAD_BYTES
        with io.BytesIO(self.head.data) if is_in_head else self.open() as stream:
            while data := stream.read(_BLOCK_BYTES):
                yield line_ends.decode(decoder.decode(data))
        yield line_ends.decode(decoder.decode(b"", final=True), final=True)

    def _refuse_long_lines(self, text: str, lines_before: int) -> None:
        limit, start = self.limits.line_bytes, 0
        while len(text) - start > limit:
            end = text.rfind("\n", start, start + limit + 1)
            if end < 0:
                line = lines_before + text.count("\n", 0, start) + 1
                raise BadReport(f"line {line} is longer than the limit of {limit:,} bytes (limits.line_bytes)")
            start = end + 1
