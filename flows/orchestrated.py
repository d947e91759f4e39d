"""The Prefect flows: the pipeline's steps as a few coarse tasks, with Dask inside them."""

from . import prefect_defaults  # noqa: F401

# isort: split
from collections.abc import Callable
from datetime import date
from typing import Any

from prefect import flow, get_run_logger, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.events import emit_event
from prefect.states import Completed

from ..tasks.errors import Conflict, Forbidden, NotFound, StorageError
from .pipeline import Counted, Result, run_pipeline
from .progress import Progress
from .request import Options, Request, request_for
from .summary import Incomplete, Summary

_ARTIFACT_LINES = 200
_EVENT_FIELDS = ("kind", "subject", "severity", "should_drain", "headline", "action")


def _run_step(work: Callable[[], Counted]) -> State[Counted]:
    result = work()
    counts = ", ".join(f"{name}: {count:,}" for name, count in result.counts.items()) or "nothing to do"
    get_run_logger().info(counts)
    return Completed(message=counts, data=result)


def _may_pass(task: object, run: object, state: State[Any]) -> bool:
    """The dataset's storage may come back. A lost lock, a missing file or a denial stays so."""
    error = state.result(raise_on_failure=False)
    return isinstance(error, StorageError) and not isinstance(error, Conflict | Forbidden | NotFound)


_TASKS: dict[str, Any] = {
    name: task(
        name=name,
        task_run_name=name,
        retries=2,
        retry_delay_seconds=[2, 10],
        retry_condition_fn=_may_pass,
        cache_policy=NO_CACHE,
        persist_result=False,
    )(_run_step)
    for name in ("discover", "recover", "ingest", "derive", "report")
}


@flow(name="fleetprof-backfill", persist_result=False)
def backfill(
    sources: list[str] | None = None,
    out: str | None = None,
    since: date | None = None,
    until: date | None = None,
    force: bool = False,
    dry_run: bool = False,
    strict: bool = False,
    layout: str | None = None,
    labels: dict[str, str] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    s3_endpoint: str | None = None,
    config: str | None = None,
) -> Summary:
    """Ingest the reports under `sources` whose run dates lie between `since` and `until`.

    With `config`, the sources, the dataset and all other settings default to that fleet.toml's.
    """
    options = Options(dry_run, strict, layout, labels, workers, scheduler)
    return _run(request_for("backfill", sources, out, config, since, until, force, s3_endpoint, options))


@flow(name="fleetprof-nightly", persist_result=False)
def nightly(
    config: str,
    dry_run: bool = False,
    strict: bool = False,
    layout: str | None = None,
    labels: dict[str, str] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Summary:
    """Ingest whatever is new or changed on the nodes and under the prefixes that a fleet.toml names."""
    options = Options(dry_run, strict, layout, labels, workers, scheduler)
    return _run(request_for("nightly", config=config, options=options))


def _run(request: Request) -> Summary:
    summary = run_pipeline(request, Progress(get_run_logger().info), _as_task)
    # Indented, the lines are a code block, in which file names cannot be markup.
    markdown = "\n".join(f"    {line}" for line in summary.lines()[-_ARTIFACT_LINES:])
    create_markdown_artifact(markdown, f"fleetprof-{request.command}", "What this run ingested and found")
    for has_opened, finding in summary.changes:
        resource = {"prefect.resource.id": f"fleetprof.finding.{finding['finding_id']}"}
        payload = {name: finding.get(name) for name in _EVENT_FIELDS}
        emit_event(f"fleetprof.finding.{'opened' if has_opened else 'closed'}", resource, payload=payload)
    if summary.failure:
        raise Incomplete(summary)
    return summary


def _as_task(name: str, work: Callable[[], Result]) -> Result:
    result: Result = _TASKS[name](work).result()
    return result
