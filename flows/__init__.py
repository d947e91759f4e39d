"""The two Prefect flows and their five tasks, with the settings, the Dask cluster and the command line."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .flows import backfill, nightly

__all__ = ["backfill", "nightly"]


def __getattr__(name: str) -> object:
    # Prefect takes seconds to import, which workers and the quick commands should not pay.
    if name not in __all__:
        raise AttributeError(name)
    return getattr(import_module(".flows", __name__), name)
