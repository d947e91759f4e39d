"""Runs the installed command as a user does."""

import os
import subprocess

from .reports import put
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


def install_plugin(folder, entry_points):
    """Makes the folder hold a package with these entry points. Gives the `env` in which the command finds it."""
    put(folder / "plugin-1.dist-info/METADATA", "Name: plugin\nVersion: 1\n")
    put(folder / "plugin-1.dist-info/entry_points.txt", entry_points)
    return {"PYTHONPATH": str(folder)}
