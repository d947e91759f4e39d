"""The Prefect server. Import this before Prefect, which reads its settings from the environment."""

import os
import secrets

for _name, _value in {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "240",
}.items():
    os.environ.setdefault(_name, _value)

from prefect import get_client
from prefect.context import refresh_global_settings_context
from prefect.settings import get_current_settings

from ..tasks.errors import PipelineError


def api_url() -> str | None:
    """With none, Prefect starts a temporary server."""
    return get_current_settings().api.url


def connect() -> None:
    """Reaches the server before a flow starts, so that a failure to do so is one clear line."""
    try:
        with get_client(sync_client=True) as client:
            failure = client.api_healthcheck()
    except (RuntimeError, ValueError, OSError) as error:
        failure = error
    if failure and (url := api_url()):
        raise PipelineError(f"cannot reach the Prefect server at {url.rpartition('@')[2]}: {type(failure).__name__}")
    if failure:
        raise PipelineError(f"the temporary Prefect server did not start (is PREFECT_HOME writable?): {failure}")


# Without a password, the temporary server takes requests from any user of the machine.
if not api_url() and not get_current_settings().server.api.auth_string:
    os.environ["PREFECT_SERVER_API_AUTH_STRING"] = os.environ["PREFECT_API_AUTH_STRING"] = secrets.token_urlsafe()
    refresh_global_settings_context()
