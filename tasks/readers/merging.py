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
    logged = {process.rank: process for process in log.about.processes}
    same = [logged[own.rank] if _is_same(own, logged.get(own.rank)) else None for own in about.processes]
    about.processes = [
        msgspec.structs.replace(own, pci_bus_id=own.pci_bus_id or other.pci_bus_id) if other else own
        for own, other in zip(about.processes, same, strict=True)
    ]
    positions = {other.rank: at for at, other in enumerate(same) if other}
    moved = pa.array([positions.get(rank) for rank in logged], pa.int64())
    tables = {name: _renumbered(rows, moved) for name, rows in log.tables.items()}
    return Capture(about, capture.tables | {name: rows for name, rows in tables.items() if rows.num_rows})


def _is_same(own: Process, logged: Process | None) -> bool:
    return logged is not None and (None in (own.pid, logged.pid) or own.pid == logged.pid)


def _renumbered(rows: pa.Table, positions: pa.Array) -> pa.Table:
    process = positions.take(rows[PROCESS.name].combine_chunks())
    is_kept = pc.or_(pc.is_valid(process), pc.is_null(rows[PROCESS.name]))
    return rows.set_column(0, PROCESS.name, process).filter(is_kept)
