"""The entry points that `deploy/prefect.yaml` names, and that a Prefect server stores."""

from .flows import backfill, nightly

__all__ = ["backfill", "nightly"]
