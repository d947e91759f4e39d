"""Adds what a log's reader found in a file to what another reader found in it."""

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from ...schemas.common import PROCESS
from .contract import Capture, Process

_FILLED = ("step_ns", "scheduler_id")
_FILLED_IN_A_LOG = (*_FILLED, "captured_at", "ended_at", "world_size", "processes")


def with_log(capture: Capture, log: Capture, is_log_too: bool) -> Capture:
    """A report keeps its own ranks and times: the log's rows of other ranks are left out."""
    names = _FILLED_IN_A_LOG if is_log_too else _FILLED
    filled = {name: getattr(capture.about, name) or getattr(log.about, name) for name in names}
    about = msgspec.structs.replace(capture.about, **filled)
    logged = {_identity(process): at for at, process in enumerate(log.about.processes)}
    positions: list[int | None] = [None] * len(log.about.processes)
    about.processes = list(about.processes)
    for position, process in enumerate(about.processes):
        at = logged.get(_identity(process), logged.get((process.node, process.pid, process.device)))
        if at is not None and _may_be_same(process, log.about.processes[at]):
            address = process.pci_bus_id or log.about.processes[at].pci_bus_id
            about.processes[position], positions[at] = msgspec.structs.replace(process, pci_bus_id=address), position
    moved = pa.array(positions, pa.int64())
    tables = {name: _renumbered(rows, moved) for name, rows in log.tables.items()}
    return Capture(about, capture.tables | {name: rows for name, rows in tables.items() if rows.num_rows})


def _identity(process: Process) -> object:
    return (process.node, process.pid, process.device) if process.rank is None else process.rank


def _may_be_same(process: Process, logged: Process) -> bool:
    return None in (process.pid, logged.pid) or process.pid == logged.pid


def _renumbered(rows: pa.Table, positions: pa.Array) -> pa.Table:
    process = positions.take(rows[PROCESS.name].combine_chunks())
    is_kept = pc.or_(pc.is_valid(process), pc.is_null(rows[PROCESS.name]))
    return rows.set_column(0, PROCESS.name, process).filter(is_kept)
