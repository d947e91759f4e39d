"""What only a whole date's reports can tell: which are copies, and which may share a run."""

from collections.abc import Iterable, Iterator, Sequence

import msgspec

from ..extract.report import Outline
from .captures import captures_of, grouped
from .hosts import short_name
from .joins import joined_by_content
from .labels import COPY_PREFIX
from .placed import Placed
from .runs import name_keys

_SAME_EDGE_SECONDS = 1


def place(reports: Iterable[Placed]) -> list[Placed]:
    """One run date's reports in URI order, each with its `family` and `duplicate_of`."""
    ordered = sorted(reports, key=lambda placed: placed.uri)
    originals = _originals(ordered)
    counted = [placed for placed in ordered if placed.uri not in originals]
    keys = name_keys(ordered) | name_keys(counted)
    family_of = _families([p for p in counted if "run" not in p.labels and _is_timed(p) and not p.is_log], keys)
    keys |= {p.uri: keys.get(p.anchor[0], keys[p.uri]) for p in ordered if p.anchor}
    places = ((p, family_of.get(keys[p.uri], keys[p.uri]), originals.get(p.uri)) for p in ordered)
    return [
        placed
        if (placed.family, placed.duplicate_of) == (family, original)
        else msgspec.structs.replace(placed, family=family, duplicate_of=original)
        for placed, family, original in places
    ]


def _families(timed: Sequence[Placed], keys: dict[str, str]) -> dict[str, str]:
    """Names that any run spans are one family, which is known by the least of their keys."""
    members: dict[str, set[str]] = {}
    for _, captures in joined_by_content(captures_of(timed)):
        own = {keys[capture.lead.placed.uri] for capture in captures}
        united = own.union(*{id(known): known for key in own if (known := members.get(key))}.values())
        members |= dict.fromkeys(united, united)
    least = {id(united): min(united) for united in {id(united): united for united in members.values()}.values()}
    return {key: least[id(united)] for key, united in members.items()}


def _is_timed(placed: Placed) -> bool:
    return placed.is_dump or any(outline.about.captured_at for outline in placed.report.captures)


def _originals(ordered: Sequence[Placed]) -> dict[str, str]:
    """By URI, the report that counts in place of each copy."""
    kept: dict[object, str] = {}
    with_captures = sorted((p for p in ordered if p.naming), key=lambda placed: f"/{COPY_PREFIX}" in placed.uri)
    originals = {p.uri: first for p in with_captures if (first := kept.setdefault(_sameness(p), p.uri)) != p.uri}
    traces = (p for p in with_captures if p.uri not in originals and _trace_in(p))
    for neighbours in grouped(traces, lambda placed: (placed.uri.rpartition("/")[0], placed.report.format)):
        originals |= _merged(neighbours)
    return originals


def _trace_in(placed: Placed) -> Outline | None:
    """The report's one capture, if it states its time and its kernels."""
    outline, *others = placed.report.captures
    return outline if not others and outline.totals and outline.about.captured_at else None


def _sameness(placed: Placed) -> object:
    report, host = placed.report, placed.label("pod") or placed.label("node")
    content: object = report.content_hash or report.uri
    if trace := _trace_in(placed):  # It is the same capture, however it was saved again.
        content = report.format, trace.about.captured_at, trace.totals, *trace.about.processes
    return content, placed.label("rank"), short_name(host) if host else report.uri.rpartition("/")[0]


def _merged(neighbours: Sequence[Placed]) -> Iterator[tuple[str, str]]:
    """A merged trace gives way to the traces that it was made from, unless some of those are missing."""
    traces = {placed.uri: placed.report.captures[0] for placed in neighbours}
    single = {uri: trace for uri, trace in traces.items() if len(trace.about.processes) == 1}
    for uri, whole in traces.items():
        parts = {own: part for own, part in single.items() if _is_within(part, whole)} if uri not in single else {}
        if not parts or not whole.totals:
            continue
        launches = sum(part.totals.launches for part in parts.values() if part.totals)
        ranks = {process.rank for process in whole.about.processes} - {None}
        if launches == whole.totals.launches:
            yield uri, min(parts)
        elif launches < whole.totals.launches:
            yield from ((own, uri) for own, part in parts.items() if part.about.processes[0].rank in ranks)


def _is_within(part: Outline, whole: Outline) -> bool:
    times = part.about.captured_at, whole.about.captured_at, whole.about.ended_at, part.about.ended_at
    seconds = [time.timestamp() for time in times if time]
    return len(seconds) == 4 and min(seconds[0] - seconds[1], seconds[2] - seconds[3]) >= -_SAME_EDGE_SECONDS
