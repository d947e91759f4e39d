"""Dask: finds or starts the cluster, and runs the pipeline's work on it.

Dask is imported only when there is work, so a night with nothing new starts no cluster.
"""

import inspect
import logging
import os
import pkgutil
import sys
import time
import traceback
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from importlib.machinery import ModuleSpec
from importlib.metadata import version
from multiprocessing import forkserver
from typing import Any

from ..tasks.errors import PipelineError
from ..tasks.workers import Item, Task, Value, WorkerDied

WORKER_ENVIRONMENT = {
    # Dask supplies the parallelism.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # Readers free and allocate megabytes at a time. With Dask's eager trimming, traces take twice as long.
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
    "MALLOC_TOP_PAD_": str(64 << 20),
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "ARROW_DEFAULT_MEMORY_POOL": "system",  # so that Arrow and Python reuse each other's pages
}
_STARTED_CLUSTER_SETTINGS = {
    # A bad report should kill few workers before it is isolated.
    "distributed.scheduler.allowed-failures": 1,
    "distributed.scheduler.worker-saturation": 1.0,
    # Workers hold no data that they could spill, so a paused one would never resume.
    "distributed.worker.memory.pause": False,
    # Dask's debugging log would keep the last thousand tasks alive in the driver, and all their reports.
    "distributed.admin.low-level-log-length": 0,
}
_LOCAL_CLUSTER_SETTINGS = {
    # Nothing but its task ends a local worker.
    "distributed.scheduler.allowed-failures": 0,
    "distributed.worker.multiprocessing-method": "forkserver",
    # The HTTP ports take no credentials, so they serve nothing.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    # These feed a dashboard that is off, and at Dask's own pace cost a tenth of a core.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
}
_MOST_LOCAL_WORKERS = 16
_LEAST_PLANNED_WORKERS = 8  # Any other cluster may grow, so the work is split for more workers than it may have.
_PATHS_CHECKED = 16  # They travel with each task, and a thousand nodes' folders lie on few mounts.
_CONNECT_SECONDS = 20
_SILENT_SECONDS = 120  # A scheduler that does not answer for so long counts as lost.
_POLL_SECONDS = 0.01
_CHECK_SECONDS = 1


@dataclass(frozen=True)
class ClusterSettings:
    """At most one of `workers`, `scheduler`, `cluster_class` and `client` is set. With none, the cluster is local."""

    workers: int | None = None
    scheduler: str | None = None
    cluster_class: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    adapt: Mapping[str, Any] | None = None
    client: Any = None
    wait_seconds: float = 300  # for a worker, since a batch system may hold the jobs in its queue

    @property
    def is_local(self) -> bool:
        return not (self.scheduler or self.cluster_class or self.client)


class DaskWorkers:
    """Submits all work at once, and leaves it to Dask's scheduler to queue it and to scale the cluster."""

    def __init__(self, settings: ClusterSettings, say: Callable[[str], None] = lambda text: None) -> None:
        self._settings, self._say = settings, say
        self._paths: tuple[str, ...] = ()
        self._stack = ExitStack()

    def close(self) -> None:
        self._stack.close()

    @property
    def count(self) -> int:
        if self._settings.is_local:
            return _local_worker_count(self._settings)
        with _scheduler_watched(self._client) as client:
            return max(_LEAST_PLANNED_WORKERS, _running_threads(client))

    def require(self, paths: Iterable[str]) -> None:
        self._paths += tuple(sorted(paths)[:_PATHS_CHECKED])

    def map(
        self, task: Callable[[Item], Value], items: Iterable[Item], skip: Callable[[Item], bool] = lambda item: False
    ) -> Iterator[tuple[Item, Value | WorkerDied]]:
        """Dask blames a worker's death on all of its tasks, so each of those gets one more try, alone."""
        name = getattr(task, "func", task).__name__

        def attempt(some: Iterable[Item]) -> Iterator[tuple[Item, Value | WorkerDied]]:
            if not (wanted := [item for item in some if not skip(item)]):
                return
            with _scheduler_watched(self._client) as client:
                # Each item is bound beforehand, so that Dask does not search it for futures.
                futures = {
                    client.submit(self._guarded(partial(task, item)), key=_key(name), priority=-position): item
                    for position, item in enumerate(wanted)
                }
                yield from self._results(client, futures, skip)

        suspects = []
        for item, value in attempt(items):
            if isinstance(value, WorkerDied):
                suspects.append(item)
            else:
                yield item, value
        for item in suspects:
            yield from attempt([item])

    def compute(self, graph: Mapping[str, Task]) -> dict[str, Any]:
        """As in `map`, a task that was running when its worker died gets one more try, alone."""
        from dask.task_spec import DataNode, TaskRef
        from dask.task_spec import Task as DaskTask

        values: dict[str, Any] = {}

        def attempt(names: list[str]) -> list[tuple[str, Any]]:
            keys = {name: _key(name) for name in names}
            nodes = {}
            for name, key in keys.items():
                needs = (TaskRef(keys[n]) if n in keys else DataNode(None, values[n]) for n in graph[name].needs)
                nodes[key] = DaskTask(key, self._guarded(graph[name].call), *needs)
            with _scheduler_watched(self._client) as client:
                futures = client.get(nodes, list(nodes), sync=False)
                return list(self._results(client, dict(zip(futures, names, strict=True))))

        while left := [name for name in graph if name not in values]:
            values |= {name: value for name, value in attempt(left) if not isinstance(value, WorkerDied)}
            for name in [name for name in left if name not in values and values.keys() >= set(graph[name].needs)]:
                values.update(attempt([name]))
        return values

    def _guarded(self, call: Callable[..., Value]) -> Callable[..., Value]:
        if self._settings.is_local:
            return partial(_run_task, call, None, ())
        return partial(_run_task, call, code_version(), self._paths)

    def _results(
        self, client: Any, futures: dict[Any, Item], skip: Callable[[Item], bool] = lambda item: False
    ) -> Iterator[tuple[Item, Any]]:
        """As the futures finish. Dask would wait for ever on a cluster that has no workers, so this watches it."""
        from distributed import as_completed

        finished = as_completed(futures, loop=client.loop)  # type: ignore[no-untyped-call]
        checked_at = had_workers_at = time.monotonic()
        try:
            while futures:
                if not finished.has_ready():  # type: ignore[no-untyped-call]
                    time.sleep(_POLL_SECONDS)
                elif (future := next(finished)) in futures:
                    value = self._value_of(future)
                    future.release()
                    yield futures.pop(future), value
                if time.monotonic() - checked_at < _CHECK_SECONDS:
                    continue
                for future in [future for future, item in futures.items() if skip(item) and not future.done()]:
                    future.release()
                    del futures[future]
                checked_at = time.monotonic()
                if _running_threads(client):
                    had_workers_at = checked_at
                elif checked_at - had_workers_at > self._settings.wait_seconds:
                    raise PipelineError(
                        f"the Dask cluster has had no running worker for {self._settings.wait_seconds:g} s "
                        "(cluster.wait_seconds); the next run resumes the work"
                    )
        finally:
            for future in futures:
                future.release()

    def _value_of(self, future: Any) -> Any:
        from distributed import KilledWorker

        try:
            return future.result(timeout=self._settings.wait_seconds)
        except (KilledWorker, TimeoutError):  # A result dies with its worker, too.
            return WorkerDied()

    @cached_property
    def _client(self) -> Any:
        settings = self._settings
        client = settings.client or self._stack.enter_context(_open_client(settings))
        if not settings.is_local:
            with _scheduler_watched(client):
                self._check_installed(client)
        return client

    def _check_installed(self, client: Any) -> None:
        """A worker without fleetprof would die of its first task, and the report would get the blame."""

        def installed() -> str:  # Nested, so that it travels whole to a process that lacks this module.
            import importlib

            try:
                return str(importlib.import_module("fleetprof.flows.cluster").code_version())
            except (ImportError, AttributeError):
                return "none"

        if not _running_threads(client):
            self._say(f"Waiting up to {self._settings.wait_seconds:g} s for a Dask worker")
        _require_version("scheduler", client.run_on_scheduler(installed), code_version())
        # A queued task is what makes an adaptive cluster start its first worker.
        list(self._results(client, {client.submit(installed, pure=False): None}))
        for address, found in client.run(installed, on_error="ignore").items():
            _require_version(f"worker {address}", found, code_version())


def preload_workers() -> None:
    """Starts the process that local workers are forked from. It does their imports while the caller does its own."""
    added = {name: value for name, value in WORKER_ENVIRONMENT.items() if name not in os.environ}
    os.environ.update(added)
    try:
        forkserver.set_forkserver_preload([f"{__package__}.worker_imports"])
        forkserver.ensure_running()
    finally:
        for name in added:
            del os.environ[name]


@cache
def code_version() -> str:
    """Differs between builds that would give different rows."""
    from ..tasks.derive.registry import recipes
    from ..tasks.digest import digest_of
    from ..tasks.options import Rules
    from ..tasks.readers.registry import READERS

    readers = {name: reader.version for name, reader in READERS.items()}
    return f"{version('fleetprof')} ({digest_of(readers, recipes(Rules()))[:8]})"


@contextmanager
def _open_client(settings: ClusterSettings) -> Iterator[Any]:
    if settings.is_local:
        preload_workers()
    import dask.config
    from distributed import Client
    from distributed.utils import silence_logging_cmgr

    with ExitStack() as stack:
        stack.enter_context(silence_logging_cmgr(logging.CRITICAL))  # Failures come as exceptions, in one line.
        try:
            cluster: Any = settings.scheduler
            if not cluster:
                stack.enter_context(dask.config.set(_STARTED_CLUSTER_SETTINGS))
                stack.enter_context(_script_hidden())
                cluster = stack.enter_context((_local_cluster if settings.is_local else _cluster_of_class)(settings))
            client = Client(cluster, timeout=_CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
        except Exception as error:  # Each cluster class and each protocol raises its own kinds.
            raise PipelineError(_cannot_connect(settings, error)) from error
        yield stack.enter_context(client)


@contextmanager
def _local_cluster(settings: ClusterSettings) -> Iterator[Any]:
    import dask.config
    from distributed import LocalCluster

    with (
        dask.config.set(_LOCAL_CLUSTER_SETTINGS),
        LocalCluster(  # type: ignore[no-untyped-call]
            n_workers=_local_worker_count(settings),
            threads_per_worker=1,
            host="127.0.0.1",
            security=True,  # Temporary TLS credentials, or any user of the machine could run code as this one.
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
            memory_limit=0,
            env=dict(os.environ),  # The process that they are forked from may be older than the credentials.
            silence_logs=logging.CRITICAL,
        ) as cluster,
    ):
        yield cluster


@contextmanager
def _cluster_of_class(settings: ClusterSettings) -> Iterator[Any]:
    cluster_class, options = pkgutil.resolve_name(settings.cluster_class or ""), dict(settings.options)
    if "security" in inspect.signature(cluster_class).parameters and "protocol" not in options:
        options.setdefault("security", True)
    with cluster_class(**options) as cluster:
        if settings.adapt is not None:
            cluster.adapt(**settings.adapt)
        yield cluster


def _local_worker_count(settings: ClusterSettings) -> int:
    from dask.system import CPU_COUNT

    return settings.workers or min(CPU_COUNT, _MOST_LOCAL_WORKERS)


@contextmanager
def _script_hidden() -> Iterator[None]:
    """A new process runs the calling script again, unless it is named so. Workers need nothing from it."""
    script = sys.modules["__main__"]
    spec, script.__spec__ = getattr(script, "__spec__", None), ModuleSpec("__main__", None)
    try:
        yield
    finally:
        script.__spec__ = spec


def _cannot_connect(settings: ClusterSettings, error: Exception) -> str:
    cause = " ".join(str(error.__cause__ if isinstance(error, RuntimeError) and error.__cause__ else error).split())
    if not settings.scheduler:
        return f"cannot start the Dask cluster {settings.cluster_class or 'on this machine'}: {cause}"
    if settings.scheduler.startswith("tls://") and isinstance(error, TypeError):
        cause = "it needs certificates: set distributed.comm.tls.ca-file, client.cert and client.key in Dask's settings"
    return f"cannot reach the Dask scheduler at {settings.scheduler}: {cause}"


@contextmanager
def _scheduler_watched(client: Any) -> Iterator[Any]:
    """Each of Dask's calls has its own way to fail once the scheduler is gone."""
    try:
        yield client
    except Exception as error:
        if isinstance(error, OSError | CancelledError) or client.status != "running":
            raise PipelineError("the Dask scheduler went away or dropped the work; the next run resumes it") from error
        raise


def _running_threads(client: Any) -> int:
    """This leaves out the workers that Dask has paused."""
    return sum(client.sync(client.scheduler.ncores_running, callback_timeout=_SILENT_SECONDS).values())


def _key(name: str) -> str:
    """Names the task in Dask's dashboard."""
    return f"{name}-{uuid.uuid4().hex}"


def _run_task(call: Callable[..., Value], needed_version: str | None, paths: tuple[str, ...], *needs: Any) -> Value:
    """Runs on a worker. Dask stalls on an exception that it cannot pickle, so only a plain one leaves."""
    try:
        if needed_version:
            _check_worker(needed_version, paths)
        return call(*needs)
    except PipelineError as error:
        failure = type(error)(str(error))
    except BaseException as error:
        where = traceback.extract_tb(error.__traceback__)[-1]
        failure = PipelineError(f"a worker failed at {where.filename}:{where.lineno}: {type(error).__name__}: {error}")
    raise failure  # Outside the handlers, so that it does not carry the original along.


@cache
def _check_worker(needed_version: str, paths: tuple[str, ...]) -> None:
    """With every task, since workers may join at any time."""
    from distributed import get_worker

    name = f"worker {get_worker().address}"
    _require_version(name, code_version(), needed_version)
    if unseen := [path for path in paths if not os.path.exists(path)]:  # noqa: PTH110
        raise PipelineError(f"the Dask {name} cannot see {unseen[0]}: use a shared mount, or s3://")


def _require_version(process: str, found: str, needed: str) -> None:
    if found != needed:
        raise PipelineError(f"the Dask {process} needs fleetprof {needed}, and has {found}: install it there")
