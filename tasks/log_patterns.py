"""The users' own additions to the tables by which job logs are read: `[[logs.signatures]]` and `[[logs.steps]]`.

Their patterns are RE2's, whose time grows only with the length of a line. A wrong one raises `ValueError`.
"""

import re
from dataclasses import dataclass
from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc

from ..schemas.outcomes import OUTCOMES

IGNORE = "ignore"  # as an outcome: the line only looks like a failure
STEP_GROUPS = (
    *("step", "epoch", "total", "seconds", "milliseconds", "elapsed"),
    *("tokens_per_second", "tokens_per_gpu_second", "tflops_per_gpu", "mfu", "mfu_percent"),
)
# Every line of every log is held against all patterns at once, so their size is bounded.
_MOST_PATTERNS = 100
_LONGEST_PATTERN = 500
_MOST_REPEATS = 50


@dataclass(frozen=True)
class SignaturePattern:
    """A line that matches shows this outcome."""

    pattern: str
    outcome: str

    def __post_init__(self) -> None:
        _check(self.pattern)
        if self.outcome not in (allowed := (*(name for name in OUTCOMES if name != "unknown"), IGNORE)):
            raise ValueError(f"{self.outcome!r} is no outcome: use one of {', '.join(allowed)}")


@dataclass(frozen=True)
class StepPattern:
    """A line that matches shows a step. Its named groups are among `STEP_GROUPS`."""

    pattern: str

    def __post_init__(self) -> None:
        _check(self.pattern)
        try:
            groups = [field.name for field in pc.extract_regex(_EMPTY_LINE, self.pattern).type]
        except pa.ArrowInvalid:
            raise ValueError("every group of a step pattern needs a name: write (?:...) for the others") from None
        if "step" not in groups:
            raise ValueError(r"a step pattern needs the step's number, as in (?P<step>\d+)")
        if unknown := [name for name in groups if name not in STEP_GROUPS]:
            raise ValueError(f"a step pattern has no group {unknown[0]!r}: use {', '.join(STEP_GROUPS)}")


@dataclass(frozen=True)
class LogPatterns:
    signatures: tuple[SignaturePattern, ...] = ()
    steps: tuple[StepPattern, ...] = ()

    def __post_init__(self) -> None:
        if len(self.patterns) > _MOST_PATTERNS:
            raise ValueError(f"there are over {_MOST_PATTERNS} patterns for logs: join some with |")
        if self.patterns:
            _matches_empty_line(any_of(self.patterns))

    @property
    def patterns(self) -> list[str]:
        return [*(entry.pattern for entry in self.signatures), *(entry.pattern for entry in self.steps)]


def any_of(patterns: list[str]) -> str:
    """One pattern for all. Groups lose their names, since two may not share one."""
    return "|".join(map(_as_unnamed_group, patterns))


@lru_cache(maxsize=512)  # Every log asks for the same ones.
def _as_unnamed_group(pattern: str) -> str:
    return f"(?:{_GROUP_NAME.sub('(?:', pattern)})"


_GROUP_NAME = re.compile(r"(?<!\\)\(\?P?<\w+>")
_EMPTY_LINE = pa.array([b""])


def _check(pattern: str) -> None:
    if len(pattern) > _LONGEST_PATTERN:
        raise ValueError(f"the pattern is longer than {_LONGEST_PATTERN} characters")
    if any(int(count) > _MOST_REPEATS for count in re.findall(r"[{,](\d+),?\}", pattern)):
        raise ValueError(f"the pattern counts over {_MOST_REPEATS} repeats, which is slow: use + or *")
    if _matches_empty_line(pattern):
        raise ValueError("the pattern matches an empty line, so it may match every line")


def _matches_empty_line(pattern: str) -> bool:
    try:
        return bool(pc.match_substring_regex(_EMPTY_LINE, pattern)[0].as_py())
    except pa.ArrowInvalid as error:
        raise ValueError(f"{error} (the syntax is RE2's, which has no lookaround and no backreferences)") from None
