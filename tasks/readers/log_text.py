"""A job's log as text: of any size, and never held whole."""

import io
import re
from collections import deque
from collections.abc import Iterator

import webencodings

from ..options import MIB
from .content import Content, Head
from .search import Searchable

COLOUR = r"\x1b\[[\d;]{0,20}m"
_JSON_OBJECT = re.compile(r'(?:\[\s*)?\{\s*"')
_NOTHING = Searchable("")
_JOB_IDS = (
    re.compile(r"SLURM_JOB_?ID ?[=:] ?(\d{3,12})\s"),
    re.compile(r"\*\*\* (?:JOB|STEP) (\d{3,12})(?:\.\d{1,6})? ON "),
)


def text_of(head: Head) -> Searchable:
    """Nothing for a trace or a database, which may quote a log. Zeros further in come from writers on NFS."""
    if "\0" in head.opening[:32] or _JSON_OBJECT.match(head.opening):
        return _NOTHING
    return Searchable(head.text.replace("\xa0", " ")) if "\xa0" in head.text else head


def log_blocks(content: Content) -> Iterator[str]:
    """About a megabyte of whole lines at a time. A progress bar's carriage return ends a line, as does a megabyte."""
    decoder, rest = webencodings.IncrementalDecoder(webencodings.UTF8, errors="replace"), ""
    line_ends = io.IncrementalNewlineDecoder(None, translate=True)
    with content.open() as stream:
        while data := stream.read(MIB):
            text = rest + line_ends.decode(decoder.decode(data)).replace("\xa0", " ")
            end = text.rfind("\n") + 1 or (len(text) if len(text) > MIB else 0)
            yield text[:end]
            rest = text[end:]
    yield rest + line_ends.decode(decoder.decode(b"", final=True), final=True)


def line_before(text: str, position: int, most: int = 400) -> str:
    return text[max(position - most, 0) : position].rpartition("\n")[2]


class SchedulerIds:
    """The job ids that a batch script echoes at a log's start, or Slurm prints at its end."""

    def __init__(self) -> None:
        self._first = ""
        self._last: deque[str] = deque(maxlen=2)

    def scan(self, block: str) -> None:
        if len(self._first) < MIB:
            self._first += block
        else:
            self._last.append(block)

    @property
    def sole(self) -> str | None:
        text = "\n".join([self._first, *self._last])
        found = {job_id for pattern in _JOB_IDS for job_id in pattern.findall(text)}
        return found.pop() if len(found) == 1 else None
