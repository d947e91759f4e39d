"""How a job ended, and how far it got."""

from collections.abc import Iterator

from ...display import duration, printable, shortened
from ..query.database import Row
from .answer import ASKED, Answer, AskedRuns

_ENDINGS = {
    "gpu_fault": "The job failed with a GPU fault",
    "node_failure": "The job lost a node",
    "network_error": "The job failed with a network error",
    "gpu_out_of_memory": "The job ran out of GPU memory",
    "host_out_of_memory": "The job ran out of host memory",
    "storage_error": "The job failed with a storage error",
    "numerics": "The job failed on values that were not finite",
    "program_error": "The job failed with an error in its program",
    "crash": "The job crashed",
    "hang": "The job hung",
    "time_limit": "The job reached its time limit",
    "preempted": "The job was preempted",
    "cancelled": "The job was cancelled",
    "completed": "The job completed",
}
_OUTCOMES = f"""
SELECT outcomes.*, uri FROM (FROM job_outcomes WHERE {ASKED}) AS outcomes LEFT JOIN reports USING (report_id, run_date)
"""


def outcome(runs: AskedRuns) -> Iterator[tuple[str, Answer]]:
    for run_id, row in runs.row(_OUTCOMES).items():
        yield run_id, Answer("Outcome", [*_ending(row), *_progress(row)])


def _ending(row: Row) -> Iterator[str]:
    if row["outcome"] not in _ENDINGS:
        yield "The log does not show how the job ended: it may still be running."
        return
    error = f" (`{printable(row['error_type'])}`)" if row["error_type"] else ""
    yield f"{_ENDINGS[row['outcome']]}{error}."
    places = [f"{name} {shortened(row[name])}" for name in ("rank", "node") if row[name] is not None]
    if places:
        yield f"That began on {', '.join(places)}."
    if row["line_number"]:
        file = f" of {shortened(row['uri'].rpartition('/')[2])}" if row["uri"] else ""
        yield f"See line {row['line_number']}{file}."


def _progress(row: Row) -> Iterator[str]:
    if row["last_step"] is not None:
        time = f", in {duration(row['stepping_ns'])}" if row["stepping_ns"] else ""
        yield f"It went from step {row['first_step']} to step {row['last_step']}{time}."
