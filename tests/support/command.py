"""Runs the installed command as a user does."""

import os
import subprocess

from .servers import BIN


def fleetprof(*arguments, env=None, status=0, cwd=None, answers=""):
    done = subprocess.run(
        [BIN / "fleetprof", *map(str, arguments)],
        input=answers,
        capture_output=True,
        text=True,
        env=os.environ | (env or {}),
        cwd=cwd,
    )
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done
