"""Finds the readers and derivations that other packages add through entry points."""

from functools import cache
from importlib.metadata import entry_points
from typing import TypeVar

from .errors import PipelineError

Plugin = TypeVar("Plugin")

_entry_points = cache(entry_points)


def plugged_in(group: str, kind: type[Plugin]) -> list[Plugin]:
    """A broken plug-in stops the command: going on without it would quietly publish less."""
    found = []
    for entry in sorted(_entry_points().select(group=group), key=lambda entry: entry.name):
        try:
            plugin = entry.load()
        except Exception as error:
            raise PipelineError(f"the plug-in {entry.value} cannot be loaded: {error!r}") from error
        if not isinstance(plugin, kind):
            raise PipelineError(f"the plug-in {entry.value} is listed in {group}, but is not a {kind.__name__}")
        found.append(plugin)
    return found
