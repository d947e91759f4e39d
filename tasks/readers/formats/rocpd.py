"""rocprofv3's SQLite output. It holds the job's environment and command line, so only named values are selected."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...display import counted
from ..content import BadReport, Content, Head
from ..contract import About, Capture, Process, Reader, Reading
from ..impossible import impossible_times
from ..launches import home_devices, launch_facts
from ..placement import host_name
from ..sqlite_file import SQLITE_MAGIC, Database, opened

# Each process has its own tables, under one suffix. The plain names are views, which would run the file's own SQL.
_DISPATCHES = re.compile(r"rocpd_kernel_dispatch(\w*)", re.ASCII)
_COLUMNS = ("start", '"end" - start', "kernel_id", "agent_id", "stream_id", "queue_id")
_FIRST_QUEUE = 1 << 30
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
_CURE = "let rocprofv3 finish, and copy the file again"


class _Tables:
    """Those of one process."""

    def __init__(self, database: Database, suffix: str) -> None:
        self._database, self.suffix = database, suffix

    def batches(self, table: str, values: str, rest: str = "") -> Iterator[list[Any]]:
        name = f"rocpd_{table}{self.suffix}"
        return self._database.batches(name, f"SELECT {values} FROM {name} {rest}")

    def rows(self, table: str, values: str, rest: str = "") -> list[Any]:
        return [row for batch in self.batches(table, values, rest) for row in batch]

    def first(self, table: str, value: str) -> Any:
        return next((row[0] for row in self.rows(table, value, "LIMIT 1")), None)


def _recognises(head: Head) -> bool:
    return head.data.startswith(SQLITE_MAGIC) and b"rocpd_info_" in head.data


def _read(content: Content) -> Reading:
    about, pieces, sizes, lost = About(), [], set[int | None](), 0
    with opened(content, _CURE) as database:
        for found in filter(None, map(_DISPATCHES.fullmatch, sorted(database.tables))):
            tables = _Tables(database, found[1])
            launches, unusable = _launches(tables)
            lost += unusable
            if len(launches):
                processes, positions, world_size = _processes(tables, launches["agent"].to_numpy())
                pieces.append(
                    launches.drop_columns("agent").append_column("process", [positions + len(about.processes)])
                )
                about.processes += processes
                about.is_replayed |= bool(tables.first("pmc_event", "1"))
                sizes.add(world_size)
    problems = [f"skipped {counted(lost, 'kernel')} with no valid time or name"] if lost else []
    if database.is_damaged:
        problems.append(f"the SQLite file is cut or damaged: {_CURE}")
    if not pieces:
        if problems:
            raise BadReport("; ".join(problems))
        return Reading([], ["it lists no kernel: profile a GPU job with `rocprofv3 --kernel-trace`"])
    about.world_size = sizes.pop() if len(sizes) == 1 else None
    launches = pa.concat_tables(pieces).unify_dictionaries().combine_chunks()
    if about.is_replayed:  # Collecting counters serialises the kernels, so their starts make no timeline.
        launches = launches.drop_columns("start_ns")
    impossible = impossible_times(launches)
    facts = launch_facts(impossible.removed_from(launches), has_timeline=impossible.leaves_timeline)
    notes = ["its times count from boot, so it states no date; copies, counters and the environment were skipped"]
    return Reading([Capture(about, facts)], problems + impossible.problems, notes)


def _launches(tables: _Tables) -> tuple[pa.Table, int]:
    """With the number of those that cannot be used."""
    values = ", ".join(f"coalesce(CAST({value} AS INTEGER), -1)" for value in _COLUMNS)
    symbols = tables.rows("info_kernel_symbol", "id, coalesce(nullif(display_name, ''), kernel_name)")
    names = {key: name for key, name in symbols if isinstance(key, int) and isinstance(name, str) and name}
    keys, kernels = pa.array(names, pa.int64()), pa.array(names.values(), pa.string()).dictionary_encode()
    pieces, count = [], 0
    for batch in tables.batches("kernel_dispatch", values):
        start, duration, kernel, agent, stream, queue = np.array(batch, np.int64).T
        piece = {
            "start_ns": start,
            "duration_ns": duration,
            "kernel": kernels.take(pc.index_in(kernel, keys)),
            "agent": agent,
            # The hardware queue stands in where no stream is recorded.
            "stream": np.where(stream > 0, stream % _FIRST_QUEUE, queue % _FIRST_QUEUE + _FIRST_QUEUE).astype(np.int32),
        }
        is_timed = (start >= 0) & (start < 1 << 62) & (duration >= 0) & (duration < 1 << 47)
        pieces.append(pa.table(piece).filter(is_timed).drop_null())
        count += len(batch)
    launches = pa.concat_tables(pieces) if pieces else pa.table({})
    return launches, count - len(launches)


def _processes(tables: _Tables, agents: np.ndarray) -> tuple[list[Process], np.ndarray, int | None]:
    """One for each GPU that it used, the position of each launch among them, and the world size."""
    used, inverse, counts = np.unique(agents, return_inverse=True, return_counts=True)
    homes = home_devices(dict(zip(used.tolist(), counts.tolist(), strict=True)))
    positions = {agent: position for position, agent in enumerate(sorted(set(homes.values())))}
    # An agent's `uuid` is the same for all GPUs of a model, so only its address identifies one.
    values = f"id, type_index, product_name, {_key('extdata', 'domain')}, {_key('extdata', 'location_id')}"
    gpus = defaultdict(lambda: [None] * 4, {key: rest for key, *rest in tables.rows("info_agent", values)})
    rank, world_size = _rank(tables) if len(positions) == 1 else (None, None)  # several GPUs are several of our ranks
    processes = [
        Process(
            rank=rank,
            node=host_name(tables.first("info_node", "hostname")),
            pid=_number(tables.first("info_process", "pid")),
            device=_number(index),
            gpu_name=name if isinstance(name, str) and name else None,
            pci_bus_id=_address(_number(domain), _number(location)),
            guid=tables.suffix,
        )
        for index, name, domain, location in map(gpus.__getitem__, positions)
    ]
    return processes, np.array([positions[homes[agent]] for agent in used.tolist()], np.int32)[inverse], world_size


def _rank(tables: _Tables) -> tuple[int | None, int | None]:
    """By the innermost launcher. One that started a single task has not numbered that task's children."""
    for keys in _LAUNCHERS:
        rank, size = (_number(tables.first("info_process", _key("environment", key))) for key in keys)
        if rank is not None and size is not None:
            return (rank, size) if rank < size > 1 else (None, None)
    return None, None


def _key(column: str, key: str) -> str:
    return f"CASE WHEN json_valid({column}) THEN json_extract({column}, '$.{key}') END"


def _number(value: object) -> int | None:
    return int(str(value)) if re.fullmatch(r"[0-9]{1,9}", str(value)) else None


def _address(domain: int | None, location: int | None) -> str | None:
    if domain is None or location is None or domain == location == 0 or location > 0xFFFF:
        return None
    return f"{domain:04x}:{location >> 8:02x}:{location >> 3 & 0x1F:02x}.{location & 7}"


READER = Reader("rocpd", 1, "rocprof", _recognises, _read, report_names="results")
