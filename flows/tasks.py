"""The flows' five Prefect tasks: each runs one step of `pipeline.py`, and shows its outcome in Prefect's UI.

They are coarse, with a plain Dask client inside, since a Prefect task for each batch would cost more than reading it.
"""

from . import server  # noqa: F401

# isort: split
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, TypeVar, cast
from uuid import UUID

from prefect import get_run_logger, task
from prefect.artifacts import create_progress_artifact, create_table_artifact, update_progress_artifact
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.events import emit_event
from prefect.runtime import task_run
from prefect.utilities.annotations import opaque

from ..tasks.dataset.publish import Published
from ..tasks.dataset.retention import Retention
from ..tasks.display import printable
from ..tasks.errors import Conflict, Forbidden, NotFound, PipelineError, StorageError
from ..tasks.extract.record import Recorded
from ..tasks.extract.selection import Discovered
from . import pipeline
from .alerts import Announced
from .pipeline import Run
from .progress import Progress
from .request import Request
from .summary import source_failure

Inputs = ParamSpec("Inputs")
Result = TypeVar("Result")

_FINDINGS_SHOWN = 100
_FINDING_FIELDS = ("severity", "kind", "subject", "should_drain", "headline", "action")


class PartlyFailed(PipelineError):
    """Fails a task that did only part of its work. The later tasks go on with what it has."""

    def __init__(self, message: str, result: object = None) -> None:
        super().__init__(message)
        self.result = result


def _may_pass(task: object, run: object, state: State[Any]) -> bool:
    """The dataset's storage may come back. A lost lock, a missing file or a denial stays so."""
    error = state.result(raise_on_failure=False)
    return isinstance(error, StorageError) and not isinstance(error, Conflict | Forbidden | NotFound)


_SETTINGS: dict[str, Any] = {
    "retries": 2,
    "retry_delay_seconds": [2, 10],
    "retry_condition_fn": _may_pass,
    "cache_policy": NO_CACHE,
    "persist_result": False,
}


@task(task_run_name="discover", **_SETTINGS)
def discover(request: Request) -> Discovered:
    """List the sources."""
    found = pipeline.discover(request)
    return _outcome(found, found.counts, source_failure(found.sources.values()))


@task(task_run_name="recover", **_SETTINGS)
def recover(run: Run) -> Retention:
    """Take up the settings, and decide which dates have expired."""
    _roll_back_if_retried(run)
    retention = pipeline.recover(run)
    counts = {"dates left open": len(run.dataset.manifest.stale_days), "dates past retention": len(retention.days)}
    return _outcome(retention, counts, retention.refusal)


@task(task_run_name="ingest", **_SETTINGS)
def ingest(run: Run, found: Discovered, retention: Retention) -> Recorded:
    """Read the files that are new or changed."""
    _roll_back_if_retried(run)
    listing_errors = {source: len(outcome.errors) for source, outcome in found.sources.items()}
    recorded = pipeline.ingest(run, found, retention)
    unread = [outcome for source, outcome in found.sources.items() if len(outcome.errors) > listing_errors[source]]
    return _outcome(recorded, recorded.counts, source_failure(unread) or run.summary.strict_failure)


@task(task_run_name="derive", **_SETTINGS)
def derive(run: Run, recorded: Recorded, retention: Retention) -> Published:
    """Bring the tables up to date."""
    _roll_back_if_retried(run)
    published = pipeline.derive(run, recorded, retention)
    strict_failure = run.summary.strict_failure if published.failures else None
    return _outcome(published, published.counts, next(iter(run.summary.errors), strict_failure))


@task(task_run_name="report", **_SETTINGS)
def report(run: Run, published: Published) -> Announced:
    """Send the alerts and events, and write the report."""
    _roll_back_if_retried(run)
    announced = pipeline.report(run, published)
    if shown := announced.open_findings[:_FINDINGS_SHOWN]:
        rows = [{name: printable(str(finding[name])) for name in ("finding_id", *_FINDING_FIELDS)} for finding in shown]
        create_table_artifact(rows, "fleetprof-findings", "The open findings, the most urgent first")
    for event, finding in run.summary.changes:
        resource = {"prefect.resource.id": f"fleetprof.finding.{finding['finding_id']}"}
        emit_event(
            f"fleetprof.finding.{event}", resource, payload={name: finding.get(name) for name in _FINDING_FIELDS}
        )
    return _outcome(announced, {"open findings": len(announced.open_findings), "changes": len(run.summary.changes)})


def carry_on(call: Callable[Inputs, Result], *inputs: Inputs.args, **named: Inputs.kwargs) -> Result:
    """Runs a task, and returns its result even if it partly failed."""
    try:
        # Prefect would otherwise search a listing of a million files for futures.
        return cast(Callable[..., Result], call)(*map(opaque, inputs), **named)
    except PartlyFailed as failure:
        return cast(Result, failure.result)


class FlowProgress(Progress):
    """Also writes to the run's log, and keeps a progress bar in the UI."""

    _bar: UUID | None = None

    def say(self, text: str) -> None:
        super().say(text)
        get_run_logger().info(printable(text))

    def show_share(self, done: int, total: int) -> None:
        percent, description = 100 * done / total, f"Read {done:,} of {total:,} files"
        if self._bar is None:
            self._bar = cast(UUID, create_progress_artifact(percent, description=description))
        else:
            update_progress_artifact(self._bar, percent, description)


def _roll_back_if_retried(run: Run) -> None:
    if task_run.run_count > 1:
        run.roll_back()


def _outcome(result: Result, counts: Mapping[str, int], failure: str | None = None) -> Result:
    get_run_logger().info(", ".join(f"{name}: {count:,}" for name, count in counts.items()) or "nothing to do")
    if failure:
        raise PartlyFailed(failure, result)
    return result
