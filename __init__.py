"""Turns a GPU fleet's profiler reports into partitioned Parquet."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .flows.api import diff, ingest, inspect, query

__all__ = ["diff", "ingest", "inspect", "query"]


def __getattr__(name: str) -> object:
    # Workers and the quick commands import this package too, and should not pay for these.
    if name not in __all__:
        raise AttributeError(name)
    return getattr(import_module(".flows.api", __name__), name)
