"""nccl-tests and rccl-tests: a collective's time and bandwidth by message size."""

from collections import Counter
from datetime import tzinfo
from itertools import accumulate

import numpy as np

from .....schemas.benchmarks import COLLECTIVE_BENCHMARKS
from ....display import counted, natural
from ...content import Content, Head
from ...contract import About, Capture, Reader, Reading
from ...placement import zone_note
from .benchmark import Benchmark, Measurement
from .collectives import identify
from .document import has_document, read_document
from .log import has_log, read_log
from .records import has_csv, has_records, read_csv, read_records
from .software import listed

_NOTHING_MEASURED = Measurement._make([None] * len(Measurement._fields))


def _recognises(head: Head) -> bool:
    return has_records(head) or has_document(head) or has_log(head) or has_csv(head)


def _read(content: Content) -> Reading:
    if has_document(content.head):
        benchmarks, problems = read_document(content)
    elif has_records(content.head):
        benchmarks, problems = read_records(content)
    elif has_csv(content.head) and not has_log(content.head):
        benchmarks, problems = read_csv(content)
    else:
        benchmarks, problems = read_log(content)
    # A run that died before its first row still tells against its hosts.
    kept = [run for run in benchmarks if run.measurements or (run.is_failed and run.hosts)]
    captures = _captures(kept) if kept else []
    if len(captures) > 1:
        _tell_apart(captures)
    problems += _stops(benchmarks)
    if any(benchmark.is_mixed for benchmark in benchmarks):
        problems.append(
            "several runs printed at once, so their hosts are unknown: label each task's lines (`srun -l`), "
            "or build the tests with MPI=1"
        )
    return Reading(captures, problems, _notes(kept, content.timezone) if kept else [])


def _captures(benchmarks: list[Benchmark]) -> list[Capture]:
    """Each has a slice of one table, since a small table costs as much to build as a large one."""
    abouts, of_runs = zip(*map(_describe, benchmarks), strict=True)
    counts = [len(benchmark.measurements) or 1 for benchmark in benchmarks]
    measurements = (row for benchmark in benchmarks for row in benchmark.measurements or [_NOTHING_MEASURED])
    rows = COLLECTIVE_BENCHMARKS.read.from_columns(
        **dict(zip(Measurement._fields, zip(*measurements, strict=True), strict=True)),
        **{name: np.repeat(np.array([run[name] for run in of_runs], object), counts) for name in of_runs[0]},
    )
    return [
        Capture(about, {COLLECTIVE_BENCHMARKS.name: rows.slice(end - count, count)})
        for about, count, end in zip(abouts, counts, accumulate(counts), strict=True)
    ]


def _describe(benchmark: Benchmark) -> tuple[About, dict[str, object]]:
    """The run, and the columns that all its rows share."""
    test_name, collective = identify(benchmark)
    processes = [process for _, process in sorted(benchmark.ranks.items())]
    hosts = sorted(benchmark.hosts, key=natural)
    gpu_names = {process.gpu_name for process in processes}
    of_run: dict[str, object] = {
        "collective": collective,
        "test_name": test_name,
        "hosts": ",".join(hosts) or None,
        "node_count": benchmark.node_count or len(hosts) or None,
        "rank_count": benchmark.rank_count,
        "is_failed": benchmark.is_failed,
        "has_wrong_values": benchmark.has_wrong_values,
        "failed_host": benchmark.failure and benchmark.failure.host,
        "failure_cause": benchmark.failure and benchmark.failure.cause,
        "libraries": listed(benchmark.libraries, " "),
        "tuning": listed(benchmark.tuning, "#"),
    }
    about = About(
        node=hosts[0] if len(hosts) == 1 else None,
        gpu_name=gpu_names.pop() if len(gpu_names) == 1 else None,
        captured_at=benchmark.started_at,
        ended_at=benchmark.ended_at,
        world_size=max(benchmark.rank_count or 0, len(processes)) or None,
        batch_settings={"test": test_name or "unknown", **benchmark.settings},
        attributes=benchmark.attributes,
        processes=processes,
        is_whole_job=True,
    )
    return about, of_run


def _tell_apart(captures: list[Capture]) -> None:
    repeats: Counter[str] = Counter()
    for capture in captures:
        test = capture.about.batch_settings["test"]
        repeats[test] += 1
        capture.about.name = test if repeats[test] == 1 else f"{test} {repeats[test]}"


def _stops(benchmarks: list[Benchmark]) -> list[str]:
    stopped = [run for run in benchmarks if not run.measurements or run.has_stopped]
    if not stopped:
        return []
    first = stopped[0]
    when = "before its end" if first.measurements else "before it measured anything"
    cause = first.failure.cause if first.failure else "no error is printed, so it hung, was killed, or the file is cut"
    others = f"; so did {counted(len(stopped) - 1, 'later run')}" if stopped[1:] else ""
    return [f"the run at line {first.line_number} stopped {when} ({cause}): rerun it with NCCL_DEBUG=INFO{others}"]


def _notes(benchmarks: list[Benchmark], zone: tzinfo) -> list[str]:
    notes = [f"{counted(len(benchmarks), 'benchmark run')}; bandwidths in 10^9 bytes/s"]
    if unnamed := sum(not benchmark.stated_test for benchmark in benchmarks if benchmark.measurements):
        notes.append(f"the collective of {counted(unnamed, 'run')} is not stated, and was told from the table")
    if wrong := sum(bool(benchmark.has_wrong_values) for benchmark in benchmarks):
        notes.append(f"{counted(wrong, 'run')} had wrong values")
    if any(benchmark.measurements and benchmark.measurements[0].time_ns is None for benchmark in benchmarks):
        notes.append("with `-C 1` the times are the host's, and are in `cpu_time_ns`")
    if any(benchmark.started_at for benchmark in benchmarks):
        notes.append(zone_note(zone))
    return notes


READER = Reader("nccl_tests", 3, "nccl_tests", _recognises, _read)
