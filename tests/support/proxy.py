"""An HTTP proxy in front of the loopback S3 server, which delays, fails, freezes and counts requests."""

import http.client
import threading
import time
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Proxy(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 256

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream = upstream.removeprefix("http://")
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        self.delay_seconds = 0
        self.fault = lambda method, path: (
            None
        )  # an HTTP status, alone or with S3's error code; "freeze" or "lose answer"
        self.requests = []  # method, path, bytes answered
        self.last_headers = {}
        self.stopping = threading.Event()

    def handle_error(self, request, client_address):
        """Clients that gave up are expected."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _forward(self):
        proxy = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        proxy.last_headers = self.headers
        time.sleep(proxy.delay_seconds)
        fault = proxy.fault(self.command, self.path)
        if fault == "freeze":
            proxy.stopping.wait(60)
            self.close_connection = True
            return None
        if isinstance(fault, int):
            return self._answer(fault, [("Content-Length", "0")], b"")
        if isinstance(fault, tuple):
            error = f"<Error><Code>{fault[1]}</Code><Message>refused</Message></Error>".encode()
            return self._answer(fault[0], [("Content-Length", str(len(error)))], error)
        with closing(http.client.HTTPConnection(proxy.upstream)) as upstream:
            upstream.request(self.command, self.path, body, dict(self.headers))
            answer = upstream.getresponse()
            data = answer.read()
        proxy.requests.append((self.command, self.path, len(data)))
        if fault == "lose answer":
            return self._answer(503, [("Content-Length", "0")], b"")
        length = answer.getheader("Content-Length", "0") if self.command == "HEAD" else str(len(data))
        hop_by_hop = ("content-length", "transfer-encoding", "connection")
        headers = [header for header in answer.getheaders() if header[0].lower() not in hop_by_hop]
        return self._answer(answer.status, [*headers, ("Content-Length", length)], data)

    def _answer(self, status, headers, data):
        self.send_response_only(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_PUT = do_HEAD = do_DELETE = _forward

    def log_message(self, *arguments):
        """Quiet."""


@contextmanager
def s3_proxy(upstream):
    with Proxy(upstream) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.stopping.set()
            proxy.shutdown()
