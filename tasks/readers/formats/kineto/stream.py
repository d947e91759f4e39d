"""Streams a trace's events in slices, so that memory does not grow with the file."""

import codecs
import json
import re
from collections.abc import Iterator
from typing import IO, Any

import msgspec

from ....options import MIB, Limits
from ...content import BadReport, refuse_deep_json
from .events import Event, decoder_of, envelope_of, event_of, events_of, repaired

VERSIONS = ("cuda_runtime_version", "cuda_driver_version", "hip_runtime_version", "hip_driver_version")
_SLICE_BYTES = MIB // 2
_EVENTS_OPEN = re.compile(rb'"traceEvents"\s*+:\s*+\[')
_BARE_OPEN = re.compile(rb"(?:\xef\xbb\xbf)?\s*+\[")
_BETWEEN = re.compile(rb"\}\s*+,\s*+\{")
_BETWEEN_TEXT = re.compile(_BETWEEN.pattern.decode())
_MORE_EVENTS = re.compile(r'"ph"\s*+:')
_SEPARATORS = re.compile(r"[\s,]*+")
_LENIENT = json.JSONDecoder(strict=False)
_MOST_DAMAGED_EVENTS = 10_000


class Header(msgspec.Struct, rename="camel"):
    """The keys beside `traceEvents` that we use. They may come before it or after."""

    trace_events: list[msgspec.Raw] = []
    device_properties: Any = None
    distributed_info: Any = None
    base_time_nanoseconds: Any = None
    host_name: Any = msgspec.field(default=None, name="host_name")
    cuda_runtime_version: Any = msgspec.field(default=None, name="cuda_runtime_version")
    cuda_driver_version: Any = msgspec.field(default=None, name="cuda_driver_version")
    hip_runtime_version: Any = msgspec.field(default=None, name="hip_runtime_version")
    hip_driver_version: Any = msgspec.field(default=None, name="hip_driver_version")


_header_of = decoder_of(Header)


def _utf8_blocks(stream: IO[bytes]) -> Iterator[bytes]:
    block = stream.read(_SLICE_BYTES)
    is_wide = block.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    wide = codecs.getincrementaldecoder("utf-16")("replace")
    while block:
        yield wide.decode(block).encode() if is_wide else block
        block = stream.read(_SLICE_BYTES)


def _sound_events(data: bytes) -> tuple[list[Event], int] | None:
    """The quick way: cut before the last event's `ph`. A wrong cut or any damage fails to decode."""
    last = data.rfind(b'"ph"')
    mark = _BETWEEN.match(data, max(data.rfind(b"}", 0, max(last, 0)), 0))
    events = mark and events_of(b"".join((b"[", memoryview(data)[: mark.start() + 1], b"]")))
    return (events, mark.end() - 1) if mark and events else None


def _last_cut(data: bytes) -> tuple[int, int] | None:
    """Where the last whole event ends, and where the next one starts."""
    reach = 8192
    while True:
        marks = [*_BETWEEN.finditer(data, max(len(data) - reach, 0))][-16:]
        for before, after in zip(marks[-2::-1], marks[::-1], strict=False):
            start, end = before.end() - 1, after.start() + 1
            # A mark can also lie inside a string or an event's arguments; what it bounds is then no event.
            if (event := envelope_of(repaired(data[start:end]))) and event.ph:
                return end, after.end() - 1
        if reach >= len(data) or len(marks) == 16:
            return None
        reach *= 16


class EventStream:
    """Yields lists of events. Afterwards it has the header's values and what could not be read."""

    def __init__(self, stream: IO[bytes], limits: Limits) -> None:
        self._blocks = _utf8_blocks(stream)
        self._limits = limits
        self._is_bare = False
        self._has_ended = False
        self.header = Header()
        self.damaged_events = 0
        self.is_cut = False
        self.problems: list[str] = []

    def __iter__(self) -> Iterator[list[Event]]:
        pending = self._after_header()
        while not self._has_ended:
            if sound := _sound_events(pending):
                events, following = sound
                yield events
                pending = pending[following:]
            elif cut := _last_cut(pending):
                end, following = cut
                yield self._events(pending[:end], pending[end:])
                pending = pending[following:]
            else:
                refuse_deep_json(pending[:_SLICE_BYTES], self._limits)
            if not (more := self._more(pending)):
                break
            pending += more
        if not self._has_ended:
            yield self._final_events(pending)

    def _more(self, pending: bytes) -> bytes:
        """At least as much again as is pending, so that a long event is not scanned over and over."""
        if len(pending) > self._limits.line_bytes:
            limit = self._limits.line_bytes
            raise BadReport(f"one value in the trace is longer than the limit of {limit:,} bytes (limits.line_bytes)")
        blocks = [next(self._blocks, b"")]
        while blocks[-1] and len(blocks) * _SLICE_BYTES < min(len(pending), self._limits.line_bytes - len(pending)):
            blocks.append(next(self._blocks, b""))
        return b"".join(blocks)

    def _after_header(self) -> bytes:
        data = b""
        while more := self._more(data):
            data += more
            if bare := _BARE_OPEN.match(data):
                self._is_bare = True
                return data[bare.end() :]
            if opening := _EVENTS_OPEN.search(data):
                self._note_header(data[data.find(b"{") : opening.end()] + b"]}", "before")
                return data[opening.end() :]
        raise BadReport("the trace ends before its events (traceEvents): it is cut, so copy or export it again")

    def _note_header(self, data: bytes, side: str) -> None:
        found = _header_of(data) or _header_of(repaired(data))
        if found is None:
            refuse_deep_json(data, self._limits)
            self.problems.append(f"the keys {side} the events are cut or malformed, so the rank or time may be missing")
        else:
            self._keep(found)

    def _keep(self, found: Header) -> None:
        stated = {name: value for name, value in msgspec.structs.asdict(found).items() if value is not None}
        self.header = msgspec.structs.replace(self.header, **stated | {"trace_events": []})

    def _read_trailer(self, data: bytes) -> None:
        while more := self._more(data):
            data += more
        if self._is_bare and data.strip():
            self.problems.append("what follows the list of events was not read")
        elif not self._is_bare:
            self._note_header(b'{"traceEvents":[]' + data, "after")

    def _events(self, data: bytes, rest: bytes) -> list[Event]:
        """The events in a slice that ends with a whole one."""
        listed = b"".join((b"[", data, b"]"))
        if events := events_of(listed) or events_of(repaired(listed)):
            return events
        events, unread = self._walk(data)
        if self._has_ended:
            self._read_trailer(unread + rest)
        elif unread:
            self._note_damage()
        return events

    def _final_events(self, data: bytes) -> list[Event]:
        whole = _header_of(b'{"traceEvents":[' + data + (b"}" if self._is_bare else b""))
        if whole and (events := events_of(msgspec.json.encode(whole.trace_events))):
            self._keep(whole)
            return events
        events, unread = self._walk(data)
        if self._has_ended:
            self._read_trailer(unread)
        elif unread or not self._is_bare:  # a bare list need not be closed
            self.is_cut = True
            self.problems.append("the trace is cut: its whole events were kept; copy or export it again")
        return events

    def _walk(self, data: bytes) -> tuple[list[Event], bytes]:
        """One event at a time, past any that are damaged. Also gives what is left to read."""
        refuse_deep_json(data, self._limits)
        text, position = repaired(data).decode(), 0
        events: list[Event] = []
        while (position := _SEPARATORS.match(text, position).end()) < len(text):  # type: ignore[union-attr]
            # In a damaged event, a bracket that is followed by more events closes something else.
            if text[position] == "]" and not _MORE_EVENTS.search(text, position):
                self._has_ended = True
                return events, text[position + 1 :].encode()
            try:
                value, position = _LENIENT.raw_decode(text, position)
            except (ValueError, RecursionError):
                following = _BETWEEN_TEXT.search(text, position)
                if not following:
                    break
                value, position = None, following.end() - 1
            if event := event_of(repaired(json.dumps(value).encode())):
                events.append(event)
            else:
                self._note_damage()
        return events, text[position:].encode()

    def _note_damage(self) -> None:
        self.damaged_events += 1
        if self.damaged_events > _MOST_DAMAGED_EVENTS:
            raise BadReport(f"over {_MOST_DAMAGED_EVENTS:,} of the trace's events are malformed: export it again")
