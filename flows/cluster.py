"""The Dask cluster: a local one on loopback, or one that is already running."""

import logging
import os
import sys
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from importlib.machinery import ModuleSpec
from importlib.metadata import version
from queue import Empty, SimpleQueue
from typing import Any

from ..tasks.derive.registry import recipes
from ..tasks.digest import digest_of
from ..tasks.errors import PipelineError
from ..tasks.options import Rules
from ..tasks.readers.registry import READERS
from ..tasks.workers import Item, Task, Value, WorkerDied
from .warm_start import start_importing

_WAIT_FOR_WORKERS_SECONDS = 120
_CONNECT_SECONDS = 20
_LOCAL_SETTINGS = {
    # A bad report should kill few workers before it is isolated.
    "distributed.scheduler.allowed-failures": 1,
    "distributed.scheduler.worker-saturation": 1.0,
    # Workers hold no data that they could spill, so a paused one would never resume.
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
    "distributed.worker.multiprocessing-method": "forkserver",
    "distributed.worker.profile.enabled": False,
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.admin.tick.limit": "1h",
    # These feed a dashboard that is off, and at Dask's own pace cost a tenth of a core.
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
    # Dask's debugging log would keep the last thousand tasks alive in the driver, and all their reports.
    "distributed.admin.low-level-log-length": 0,
}


def code_version() -> str:
    """Differs between builds that would give different rows."""
    readers = {name: reader.version for name, reader in READERS.items()}
    return f"{version('fleetprof')} ({digest_of(readers, recipes(Rules()))[:8]})"


class DaskWorkers:
    """Connects when it is first given work, so a night with nothing new starts no cluster."""

    def __init__(self, workers: int | None, scheduler: str | None) -> None:
        self._workers = workers
        self._scheduler = scheduler
        self._unchecked_paths: list[str] = []
        self._open = ExitStack()

    def close(self) -> None:
        self._open.close()

    @property
    def count(self) -> int:
        if self._scheduler:
            return max(1, len(self._client.nthreads()))
        if self._workers:
            return self._workers
        from dask.system import CPU_COUNT

        return min(CPU_COUNT, 16)

    def require(self, paths: Iterable[str]) -> None:
        self._unchecked_paths += paths if self._scheduler else ()

    def map(
        self, task: Callable[[Item], Value], items: Iterable[Item | None]
    ) -> Iterator[tuple[Item, Value | WorkerDied]]:
        running: dict[Any, Item] = {}
        finished: SimpleQueue[Any] = SimpleQueue()

        def collect() -> tuple[Item, Value | WorkerDied]:
            future = self._next(finished)
            value = _value_of(future)
            future.release()
            return running.pop(future), value

        most = 0
        try:
            for item in items:
                if item is not None:
                    # Bound beforehand, so that Dask does not search the item for futures.
                    future = self._ready_client().submit(partial(task, item), key=_key(task), pure=False)
                    running[future] = item
                    future.add_done_callback(finished.put)
                if item is None or len(running) >= (most := most or 2 * self.count):
                    yield collect()
            while running:
                yield collect()
        finally:
            if running and self._client.status == "running":
                self._client.cancel(list(running))

    def compute(self, graph: Mapping[str, Task]) -> dict[str, Any]:
        """A task that was running when its worker died gets one more try, alone."""
        values: dict[str, Any] = {}
        while left := {key: task for key, task in graph.items() if key not in values}:
            values |= {key: value for key, value in self._attempt(left, values) if not isinstance(value, WorkerDied)}
            for key in [key for key in left if key not in values and values.keys() >= set(graph[key].needs)]:
                values.update(self._attempt({key: graph[key]}, values))
        return values

    def _attempt(self, tasks: Mapping[str, Task], done: Mapping[str, Any]) -> list[tuple[str, Any]]:
        from dask.task_spec import DataNode, TaskRef
        from dask.task_spec import Task as DaskTask

        keys = {key: f"{key}-{uuid.uuid4().hex}" for key in tasks}
        graph = {
            keys[key]: DaskTask(
                keys[key], call, *(TaskRef(keys[n]) if n in keys else DataNode(None, done[n]) for n in needs)
            )
            for key, (call, needs) in tasks.items()
        }
        futures = self._ready_client().get(graph, list(graph), sync=False)
        finished: SimpleQueue[Any] = SimpleQueue()
        try:
            for future in futures:
                future.add_done_callback(finished.put)
            values = {future.key: _value_of(future) for future in (self._next(finished) for _ in futures)}
        finally:
            if self._client.status == "running":
                self._client.cancel(futures)
        return [(key, values[own]) for key, own in keys.items()]

    def _ready_client(self) -> Any:
        paths, self._unchecked_paths = self._unchecked_paths, []
        for worker, unseen in self._client.run(_unseen, paths).items() if paths else ():
            if unseen:
                raise PipelineError(f"the Dask worker {worker} cannot see {unseen[0]}: use a shared mount, or s3://")
        return self._client

    def _next(self, finished: SimpleQueue[Any]) -> Any:
        last_seen = time.monotonic()
        while True:
            try:
                return finished.get(timeout=5)
            except Empty:
                if self._client.status == "running" and self._client.nthreads():
                    last_seen = time.monotonic()
                elif time.monotonic() - last_seen > _WAIT_FOR_WORKERS_SECONDS:
                    raise PipelineError("the Dask cluster has no workers left; the next run resumes the work") from None

    @cached_property
    def _client(self) -> Any:
        if self._scheduler:
            return self._connect(self._scheduler)
        start_importing()
        import dask.config
        from distributed import Client, LocalCluster

        self._open.enter_context(dask.config.set(_LOCAL_SETTINGS))
        self._open.enter_context(_script_hidden())
        cluster = LocalCluster(  # type: ignore[no-untyped-call]
            n_workers=self.count,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
            memory_limit=0,
            env=dict(os.environ),  # The process that they are forked from may be older than the credentials.
            silence_logs=logging.CRITICAL,
        )
        self._open.enter_context(cluster)
        return self._open.enter_context(Client(cluster, set_as_default=False))  # type: ignore[no-untyped-call]

    def _connect(self, address: str) -> Any:
        from distributed import Client

        try:
            client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
            self._open.enter_context(client)
        except (OSError, ValueError) as error:
            raise PipelineError(f"cannot reach the Dask scheduler at {address}: {error}") from error
        try:
            client.wait_for_workers(1, timeout=_WAIT_FOR_WORKERS_SECONDS)
        except TimeoutError as error:
            raise PipelineError(f"the Dask scheduler at {address} has no workers") from error
        _check_versions(client)
        return client


def _value_of(future: Any) -> Any:
    from distributed import KilledWorker

    try:
        return future.result(timeout=_WAIT_FOR_WORKERS_SECONDS)
    except (KilledWorker, TimeoutError):
        return WorkerDied()
    except CancelledError as error:
        raise PipelineError(f"the Dask cluster dropped the work: {error}") from error


@contextmanager
def _script_hidden() -> Iterator[None]:
    """A new process runs the calling script again, unless it is named so. Workers need nothing from it."""
    script = sys.modules["__main__"]
    own, script.__spec__ = getattr(script, "__spec__", None), ModuleSpec("__main__", None)
    try:
        yield
    finally:
        script.__spec__ = own


def _check_versions(client: Any) -> None:
    def installed() -> str:  # Nested, so that it travels whole to a worker that lacks this module.
        import importlib

        try:
            return str(importlib.import_module("fleetprof.flows.cluster").code_version())
        except (ImportError, AttributeError):
            return "none"

    for name, found in (client.run(installed) | {"scheduler": client.run_on_scheduler(installed)}).items():
        if found != code_version():
            where = "scheduler" if name == "scheduler" else f"worker {name}"
            raise PipelineError(f"the Dask {where} needs fleetprof {code_version()}, and has {found}: install it there")


def _unseen(paths: Sequence[str]) -> list[str]:
    return [path for path in paths if not os.path.exists(path)]  # noqa: PTH110


def _key(task: Callable[..., object]) -> str:
    """Names the task in Dask's dashboard."""
    return f"{getattr(task, 'func', task).__name__}-{uuid.uuid4().hex}"
