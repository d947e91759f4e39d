"""One call of the pipeline: its options over its fleet.toml, checked and complete."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from os import PathLike, fspath
from typing import TYPE_CHECKING, Any

from ..tasks.dataset.manifest import Resolution, Snooze, read_manifest
from ..tasks.dates import DateRange
from ..tasks.errors import UsageError
from ..tasks.labels import Given, checked
from ..tasks.options import Rules
from ..tasks.sources.sources import Source
from ..tasks.storage.backend import Access
from ..tasks.storage.location import Location, locate, refuse_credentials
from ..tasks.storage.store import Store, open_store
from .cluster import ClusterSettings
from .options import Options

if TYPE_CHECKING:
    from ..tasks.dataset.forget import ForgetFilter
    from ..tasks.serve.alerts import Route


@dataclass(frozen=True)
class Request:
    command: str
    dataset: Location
    sources: Sequence[Source] = ()
    access: Access = field(default_factory=Access)
    cluster: ClusterSettings = field(default_factory=ClusterSettings)
    rules: Rules | None = None  # None keeps those that the dataset has stored
    window: DateRange = field(default_factory=DateRange)
    force: bool = False
    dry_run: bool = False
    strict: bool = False
    repair: bool = False
    lock_wait_seconds: float = 90  # longer than a dead writer's lease
    report: Location | None = None
    delta: Location | None = None
    report_days: int = 90
    export_command: tuple[str, ...] = ()
    retention_days: int | None = None
    to_forget: "ForgetFilter | None" = None
    resolutions: Sequence[Resolution] = ()
    snoozes: Sequence[Snooze] = ()
    is_whole_fleet: bool = False  # It takes all that is new in all configured sources.
    routes: Sequence["Route"] = ()
    report_url: str | None = None
    metrics_file: str | None = None


def request_for(command: str, options: Options, client: Any = None) -> Request:
    """`client` is the caller's Dask client, if it has one."""
    paths = [options.sources] if isinstance(options.sources, str | PathLike) else options.sources or []
    if options.config:
        configured = _configured(command, options.config)
    elif options.out and paths:
        configured = Request(command, locate(fspath(options.out)))
    else:
        raise UsageError("give SOURCE and --out DATASET, or --config fleet.toml")
    given = given_of(dict(options.labels or {}), options.layout)
    sources = [_as_configured(locate(fspath(path)), configured.sources) for path in paths] or configured.sources
    request = replace(
        configured,
        dataset=locate(fspath(options.out)) if options.out else configured.dataset,
        sources=[replace(source, given=_over(source.given, given)) for source in sources],
        access=_with_endpoint(configured.access, options.s3_endpoint),
        cluster=_cluster(configured.cluster, options, client),
        window=date_range(options.since, options.until),
        force=options.force,
        dry_run=options.dry_run,
        strict=options.strict,
        is_whole_fleet=command != "backfill" and not (paths or options.out or options.since or options.until),
    )
    if inside := next((source for source in request.sources if source.location.is_within(request.dataset)), None):
        raise UsageError(f"the source {inside.location} is the dataset or inside it: give --out a place of its own")
    if request.dataset != configured.dataset:  # A trial elsewhere must not claim the fleet's Delta tables.
        request = replace(request, delta=None)
    if request.delta:
        from ..tasks.serve.delta import check_place  # It loads the writer, which the reading commands do not need.

        check_place(request.delta, [source.location for source in request.sources])
    return request


def settings_of(config: str | None, s3_endpoint: str | None) -> tuple[Access, Rules]:
    """For the commands that take no sources and no dataset from a fleet.toml."""
    if not config:
        return _with_endpoint(Access(), s3_endpoint), Rules()
    configured = _configured("", config)
    return _with_endpoint(configured.access, s3_endpoint), configured.rules or Rules()


def existing_store(dataset: str, config: str | None, s3_endpoint: str | None) -> Store:
    """Raises unless there is a dataset."""
    store = open_store(locate(dataset), settings_of(config, s3_endpoint)[0])
    read_manifest(store)
    return store


def date_range(since: date | None, until: date | None) -> DateRange:
    if since and until and since > until:
        raise UsageError(f"--since {since} is after --until {until}")
    return DateRange(since, until)


def given_of(labels: Mapping[str, object], layout: str | None) -> Given:
    from ..tasks.identity.labels import layout_pattern

    if layout:
        layout_pattern(layout)
    try:
        return Given(tuple(sorted(checked(key, str(value)) for key, value in labels.items())), layout or None)
    except ValueError as error:
        raise UsageError(str(error)) from error


def _configured(command: str, config: str) -> Request:
    from .config import load_fleet  # A call with no fleet.toml does not wait for pydantic.

    return load_fleet(config).request(command)


def _cluster(configured: ClusterSettings, options: Options, client: Any) -> ClusterSettings:
    """A cluster that the call names takes the place of the configured one."""
    refuse_credentials(options.scheduler or "")
    if options.workers is not None and options.workers < 1:
        raise UsageError("--workers must be 1 or more")
    named = [choice for choice in (options.workers, options.scheduler, client) if choice is not None]
    if len(named) > 1:
        raise UsageError("--workers sizes a local cluster; --scheduler or client= uses a running one: give only one")
    if not named:
        return configured
    return ClusterSettings(options.workers, options.scheduler, client=client, wait_seconds=configured.wait_seconds)


def _with_endpoint(access: Access, s3_endpoint: str | None) -> Access:
    refuse_credentials(s3_endpoint or "")
    return replace(access, s3_endpoint=s3_endpoint or access.s3_endpoint)


def _as_configured(location: Location, configured: Sequence[Source]) -> Source:
    """A prefix below a configured source is read as the nightly reads it."""
    outer = next((source for source in configured if location.is_within(source.location)), None)
    if outer is None:
        return Source(location, Given())
    return replace(outer, location=Location(replace(location.server, s3=outer.location.server.s3), location.path))


def _over(configured: Given, given: Given) -> Given:
    return Given(tuple(sorted(dict(configured.labels + given.labels).items())), given.layout or configured.layout)
