"""All that a local worker needs, imported once before any is forked."""

import atexit
import gc
import os
import signal
from importlib import import_module

from .warm_start import collect_rarely

signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the driver's to handle.
atexit.register(os._exit, 0)  # Whoever reads the command's output would wait for all of these to be unloaded.
collect_rarely()
for _module in (
    "distributed",
    "duckdb",
    "pyarrow.acero",
    ".reading",
    "..tasks.dataset.plan",
    "..tasks.serve.warnings",
    "..tasks.serve.report.deliver",
    "..tasks.serve.report.notes",
):
    import_module(_module, __package__)
gc.freeze()  # The collector then neither scans the modules nor makes each worker copy their pages.
