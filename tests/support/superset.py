"""A real Superset on loopback, from an environment of its own."""

import os
import subprocess
from contextlib import contextmanager

from .servers import answers, free_port, running, wait_until

USER, PASSWORD = "admin", "test-password"
# The policy keeps the browser from fetching Superset's analytics pixel and its fonts.
_CONFIG = """
SECRET_KEY = "only-for-a-test-on-loopback-0123456789"
TALISMAN_CONFIG = {
    "content_security_policy": {"default-src": ["'self'", "'unsafe-inline'", "'unsafe-eval'", "data:", "blob:"]},
    "force_https": False,
    "session_cookie_secure": False,
}
"""


class Superset:
    def __init__(self, program, home):
        self.program, self.home = program, home
        self.env = {"SUPERSET_HOME": str(home), "SUPERSET_CONFIG_PATH": str(home / "config.py"), "PYTHONPATH": ""}

    def __call__(self, *arguments):
        command = [self.program, *map(str, arguments)]
        done = subprocess.run(command, env=os.environ | self.env, cwd=self.home, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-3000:]

    def set_up(self):
        (self.home / "config.py").write_text(_CONFIG)
        self("db", "upgrade")
        self("init")
        names = ("--firstname", "Test", "--lastname", "Admin", "--email", "admin@example.invalid")
        self("fab", "create-admin", "--username", USER, "--password", PASSWORD, *names)

    @contextmanager
    def serving(self):
        """Yields its URL."""
        port = free_port()
        command = [self.program, "run", "--host", "127.0.0.1", "--port", port, "--with-threads"]
        with running(command, self.home / "server.log", self.env):
            wait_until(lambda: answers(f"http://127.0.0.1:{port}/health"), what="Superset")
            yield f"http://127.0.0.1:{port}"
