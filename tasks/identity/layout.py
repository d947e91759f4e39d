"""Layouts such as `{date}/{run}/{node}/**`."""

import re
from functools import cache

from ..dates import DATE
from ..errors import WrongCall

_TOKEN = re.compile(r"(\{[A-Za-z_]\w*\}|\*\*/|\*\*|\*)")
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".+", "*": "[^/]*"}
_VALUES = {"date": DATE, "rank": r"(?:rank[-_=]?)?\d{1,9}"}


@cache
def layout_pattern(layout: str) -> re.Pattern[str]:
    """Matches the end of a full path; of several matches, the deepest."""
    parts: list[str] = []
    names: set[str] = set()
    for token in _TOKEN.split(layout.lstrip("/") + "**" * layout.endswith("/")):
        name = token[1:-1]
        if token in _WILDCARDS:
            parts.append(_WILDCARDS[token])
        elif _TOKEN.fullmatch(token):
            parts.append(f"(?P={name})" if name in names else f"(?P<{name}>{_VALUES.get(name, '[^/]+')})")
            names.add(name)
        elif "{" in token or "}" in token:
            raise WrongCall(f"layout {layout!r}: a label is written as {{name}}")
        else:
            parts.append(re.escape(token))
    if not names:
        raise WrongCall(f"layout {layout!r} names no label; an example is {{date}}/{{run}}/{{node}}/**")
    return re.compile(f".*/{''.join(parts)}", re.DOTALL)


def labels_above_run(layout: str) -> set[str]:
    """Those in the run's own folder name, or outside it. They are the same for all of its files."""
    outer, has_run, inner = layout.partition("{run}")
    return set(re.findall(r"\{(\w+)\}", outer + inner.partition("/")[0])) if has_run else set()


def layout_labels(layout: str, uri: str) -> dict[str, str] | None:
    match = layout_pattern(layout).fullmatch(uri)
    return match.groupdict() if match else None
