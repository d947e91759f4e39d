"""nccl-tests' JSON file (`-J`). It also holds the environment, which is never decoded."""

import re
from collections import Counter

import msgspec

from ...content import BadReport, Content, Head
from ...contract import Process
from ...numbers import NANOSECONDS_PER
from ...placement import host_name, moment_in, pci_address
from .benchmark import Benchmark, Count, Measurement, Small, number, reduce_op, whole

_RESULTS = re.compile(r',\s*"(?:results"|\w*$)')
_NEXT_RESULT = re.compile(r',\s*\{\s*"size"')
# The log's name for each setting, so that a run's file and its log agree.
_SETTINGS = {
    "nthreads": "nThread",
    "ngpus": "nGpus",
    "warmup_iters": "warmup iters",
    "iterations": "iters",
    "aggregated_iterations": "agg iters",
    "validation": "validation",
    "graph": "graph",
}


class _Placement(msgspec.Struct):
    time: float | str | None = None
    cpu_time: float | str | None = None
    alg_bw: float | str | None = None
    bus_bw: float | str | None = None
    nwrong: float | None = None


class _Result(msgspec.Struct):
    size: Count
    count: Count
    type: str
    redop: str | None = None
    root: str | int | None = None
    out_of_place: _Placement | None = None
    in_place: _Placement | None = None


class _Device(msgspec.Struct):
    rank: Small
    hostname: str
    group: int = 0
    pid: Count | None = None
    device: Small | None = None
    device_hex: str | None = None
    device_info: str | None = None


class _Config(msgspec.Struct):
    nthreads: Small = 1
    ngpus: Small = 1
    warmup_iters: int | None = None
    iterations: int | None = None
    aggregated_iterations: int | None = None
    validation: int | None = None
    graph: int | None = None
    devices: list[_Device] = []  # one for each process


class _Document(msgspec.Struct):
    config: _Config
    start_time: str = ""
    end_time: str = ""
    args: list[str] = []
    results: list[_Result] = []
    out_of_bounds: dict[str, object] | None = None


def has_document(head: Head) -> bool:
    return head.opening.startswith("{") and '"start_time"' in head.opening and '"minimum_bytes"' in head.text


def read_document(content: Content) -> tuple[list[Benchmark], list[str]]:
    document = _decoded(content)
    config, verdict = document.config, document.out_of_bounds
    started_at = moment_in(document.start_time, content.timezone)
    benchmark = Benchmark(
        line_number=1,
        stated_test=document.args[0] if document.args else None,
        ranks={device.rank: _process(device) for device in config.devices},
        settings={name: str(value) for key, name in _SETTINGS.items() if (value := getattr(config, key)) is not None},
        measurements=[measurement for result in document.results for measurement in _placements(result)],
        started_at=started_at,
        ended_at=moment_in(document.end_time, content.timezone, after=started_at),
        is_finished=verdict is not None,
        is_out_of_bounds=bool(verdict and verdict.get("count")),
    )
    groups: Counter[object] = Counter()
    for device in config.devices:
        groups[device.group] += config.nthreads * config.ngpus
    benchmark.count_ranks(groups, groups.total())
    return [benchmark], []


def _decoded(content: Content) -> _Document:
    """A run that is killed leaves its file open. Its hosts and its whole results are still there."""
    text = content.text.rstrip()
    try:
        document: _Document = content.json(_Document, text)
    except BadReport:
        last = max((found.start() for found in _NEXT_RESULT.finditer(text)), default=None)
        results = _RESULTS.search(text)
        closed = [text + "]}", text + "}", text[:last] + "]}", text[: results.start() if results else None] + "}"]
        for attempt in closed:
            try:
                return msgspec.json.decode(attempt, type=_Document, strict=False)
            except (msgspec.DecodeError, RecursionError):
                continue
        raise
    return document


def _process(device: _Device) -> Process:
    return Process(
        rank=device.rank,
        node=host_name(device.hostname),
        pid=device.pid,
        device=device.device,
        gpu_name=device.device_info,
        pci_bus_id=pci_address(device.device_hex),
    )


def _placements(result: _Result) -> list[Measurement]:
    message = (result.size, result.count, result.type, reduce_op(result.redop), whole(result.root))
    found = []
    for in_place, timed in ((False, result.out_of_place), (True, result.in_place)):
        if timed is None:
            continue
        time_ns, cpu_time_ns = (whole(time, NANOSECONDS_PER["us"]) for time in (timed.time, timed.cpu_time))
        if time_ns is not None or cpu_time_ns is not None:
            figures = (number(timed.alg_bw), number(timed.bus_bw), whole(timed.nwrong))
            found.append(Measurement(*message, in_place, time_ns, *figures, cpu_time_ns=cpu_time_ns))
    return found
