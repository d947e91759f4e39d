"""Reads a pickle of plain data. Python's own loader is never given it: that can run code, or be made to crash."""

import pickletools
from typing import Any

from ...content import BadReport

MOST_OPERATIONS = 5_000_000
_LITERALS = {
    *("BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT"),
    *("BINUNICODE", "SHORT_BINUNICODE", "BINSTRING", "SHORT_BINSTRING"),
}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
# How many values an operation takes off the stack; None is all since the last mark.
_TAKES = {
    "EMPTY_LIST": 0,
    "EMPTY_TUPLE": 0,
    "TUPLE1": 1,
    "TUPLE2": 2,
    "TUPLE3": 3,
    "TUPLE": None,
    "LIST": None,
    "APPEND": 1,
    "APPENDS": None,
    "SETITEM": 2,
    "SETITEMS": None,
}


def plain_data(data: bytes) -> Any:
    """Tuples become lists, so nothing nested can be a key. What the pickle shares stays shared."""
    try:
        return _evaluated(data)
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        raise BadReport("the pickle is cut or damaged") from error


def _evaluated(data: bytes) -> Any:
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[object, Any] = {}
    for count, (operation, argument, _) in enumerate(pickletools.genops(data)):
        name = operation.name
        if count > MOST_OPERATIONS:
            raise BadReport(f"the pickle has over {MOST_OPERATIONS:,} operations: record fewer entries")
        if name in ("BINGET", "LONG_BINGET"):
            stack.append(memo[argument])
        elif name in _LITERALS or name in _CONSTANTS:
            stack.append(_CONSTANTS.get(name, argument))
        elif name in ("BINPUT", "LONG_BINPUT", "MEMOIZE"):
            memo[len(memo) if argument is None else argument] = stack[-1]
        elif name == "MARK":
            marks.append(len(stack))
        elif name == "EMPTY_DICT":
            stack.append({})
        elif name in _TAKES:
            taken = _TAKES[name]
            _collect(name, stack, marks.pop() if taken is None else len(stack) - taken)
        elif name not in ("PROTO", "FRAME", "STOP"):
            raise BadReport(f"the pickle holds more than plain data ({name}), as no dump does; none of it was run")
    return stack.pop()


def _collect(name: str, stack: list[Any], start: int) -> None:
    values = stack[start:]
    del stack[start:]
    if name.startswith("APPEND"):
        stack[-1].extend(values)
    elif name.startswith("SETITEM"):
        stack[-1].update(zip(values[::2], values[1::2], strict=True))
    else:
        stack.append(values)
