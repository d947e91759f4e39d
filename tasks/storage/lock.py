"""One writer at a time. A dead writer's lock frees itself."""

import fcntl
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import msgspec
import psutil

from ..errors import Conflict, NotFound, PipelineError, StorageError
from .local import naming
from .store import Store

LOCK = "_meta/lock"
LEASE_SECONDS = 60.0
_POLL_SECONDS = 0.5

Announce = Callable[[str], None]
CheckHeld = Callable[[], None]  # raises `Conflict` once the lock may be another writer's


class Holder(msgspec.Struct, frozen=True):
    host: str
    pid_namespace: str
    pid: int
    started: float
    token: str
    renewed: float = 0  # 0 once released

    def __str__(self) -> str:
        return f"process {self.pid} on {self.host}"


def writer_lock(store: Store, wait_seconds: float, announce: Announce) -> AbstractContextManager[CheckHeld]:
    hold = _kernel_lock if store.location.is_local else _lease
    return hold(store, lambda attempt: _wait_for_turn(attempt, store, wait_seconds, announce))


def _wait_for_turn(attempt: Callable[[], str | None], store: Store, wait_seconds: float, announce: Announce) -> None:
    """`attempt` takes the lock, or says who has it."""
    deadline = time.monotonic() + wait_seconds
    holder = attempt()
    if holder and wait_seconds:
        announce(f"{holder} is writing to {store.location}; waiting up to {wait_seconds:g} s")
    while holder:
        if time.monotonic() >= deadline:
            raise PipelineError(f"{store.location} is locked by another writer ({holder}); run again when it is done")
        time.sleep(_POLL_SECONDS)
        holder = attempt()


@contextmanager
def _kernel_lock(store: Store, wait: Callable[[Callable[[], str | None]], None]) -> Iterator[CheckHeld]:
    path = Path(store.path(LOCK))
    with naming(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("a")

    def attempt() -> str | None:
        with naming(path):
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return path.read_text() or "another process"
            path.write_text(str(_this_process()))
        return None

    with file:
        wait(attempt)
        yield lambda: None


@contextmanager
def _lease(store: Store, wait: Callable[[Callable[[], str | None]], None]) -> Iterator[CheckHeld]:
    """A writer that loses its lease unawares is stopped by the manifest's own conditional write."""
    me, released = _this_process(), threading.Event()
    tag: str | None = None
    held_since, one_put = 0.0, threading.Lock()

    def put(renewed: float) -> None:
        nonlocal tag, held_since
        with one_put:
            tag = store.swap(LOCK, msgspec.json.encode(msgspec.structs.replace(me, renewed=renewed)), tag)
            held_since = renewed

    def check_held() -> None:
        if time.time() - held_since > LEASE_SECONDS / 2:
            put(time.time())

    def attempt() -> str | None:
        nonlocal tag
        tag = None
        with suppress(NotFound, msgspec.DecodeError):
            data, tag = store.read_tagged(LOCK)
            if _is_alive(holder := msgspec.json.decode(data, type=Holder), me):
                return str(holder)
        try:
            put(time.time())
        except Conflict:
            return "another process"
        return None

    def renew() -> None:
        while not released.wait(LEASE_SECONDS / 6):
            with suppress(StorageError):
                put(time.time())

    wait(attempt)
    heartbeat = threading.Thread(target=renew, daemon=True)
    heartbeat.start()
    try:
        yield check_held
    finally:
        released.set()
        heartbeat.join()
        with suppress(StorageError):
            put(0)  # Not a delete: some servers ignore its condition.


def _this_process() -> Holder:
    namespace = os.path.realpath("/proc/self/ns/pid").rpartition("/")[2]
    return Holder(socket.gethostname(), namespace, os.getpid(), psutil.Process().create_time(), uuid.uuid4().hex)


def _is_alive(holder: Holder, me: Holder) -> bool:
    if time.time() - holder.renewed > LEASE_SECONDS:
        return False
    if (holder.host, holder.pid_namespace) != (me.host, me.pid_namespace):
        return True
    try:
        process = psutil.Process(holder.pid)
        return abs(process.create_time() - holder.started) < 2 and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
