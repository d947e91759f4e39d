"""Runs the pipeline's work on Dask. It connects only when there is work, so a quiet night starts no cluster."""

import os
import queue
import time
import traceback
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import cache, cached_property, partial
from typing import Any

from ..tasks.errors import PipelineError
from ..tasks.workers import Item, Task, Value, WorkerDied
from .cluster import ClusterSettings, code_version, open_client

_LEAST_PLANNED_WORKERS = 8  # Any other cluster may grow, so the work is split for more workers than it may have.
_PATHS_CHECKED = 16  # They travel with each task, and a thousand nodes' folders lie on few mounts.
_SILENT_SECONDS = 120  # A scheduler that does not answer for so long counts as lost.
_CHECK_SECONDS = 1
_LOSS_CHECK_SECONDS = 0.02  # less than a worker takes to restart


class DaskWorkers:
    """Submits all work at once, and leaves it to Dask's scheduler to queue it and to scale the cluster."""

    def __init__(self, settings: ClusterSettings, say: Callable[[str], None] = lambda text: None) -> None:
        self._settings, self._say = settings, say
        self._paths: tuple[str, ...] = ()
        self._stack = ExitStack()
        self._fetchers = ThreadPoolExecutor()

    def close(self) -> None:
        self._stack.close()
        self._fetchers.shutdown(wait=False)

    @property
    def count(self) -> int:
        if self._settings.is_local:
            return self._settings.local_worker_count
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
        values: dict[str, Any] = {}

        def attempt(names: list[str]) -> list[tuple[str, Any]]:
            futures: dict[str, Any] = {}
            with _scheduler_watched(self._client) as client:
                for name in names:
                    needs = [futures[need] if need in futures else values[need] for need in graph[name].needs]
                    futures[name] = client.submit(self._guarded(graph[name].call), *needs, key=_key(name))
                return list(self._results(client, {future: name for name, future in futures.items()}))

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
        checked_at, empty_checks = time.monotonic(), 0
        try:
            while futures:
                try:
                    future = finished.queue.get(timeout=_CHECK_SECONDS)
                except queue.Empty:
                    future = None
                if future in futures:
                    value = self._value_of(future)
                    future.release()
                    yield futures.pop(future), value
                if time.monotonic() - checked_at < _CHECK_SECONDS:
                    continue
                for unwanted in [future for future, item in futures.items() if skip(item) and not future.done()]:
                    unwanted.release()
                    del futures[unwanted]
                checked_at = time.monotonic()
                empty_checks = 0 if _running_threads(client) else empty_checks + 1
                if empty_checks * _CHECK_SECONDS > self._settings.wait_seconds:
                    raise PipelineError(
                        f"the Dask cluster has had no running worker for {self._settings.wait_seconds:g} s "
                        "(cluster.wait_seconds); the next run resumes the work"
                    )
        finally:
            for future in futures:
                future.release()

    def _value_of(self, future: Any) -> Any:
        """A result dies with its worker. Dask would compute it again, for ever if the task leaves its worker doomed."""
        from distributed import KilledWorker

        fetching = self._fetchers.submit(future.result, timeout=self._settings.wait_seconds)
        while not wait([fetching], _LOSS_CHECK_SECONDS).done:
            if future.status in ("lost", "pending"):
                return WorkerDied()
        try:
            return fetching.result()
        except (KilledWorker, TimeoutError):
            return WorkerDied()

    @cached_property
    def _client(self) -> Any:
        settings = self._settings
        client = settings.client or self._stack.enter_context(open_client(settings))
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
