"""Serves both flows as deployments."""

from . import prefect_defaults  # noqa: F401

# isort: split
from pathlib import Path
from typing import Any

from prefect import serve
from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
from prefect.schedules import Cron
from prefect.settings import get_current_settings
from prefect.types.entrypoint import EntrypointType

from ..tasks.errors import UsageError
from .orchestrated import backfill, nightly
from .prefect_server import connect
from .settings import Fleet


def serve_fleet(fleet: Fleet, config: str, name: str) -> None:
    if not get_current_settings().api.url:
        raise UsageError("serve needs a Prefect server: set PREFECT_API_URL, for one to http://127.0.0.1:4200/api")
    connect()
    common: dict[str, Any] = {
        "name": name,
        "parameters": {"config": str(Path(config).expanduser().absolute())},
        "entrypoint_type": EntrypointType.MODULE_PATH,
    }
    # A night that finds the last one still running is skipped: the next one picks up all that is new.
    no_overlap = ConcurrencyLimitConfig(limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW)
    schedule = Cron(fleet.schedule.cron, timezone=fleet.schedule.timezone)
    deployments: list[Any] = [
        nightly.to_deployment(schedule=schedule, concurrency_limit=no_overlap, **common),
        backfill.to_deployment(**common),
    ]
    # The dataset takes one writer, so a nightly queues behind a backfill instead of timing out on its lock.
    serve(*deployments, limit=1, pause_on_shutdown=False)
