"""The closing summary's line on how jobs ended."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from ...schemas.outcomes import JOB_OUTCOMES
from ..dataset.files import read_file
from ..display import counted, listed
from ..errors import StorageError
from ..storage.store import Store

_IN_WORDS = {
    "completed": "completed",
    "gpu_fault": "had a GPU fault",
    "node_failure": "lost a node",
    "network_error": "had a network error",
    "gpu_out_of_memory": "ran out of GPU memory",
    "host_out_of_memory": "ran out of host memory",
    "storage_error": "had a storage error",
    "numerics": "stopped on a NaN",
    "program_error": "had an error in the program",
    "crash": "crashed",
    "hang": "hung",
    "time_limit": "reached the time limit",
    "preempted": "got preempted",
    "cancelled": "got cancelled",
    "unknown": "may still be running, or gave no cause",
}


def job_endings(store: Store, days: Sequence[str]) -> str | None:
    """Of the logs of these run dates."""

    def of_day(day: str) -> Counter[str]:
        names = store.files(f"{JOB_OUTCOMES.name}/run_date={day}")
        return Counter(outcome for name in names for outcome in read_file(store, name)["outcome"].to_pylist())

    counts = Counter[str]()
    with suppress(StorageError):  # The summary's other lines warn of tables that cannot be read.
        counts = sum(store.each(of_day, days), counts)
    in_order = sorted(counts.most_common(), key=lambda pair: pair[0] == "unknown")
    endings = [f"{count:,} {_IN_WORDS[outcome]}" for outcome, count in in_order]
    return f"Of {counted(counts.total(), 'job')} with a log, {listed(endings, len(endings))}." if counts else None
