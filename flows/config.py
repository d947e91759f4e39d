"""`fleet.toml`. Every key is checked before any work starts."""

import difflib
import re
import shlex
import tomllib
from collections import defaultdict
from dataclasses import replace
from datetime import date, datetime
from itertools import permutations, product
from pathlib import Path
from typing import Annotated, Any, Self
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from ..tasks import options
from ..tasks.derive.classify import CATEGORIES, COLLECTIVES
from ..tasks.errors import UsageError
from ..tasks.log_patterns import LogPatterns, SignaturePattern, StepPattern
from ..tasks.readers.content import decode
from ..tasks.serve.alerts import Route
from ..tasks.serve.listing import FindingFilter
from ..tasks.sources.sources import Source, expand_nodes, nodes_in_hosts_file
from ..tasks.storage.backend import Access
from ..tasks.storage.location import S3Settings, locate, refuse_credentials
from .cluster import ClusterSettings
from .host_maps import read_host_maps
from .request import Request, given_of

_THRESHOLDS, _LIMITS, _ACCESS = options.Thresholds(), options.Limits(), Access()


def _beside_config(text: str, info: ValidationInfo) -> str:
    return text if "://" in text or info.context is None else str(info.context / Path(text).expanduser())


def _existing(path: str) -> str:
    if not Path(path).is_file():
        raise ValueError(f"{path}: no such file")
    return path


def _known_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, OSError, ValueError) as error:
        raise ValueError(f"{name!r} is not an IANA name such as Europe/Oslo") from error
    return name


def _without_credentials(url: str) -> str:
    refuse_credentials(url)
    return url


Zone = Annotated[str, AfterValidator(_known_zone)]
Address = Annotated[str, AfterValidator(_without_credentials)]
Place = Annotated[str, Field(min_length=1), AfterValidator(_beside_config)]
File = Annotated[Place, AfterValidator(_existing)]
Peak = Annotated[float, Field(ge=0.01, allow_inf_nan=False)]
Variable = Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")]
OneOrMore = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
Count = Annotated[int, Field(gt=0)]
Seconds = Annotated[float, Field(ge=0, le=86_400)]
PositiveSeconds = Annotated[float, Field(gt=0, le=86_400)]


class Section(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True)

    @classmethod
    def known_keys(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.known_keys():
                close = difflib.get_close_matches(key, cls.known_keys(), 1)
                hint = f"did you mean {close[0]!r}?" if close else f"the keys are {', '.join(cls.known_keys())}"
                raise ValueError(f"unknown key {key!r}; {hint}")
        return values


class S3(Section):
    endpoint: Address | None = None
    profile: str | None = None
    requester_pays: bool | None = None


class SourceSection(Section):
    path: Place
    nodes: str | list[str] = []
    hosts_file: File | None = None
    layout: str | None = None
    labels: dict[str, str | int | date] = {}
    include: list[str] = []
    exclude: list[str] = []
    settle_seconds: Seconds = 5
    timezone: Zone = "UTC"
    s3: S3 | None = None

    def sources(self) -> list[Source]:
        refuse_credentials(self.path)
        nodes = expand_nodes(self.nodes if isinstance(self.nodes, str) else ",".join(self.nodes))
        if self.hosts_file:
            nodes += nodes_in_hosts_file(decode(Path(self.hosts_file).read_bytes()))
        if bool(nodes) != ("{node}" in self.path):
            raise UsageError(
                f"{self.path}: `nodes` or `hosts_file` goes with {{node}} in `path`, "
                "as in sftp://{node}/var/profiles or /mnt/{node}/profiles"
            )
        return [self._source(node) for node in dict.fromkeys(nodes)] or [self._source(None)]

    def _source(self, node: str | None) -> Source:
        location = locate(self.path.replace("{node}", node or ""), may_hang=True)
        if self.s3:
            if location.server.scheme != "s3":
                raise UsageError(f"{self.path}: `s3` goes with an s3:// path")
            location = replace(location, server=replace(location.server, s3=S3Settings(**dict(self.s3))))
        name = re.sub(r":\d+$", "", node) if node else None
        given = given_of(({"node": name} if name else {}) | self.labels, self.layout)
        include, exclude = tuple(self.include), tuple(self.exclude)
        return Source(location, given, node, include, exclude, self.settle_seconds, self.timezone)


class Schedule(Section):
    cron: str = "0 2 * * *"
    timezone: Zone = "UTC"

    @model_validator(mode="after")
    def _check(self) -> Self:
        try:
            CronSim(self.cron, datetime.now(ZoneInfo(self.timezone)))
        except CronSimError as error:
            raise ValueError(f"cron {self.cron!r}: {error}") from error
        return self


class Cluster(Section):
    workers: Count | None = None
    scheduler: Address | None = None
    cluster_class: Annotated[str | None, Field(alias="class", pattern=r"^\w+([.:]\w+)+$")] = None
    options: dict[str, Any] = {}
    adapt: dict[str, Any] | None = None
    wait_seconds: PositiveSeconds = ClusterSettings.wait_seconds

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.cluster_class and (self.workers or self.scheduler):
            raise ValueError("class starts a cluster, which options or adapt sizes: leave out workers and scheduler")
        if not self.cluster_class and (self.options or self.adapt is not None):
            raise ValueError("options and adapt go with class, such as dask_jobqueue.SLURMCluster")
        return self


class Storage(Section):
    timeout_seconds: PositiveSeconds = _ACCESS.timeout_seconds
    attempts: Count = _ACCESS.attempts
    max_connections: Count = _ACCESS.max_connections
    lock_wait_seconds: Seconds = Request.lock_wait_seconds


class Ssh(Section):
    user: str | None = None
    key_file: File | None = None
    known_hosts: File | None = None
    config: File | None = None


class Thresholds(Section):
    late_share: Annotated[float, Field(gt=0, lt=1)] = _THRESHOLDS.late_share
    compute_ratio: Annotated[float, Field(gt=1)] = _THRESHOLDS.compute_ratio
    regression_change: Annotated[float, Field(gt=0)] = _THRESHOLDS.regression_change
    regression_min_runs: Annotated[int, Field(ge=2)] = _THRESHOLDS.regression_min_runs


class Limits(Section):
    file_bytes: Count = _LIMITS.file_bytes
    inflated_bytes: Count = _LIMITS.inflated_bytes
    in_memory_bytes: Count = _LIMITS.in_memory_bytes
    line_bytes: Count = _LIMITS.line_bytes
    nesting: Annotated[int, Field(ge=8, le=500)] = _LIMITS.nesting
    archive_members: Count = _LIMITS.archive_members
    read_seconds: PositiveSeconds = _LIMITS.read_seconds


class Gpu(Section):
    name: str
    gbps: Peak
    fp32: Peak | None = None
    tf32: Peak | None = None
    fp16: Peak | None = None
    fp8: Peak | None = None


class Kernel(Section):
    pattern: str
    category: str
    collective: str | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.category not in CATEGORIES:
            raise ValueError(f"category must be one of {', '.join(CATEGORIES)}")
        if self.collective and (self.collective not in COLLECTIVES or self.category != "communication"):
            raise ValueError(f"collective goes with category communication, and is one of {', '.join(COLLECTIVES)}")
        try:
            re.compile(self.pattern)
        except re.error as error:
            raise ValueError(f"pattern is not a regular expression: {error}") from error
        return self


class Signature(Section):
    pattern: str
    outcome: str

    @model_validator(mode="after")
    def _check(self) -> Self:
        SignaturePattern(self.pattern, self.outcome)
        return self


class Step(Section):
    pattern: str

    @model_validator(mode="after")
    def _check(self) -> Self:
        StepPattern(self.pattern)
        return self


class Logs(Section):
    signatures: list[Signature] = []
    steps: list[Step] = []

    def patterns(self) -> LogPatterns:
        signatures = tuple(SignaturePattern(**dict(signature)) for signature in self.signatures)
        return LogPatterns(signatures, tuple(StepPattern(step.pattern) for step in self.steps))

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.patterns()
        return self


class Report(Section):
    out: Place | None = None
    days: Annotated[int, Field(gt=0, le=3660)] = Request.report_days
    url: Annotated[Address, Field(pattern=r"^(https?|file)://[^\s#]+$")] | None = None


class Hosts(Section):
    aliases: File | None = None
    ranks: File | None = None


class Export(Section):
    nsys_rep: str | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.nsys_rep is not None and not all(name in self.nsys_rep for name in ("{input}", "{output}")):
            raise ValueError("nsys_rep is a command with {input} and {output} in it")
        shlex.split(self.nsys_rep or "")
        return self


class Retention(Section):
    days: Annotated[int, Field(gt=0, le=36_600)] | None = None


class AlertRoute(Section):
    urls_env: Variable
    team: OneOrMore = []
    cluster: OneOrMore = []
    kind: OneOrMore = []
    severity: OneOrMore = []

    def route(self) -> Route:
        return Route(self.urls_env, FindingFilter(self.team, self.cluster, self.kind, self.severity).checked())


class Alerts(Section):
    urls_env: Variable | None = None
    routes: list[AlertRoute] = []

    def all_routes(self) -> tuple[Route, ...]:
        to_all = [Route(self.urls_env)] if self.urls_env else []
        return (*to_all, *(route.route() for route in self.routes))


class Metrics(Section):
    file: Place | None = None


class Delta(Section):
    path: Place | None = None


class Fleet(Section):
    dataset: Place
    sources: Annotated[list[SourceSection], Field(min_length=1)]
    schedule: Schedule = Schedule()
    cluster: Cluster = Cluster()
    storage: Storage = Storage()
    s3: S3 = S3()
    ssh: Ssh = Ssh()
    thresholds: Thresholds = Thresholds()
    limits: Limits = Limits()
    kernels: list[Kernel] = []
    gpus: list[Gpu] = []
    logs: Logs = Logs()
    hosts: Hosts = Hosts()
    export: Export = Export()
    retention: Retention = Retention()
    report: Report = Report()
    alerts: Alerts = Alerts()
    metrics: Metrics = Metrics()
    delta: Delta = Delta()

    def request(self, command: str) -> Request:
        access = Access(
            **self.storage.model_dump(exclude={"lock_wait_seconds"}),
            **{f"s3_{key}": value for key, value in self.s3},
            **{f"ssh_{key}": value for key, value in self.ssh},
        )
        rules = options.Rules(
            options.Thresholds(**dict(self.thresholds), gpus=tuple(options.GpuPeaks(**dict(gpu)) for gpu in self.gpus)),
            options.Limits(**dict(self.limits)),
            tuple(options.KernelPattern(**dict(kernel)) for kernel in self.kernels),
            read_host_maps(self.hosts.aliases, self.hosts.ranks),
            self.logs.patterns(),
        )
        return Request(
            command=command,
            dataset=locate(self.dataset),
            sources=self._sources(),
            access=access,
            rules=rules,
            cluster=ClusterSettings(**dict(self.cluster)),
            lock_wait_seconds=self.storage.lock_wait_seconds,
            report=locate(self.report.out) if self.report.out else None,
            delta=locate(self.delta.path) if self.delta.path else None,
            report_days=self.report.days,
            export_command=tuple(shlex.split(self.export.nsys_rep or "")),
            retention_days=self.retention.days,
            routes=self.alerts.all_routes(),
            report_url=self.report.url,
            metrics_file=self.metrics.file,
        )

    def _sources(self) -> list[Source]:
        sources = [source for section in self.sources for source in section.sources()]
        by_endpoint = defaultdict(list)
        for place in (source.location for source in sources if source.location.server.scheme == "s3"):
            by_endpoint[place.server.s3.endpoint or self.s3.endpoint].append(place)
        # The dataset knows an object by its bucket and key alone.
        for inner, outer in (pair for places in permutations(by_endpoint.values(), 2) for pair in product(*places)):
            if inner.is_within(outer):
                raise UsageError(f"{inner} and {outer} are on different endpoints, but their files would share names")
        return sources


def load_fleet(path: str) -> Fleet:
    file = Path(path).expanduser().absolute()
    try:
        fleet = Fleet.model_validate(tomllib.loads(decode(file.read_bytes())), context=file.parent)
        fleet.request("")
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from error
    except (tomllib.TOMLDecodeError, RecursionError, UsageError) as error:
        raise UsageError(f"{path}: {error}") from error
    except ValidationError as error:
        # Never the values themselves: someone may have pasted a secret.
        faults = (_fault(fault["loc"], fault["msg"]) for fault in error.errors())
        raise UsageError(f"{path}: {'; '.join(faults)}") from None
    return fleet


def _fault(place: tuple[int | str, ...], message: str) -> str:
    key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in place).lstrip(".")
    return (f"{key}: " if key else "") + message.removeprefix("Value error, ")
