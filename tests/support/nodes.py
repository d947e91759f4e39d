"""Simulated nodes: SFTP servers on loopback, each with a folder as its root."""

import asyncio
import socket
import threading
import time
from contextlib import ExitStack, contextmanager

import asyncssh

from fleetprof.tasks.storage.backend import Access

from .servers import free_port


class Nodes:
    def __init__(self, folder, loop, stack):
        self.folder, self._loop, self._stack = folder, loop, stack
        self.open_connections = self.most_connections = 0
        self._client_key = asyncssh.generate_private_key("ssh-ed25519")
        folder.mkdir(parents=True, exist_ok=True)
        self._client_key.write_private_key(folder / "key")
        (folder / "known_hosts").touch()
        (folder / "ssh_config").touch()

    @property
    def toml(self):
        """The `[ssh]` section that reaches these nodes by name."""
        files = {"key_file": "key", "known_hosts": "known_hosts", "config": "ssh_config"}
        return "[ssh]\n" + "".join(f'{key} = "{self.folder / name}"\n' for key, name in files.items())

    @property
    def access(self):
        """The same, for a backend."""
        files = {"ssh_key_file": "key", "ssh_known_hosts": "known_hosts", "ssh_config": "ssh_config"}
        return Access(**{key: str(self.folder / name) for key, name in files.items()})

    def freeze(self, seconds):
        """All nodes fall silent, with their connections open."""
        self._loop.call_soon_threadsafe(time.sleep, seconds)

    def add(self, name, state="up"):
        """`state` is up, down (refuses), frozen (accepts and says nothing) or impostor (unknown host key)."""
        port, host_key, root = free_port(), asyncssh.generate_private_key("ssh-ed25519"), self.folder / name
        root.mkdir()
        with (self.folder / "ssh_config").open("a") as config:
            config.write(f"Host {name}\n  HostName 127.0.0.1\n  Port {port}\n")
        if state != "impostor":
            with (self.folder / "known_hosts").open("a") as known_hosts:
                known_hosts.write(f"[127.0.0.1]:{port} {host_key.export_public_key().decode()}")
        if state == "frozen":
            self._stack.enter_context(socket.create_server(("127.0.0.1", port)))
        elif state != "down":
            server = asyncio.run_coroutine_threadsafe(self._listen(port, host_key, root), self._loop).result()
            self._stack.callback(self._loop.call_soon_threadsafe, server.close)
        return root

    async def _listen(self, port, host_key, root):
        nodes = self

        class Counting(asyncssh.SSHServer):
            def connection_made(self, connection):
                nodes.open_connections += 1
                nodes.most_connections = max(nodes.most_connections, nodes.open_connections)

            def connection_requested(self, host, *_):
                return host == "127.0.0.1"  # Any node can be a jump host for another.

            def connection_lost(self, error):
                nodes.open_connections -= 1

        return await asyncssh.listen(
            "127.0.0.1",
            port,
            server_factory=Counting,
            server_host_keys=[host_key],
            authorized_client_keys=asyncssh.import_authorized_keys(self._client_key.export_public_key().decode()),
            sftp_factory=lambda channel: asyncssh.SFTPServer(channel, chroot=bytes(root)),
        )


@contextmanager
def sftp_nodes(folder):
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    with ExitStack() as stack:
        stack.callback(loop.call_soon_threadsafe, loop.stop)
        yield Nodes(folder, loop, stack)
