"""What every layout of an ncu report is read into: its cells, still as printed."""

from collections.abc import Sized
from dataclasses import dataclass, field

import pyarrow as pa

WHOLE_NUMBER = r"\d{1,3}(?:[.,]\d{3}){1,4}|\d{1,15}(?:\.0)?"  # pandas saves 12 as 12.0

# Each field of a launch, and the columns that hold it: in the command line's CSV, then in the GUI's.
LAUNCH_FIELDS = {
    "id": ("ID",),
    "pid": ("Process ID",),
    "process_name": ("Process Name", "Process"),
    "host": ("Host Name",),
    "kernel": ("Kernel Name", "Demangled Name", "Function Name", "Mangled Name"),
    "time": ("Kernel Time", "Time"),
    "context": ("Context",),
    "stream": ("Stream",),
    "block": ("Block Size",),
    "grid": ("Grid Size",),
    "device": ("Device",),
    "gpu_name": ("Device Name",),
    "cc": ("CC",),
    "invocations": ("Invocations",),
    "nvtx": ("thread Domain", "Id:Domain"),  # how the columns of push/pop and start/stop ranges begin
}


_NAME = pa.dictionary(pa.int32(), pa.string())
_TYPES = {"launch": pa.int64(), "line": pa.int64(), "metric": _NAME, "unit": _NAME}


def _schema(*names: str) -> pa.Schema:
    return pa.schema([(name, _TYPES.get(name, pa.string())) for name in names])


LAUNCHES = _schema(*LAUNCH_FIELDS)
METRICS = _schema("launch", "line", "section", "metric", "unit", "value", "minimum", "maximum")
FINDINGS = _schema("launch", "section", "rule", "severity", "description", "speedup_scope", "speedup")
_NO_FINDINGS = FINDINGS.empty_table()


@dataclass
class Page:
    """One run of ncu, or a piece of one. `launch`, in the metrics and findings, counts the run's `launches`."""

    layout: str
    launches: pa.Table
    metrics: pa.Table
    findings: pa.Table = field(default_factory=lambda: _NO_FINDINGS)
    unreadable_lines: list[int] = field(default_factory=list)
    unfinished_line: int | None = None  # the file ends in a value on this line, which was left out
    continues: bool = False  # the page before it, whose launches it does not list again


def table_of(schema: pa.Schema, **columns: Sized) -> pa.Table:
    """Absent columns are null."""
    absent = pa.nulls(len(next(iter(columns.values()))), pa.string())
    return pa.Table.from_arrays([columns.get(name, absent) for name in schema.names], schema=schema)
