"""One node, over SFTP. Its host key is always checked, and so is that of each jump host."""

import asyncio
import stat
import threading
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import Any

import asyncssh
from fsspec.asyn import get_loop, sync

from ..errors import Forbidden, NotFound, StorageError, Unanswered
from .backend import Access, Listed, Result, leads_back, with_retries
from .location import SSH_SERVER, Server
from .timeouts import transfer_seconds

_LOST = (asyncssh.ConnectionLost, asyncssh.SFTPConnectionLost, asyncssh.SFTPNoConnection, ConnectionResetError)


class SftpBackend:
    def __init__(self, server: Server, access: Access) -> None:
        self._server = server
        self._access = access
        self._lock = threading.Lock()
        self._session: tuple[asyncssh.SSHClientConnection, asyncssh.SFTPClient] | None = None
        self._outage: Exception | None = None  # remembered, so that a dead node costs one timeout

    def resolve(self, path: str) -> str:
        if stat.S_ISDIR(self._call(path, lambda sftp: sftp.stat(_raw(path))).permissions or 0):
            return self._real_folder(path)
        folder, _, name = path.rpartition("/")
        return f"{self._real_folder(folder)}/{name}"

    def _real_folder(self, path: str) -> str:
        return _text(self._call(path, lambda sftp: sftp.realpath(_raw(path)))).rstrip("/")

    def walk(self, path: str) -> Iterator[Listed | StorageError]:
        root = self._call(path, lambda sftp: sftp.stat(_raw(path)))
        if not stat.S_ISDIR(root.permissions or 0):
            yield _listed(path, root)
            return
        pending, visited = [path], set[str]()
        while pending:
            try:
                yield from self._list_folder(pending.pop(), path, pending, visited)
            except StorageError as error:
                yield error
                if self._outage:
                    return

    def _list_folder(
        self, path: str, root: str, pending: list[str], visited: set[str]
    ) -> Iterator[Listed | StorageError]:
        folder = self._real_folder(path)
        if folder in visited or leads_back(folder, path, root):
            return
        visited.add(folder)
        for entry in self._call(folder, lambda sftp: sftp.readdir(_raw(folder))):
            name = _text(entry.filename)
            if name in (".", "..") or "/" in name:
                continue
            child = f"{folder}/{name}"
            try:
                attributes = self._followed(child) if stat.S_ISLNK(entry.attrs.permissions or 0) else entry.attrs
            except Forbidden as error:
                yield error
                continue
            if stat.S_ISDIR(attributes.permissions or 0):
                pending.append(child)
            elif stat.S_ISREG(attributes.permissions or 0):
                yield _listed(child, attributes)

    def _followed(self, link: str) -> asyncssh.SFTPAttrs:
        """Empty for a link to nowhere. Servers differ in how they report a loop: some only say "failure"."""
        try:
            return self._call(link, lambda sftp: sftp.stat(_raw(link)))
        except StorageError as error:
            if self._outage or isinstance(error, Forbidden):
                raise
            return asyncssh.SFTPAttrs()

    def stat(self, path: str) -> Listed:
        return _listed(path, self._call(path, lambda sftp: sftp.stat(_raw(path))))

    def read(self, path: str, start: int = 0, length: int | None = None) -> bytes:
        async def get(sftp: asyncssh.SFTPClient) -> bytes:
            async with sftp.open(_raw(path), "rb") as file:
                data: bytes = await file.read(-1 if length is None else length, start)
                return data

        return self._call(path, get, transfer_seconds(length))

    def close(self) -> None:
        if self._session:
            get_loop().call_soon_threadsafe(self._session[0].abort)
            self._session = None

    def _call(self, path: str, request: Callable[[asyncssh.SFTPClient], Awaitable[Result]], extra: float = 0) -> Result:
        def once() -> Result:
            sftp = self._client()
            return self._within_timeout(lambda: request(sftp), extra)

        where = self._server.uri + path
        try:
            return with_retries(
                once, self._access.attempts, lambda error: isinstance(error, _LOST) and not self._outage
            )
        except (asyncssh.SFTPNoSuchFile, asyncssh.SFTPNoSuchPath) as error:
            raise NotFound(f"{where}: no such file or folder") from error
        except asyncssh.SFTPPermissionDenied as error:
            raise Forbidden(f"{where}: permission denied") from error
        except (asyncssh.Error, OSError, ValueError) as error:
            if isinstance(error, _LOST) or not isinstance(error, asyncssh.SFTPError):
                self._outage = self._outage or error
            kind = Unanswered if _is_silence(error) else StorageError
            raise kind(f"{where}: {self._cause(error)}") from error

    def _client(self) -> asyncssh.SFTPClient:
        with self._lock:
            if self._outage:
                raise self._outage.with_traceback(None)
            if self._session is None or self._session[0].is_closed():
                try:
                    self._session = self._within_timeout(self._connect)
                except TimeoutError as error:
                    self._outage = error  # before the threads that wait for the lock try in turn
                    raise
            return self._session[1]

    async def _connect(self) -> tuple[asyncssh.SSHClientConnection, asyncssh.SFTPClient]:
        access = self._access
        chosen: dict[str, Any] = {
            "port": self._server.port,
            "username": self._server.user or access.ssh_user,
            "client_keys": access.ssh_key_file,
            "config": access.ssh_config,
            "known_hosts": access.ssh_known_hosts,
        }
        options = {name: value for name, value in chosen.items() if value is not None}
        connection = await _connect_checked(self._server.host.strip("[]"), options)
        try:
            return connection, await connection.start_sftp_client()
        except BaseException:
            connection.abort()
            raise

    def _within_timeout(self, start: Callable[[], Awaitable[Result]], extra: float = 0) -> Result:
        async def bounded() -> Result:
            async with asyncio.timeout(self._access.timeout_seconds + extra):
                return await start()

        try:
            result: Result = sync(get_loop(), bounded)
        except TimeoutError as error:
            raise TimeoutError from error
        return result

    def _cause(self, error: Exception) -> str:
        if isinstance(error, TimeoutError):
            return f"no answer within {self._access.timeout_seconds:g} s"
        if isinstance(error, asyncssh.HostKeyNotVerifiable):
            known_hosts = self._access.ssh_known_hosts or Path("~/.ssh/known_hosts")
            return f"its host key, or that of a jump host, is not in {known_hosts}, or differs from the one there"
        if isinstance(error, asyncssh.PermissionDenied):
            return "the SSH login was refused; check the user, and the agent or key file"
        return str(error)


async def _connect_checked(
    host: str, options: dict[str, Any], via: tuple[str, ...] = ()
) -> asyncssh.SSHClientConnection:
    """Left to itself, asyncssh takes `UserKnownHostsFile none` to mean that every key is trusted.

    So each jump host is reached from here too. `via` are the hosts that this one is a jump host for.
    """
    if host in via:
        raise ValueError(f"the SSH config makes {host} a jump host for itself")
    only_config = options | {"client_keys": None, "host": host, "final": True}
    configured = await asyncssh.SSHClientConnectionOptions.construct(**only_config)
    # An empty list stands for ~/.ssh/known_hosts.
    known_hosts = configured.known_hosts or configured.config.get("GlobalKnownHostsFile", [])
    tunnel = None
    if isinstance(configured.tunnel, str):
        earlier, _, last = configured.tunnel.rpartition(",")
        if not (jump := SSH_SERVER.fullmatch(last.strip())):
            raise ValueError(f"the SSH config's ProxyJump {last!r} is not [USER@]HOST[:PORT]")
        chosen = {"port": int(jump["port"] or 0), "username": jump["user"], "tunnel": earlier}
        chosen |= {name: options.get(name) for name in ("config", "known_hosts")}
        jump_options = {name: value for name, value in chosen.items() if value}
        tunnel = await _connect_checked(jump["host"].strip("[]"), jump_options, (*via, host))
    checked: dict[str, Any] = options | {"known_hosts": known_hosts, "tunnel": tunnel}
    try:
        connection = await asyncssh.connect(host, **checked)
    except BaseException:
        if tunnel:
            tunnel.abort()
        raise
    connection.set_tunnel(tunnel)  # It closes with the connection.
    return connection


def _is_silence(error: Exception) -> bool:
    """Not a refused login or host key, nor a fault of a file on either side."""
    return isinstance(error, _LOST) or (isinstance(error, OSError) and error.filename is None)


def _raw(path: str) -> bytes:
    return (path or "/").encode(errors="surrogateescape")


def _text(name: str | bytes) -> str:
    return name if isinstance(name, str) else name.decode(errors="surrogateescape")


def _listed(path: str, attributes: asyncssh.SFTPAttrs) -> Listed:
    return Listed(path, attributes.size or 0, attributes.mtime or 0, f"{attributes.size}:{attributes.mtime}")
