"""The JSON export: `{context, prefill, decode_1, ...}`, each phase with both trees."""

import re
from collections.abc import Iterator
from typing import Annotated, Any

from msgspec import Meta, Raw, Struct

from ...content import Content
from .tree import SETTINGS, Node, Profile, Step, Tree

_PHASE = re.compile(r"(prefill|decode)(?:_(\d{1,9}))?")
_GPU_NAME = re.compile(r"name='([^']{1,200})'")

_Amount = Annotated[float, Meta(ge=0, le=1e11)]


class _Entry(Struct, gc=False):
    name: str
    cuda_time_us: _Amount
    cpu_time_us: _Amount = 0
    trace: str | None = None
    invocations: _Amount | None = None


class _Branch(Struct):
    entry: _Entry
    children: list["_Branch"] = []


class _Metadata(Struct):
    num_running_seqs: int | None = None


class _Phase(Struct):
    metadata: _Metadata | None = None
    summary_stats: list[_Branch] = []
    model_stats: list[_Branch] = []


def read_export(content: Content) -> tuple[Profile, list[str]]:
    """The profile, and its problems."""
    text = content.text[content.text.find("{") :]
    parts = {key: str(raw, "utf-8") for key, raw in content.json(dict[str, Raw], text).items()}
    phases: list[tuple[str | None, str]] = [(match[1], parts[match[0]]) for match in _phase_keys(parts)]
    if not phases:  # what `convert_stats_to_dict()` returns, saved as it is
        phases = [(None, text)]
    steps = [_step(name, content.json(_Phase, phase)) for name, phase in phases]
    profile = Profile([step for step in steps if step.trees], _settings(content.json(Any, parts.get("context", "{}"))))
    is_whole = all(tree.is_whole for step in steps for tree in step.trees)
    return profile, [] if is_whole else ["a tree has lost nodes: its times do not add up"]


def _phase_keys(parts: dict[str, str]) -> list[re.Match[str]]:
    matches = filter(None, map(_PHASE.fullmatch, parts))
    return sorted(matches, key=lambda match: (match[1] != "prefill", int(match[2] or 0)))


def _step(name: str | None, phase: _Phase) -> Step:
    return Step(
        name,
        model=Tree(list(_nodes(phase.model_stats)), is_summary=False) if phase.model_stats else None,
        summary=Tree(list(_nodes(phase.summary_stats)), is_summary=True) if phase.summary_stats else None,
        sequences=phase.metadata.num_running_seqs if phase.metadata else None,
    )


def _nodes(branches: list[_Branch], depth: int = 0) -> Iterator[Node]:
    for branch in branches:
        entry = branch.entry
        invocations = round(entry.invocations) if entry.invocations else None
        cpu_ns = round(entry.cpu_time_us * 1000) or None
        yield Node(depth, entry.name, round(entry.cuda_time_us * 1000), cpu_ns, entry.trace or None, invocations)
        # vLLM lists a module whose call did nothing as its own child.
        if branch.children and (entry.cuda_time_us or branch.children[0].entry.name != entry.name):
            yield from _nodes(branch.children, depth + 1)


def _settings(context: Any) -> dict[str, str]:
    if not isinstance(context, dict):
        return {}
    engine = context.get("engine_args")
    stated = (engine if isinstance(engine, dict) else {}) | context
    settings = {key: str(stated[key]) for key in SETTINGS if isinstance(stated.get(key), str | int)}
    if len(names := set(_GPU_NAME.findall(str(context.get("cuda_devices"))))) == 1:
        settings["gpu_name"] = names.pop()
    return settings
