"""FTP and HTTP servers on loopback, each with a folder as its root."""

import re
import sys
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

from .servers import free_port, listens, running, wait_until


@contextmanager
def ftp_server(folder, *options):
    """Yields its `url`, its `process` and its `log`, which has a line for each download."""
    port, log = free_port(), folder.parent / "ftp.log"
    folder.mkdir(exist_ok=True)
    with running(
        [sys.executable, "-m", "pyftpdlib", "-i", "127.0.0.1", "-p", port, "-d", folder, *options], log
    ) as ftp:
        wait_until(lambda: listens(port), what="the FTP server")
        yield SimpleNamespace(url=f"ftp://127.0.0.1:{port}", process=ftp, log=log)


class WebServer(ThreadingHTTPServer):
    """Python's own file server, which ignores ranges unless `has_ranges` is set."""

    request_queue_size = 256

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), partial(_Handler, directory=folder))
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.has_ranges = False
        self.fault = lambda request: None  # an HTTP status, an address to redirect to, or "cut"
        self.downloads = []

    def handle_error(self, request, client_address):
        """Clients that have read enough hang up."""


class _Handler(SimpleHTTPRequestHandler):
    def send_head(self):
        fault, file = self.server.fault(self), Path(self.translate_path(self.path))
        if isinstance(fault, int):
            return self.send_error(fault)
        if fault == "cut":
            return self._answer(200, b"half", {"Content-Length": file.stat().st_size})
        if fault:
            return self._answer(302, b"", {"Location": fault})
        if self.command == "GET" and file.is_file():
            self.server.downloads.append(file.name)
            if self.server.has_ranges and (span := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))):
                data = file.read_bytes()[int(span[1]) : int(span[2]) + 1 if span[2] else None]
                return self._answer(206 if data else 416, data, {"Content-Length": len(data)})
        return super().send_head()

    def _answer(self, status, data, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *arguments):
        """Quiet."""


@contextmanager
def web_server(folder):
    with WebServer(folder) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
