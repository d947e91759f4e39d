"""One call of the pipeline, checked and complete."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

from ..tasks.dataset.forget import ForgetFilter
from ..tasks.dataset.manifest import Resolution
from ..tasks.dates import DateRange
from ..tasks.errors import UsageError
from ..tasks.identity.labels import layout_pattern
from ..tasks.labels import Given, checked
from ..tasks.options import Rules
from ..tasks.sources.sources import Source
from ..tasks.storage.backend import Access
from ..tasks.storage.location import Location, locate, refuse_credentials


@dataclass(frozen=True)
class Request:
    command: str
    dataset: Location
    sources: Sequence[Source] = ()
    access: Access = field(default_factory=Access)
    rules: Rules | None = None  # None keeps the dataset's own
    window: DateRange = field(default_factory=DateRange)
    force: bool = False
    dry_run: bool = False
    strict: bool = False
    repair: bool = False
    workers: int | None = None
    scheduler: str | None = None
    lock_wait_seconds: float = 90  # longer than a dead writer's lease
    report: Location | None = None
    report_days: int = 90
    export_command: tuple[str, ...] = ()
    retention_days: int | None = None
    to_forget: ForgetFilter | None = None
    resolution: Resolution | None = None
    is_whole_fleet: bool = False  # It takes all that is new in all configured sources.
    alerts_env: str | None = None
    metrics_file: str | None = None


class Options(NamedTuple):
    """What `nightly` takes too."""

    dry_run: bool = False
    strict: bool = False
    layout: str | None = None
    labels: Mapping[str, str] | None = None
    workers: int | None = None
    scheduler: str | None = None


def request_for(
    command: str,
    sources: Sequence[str] | None = None,
    out: str | None = None,
    config: str | None = None,
    since: date | None = None,
    until: date | None = None,
    force: bool = False,
    s3_endpoint: str | None = None,
    options: Options = Options(),  # noqa: B008
) -> Request:
    """The arguments, over what `config` says."""
    dry_run, strict, layout, labels, workers, scheduler = options
    for address in filter(None, (scheduler, s3_endpoint)):
        refuse_credentials(address)
    if config:
        from .settings import load_fleet

        base = load_fleet(config).request(command)
    elif out and sources:
        base = Request(command, locate(out))
    else:
        raise UsageError("give SOURCE and --out DATASET, or --config fleet.toml")
    if since and until and since > until:
        raise UsageError(f"--since {since} is after --until {until}")
    if workers is not None and (workers < 1 or scheduler):
        raise UsageError("--workers must be 1 or more, and sizes the local cluster only: leave it out with --scheduler")
    given = given_of(labels or {}, layout)
    chosen = [_as_configured(locate(text), base.sources) for text in sources] if sources else base.sources
    request = replace(
        base,
        dataset=locate(out) if out else base.dataset,
        sources=[replace(source, given=_over(source.given, given)) for source in chosen],
        access=replace(base.access, s3_endpoint=s3_endpoint or base.access.s3_endpoint),
        window=DateRange(since, until),
        force=force,
        dry_run=dry_run,
        strict=strict,
        workers=workers or base.workers,
        scheduler=scheduler or (None if workers else base.scheduler),
    )
    if command != "backfill" and not (sources or out or since or until):
        last = base.retention_days and datetime.now(UTC).date() - timedelta(base.retention_days + 1)
        request = replace(request, is_whole_fleet=True, to_forget=ForgetFilter(until=last) if last else None)
    if inside := next((source for source in request.sources if _is_within(source.location, request.dataset)), None):
        raise UsageError(f"the source {inside.location} is the dataset or inside it: give --out a place of its own")
    return request


def given_of(labels: Mapping[str, object], layout: str | None) -> Given:
    if layout:
        layout_pattern(layout)
    try:
        return Given(tuple(sorted(checked(key, str(value)) for key, value in labels.items())), layout or None)
    except ValueError as error:
        raise UsageError(str(error)) from error


def _as_configured(location: Location, configured: Sequence[Source]) -> Source:
    """A prefix below a configured source is read as the nightly reads it."""
    outer = next((source for source in configured if _is_within(location, source.location)), None)
    return replace(outer, location=location) if outer else Source(location, Given())


def _over(configured: Given, given: Given) -> Given:
    return Given(tuple(sorted(dict(configured.labels + given.labels).items())), given.layout or configured.layout)


def _is_within(inner: Location, outer: Location) -> bool:
    return f"{inner.uri}/".startswith(f"{outer.uri}/")
