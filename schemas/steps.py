"""Where a step's time goes."""

from .common import CONTEXT, Facts
from .declare import Column, Table

STEP = Column("step", "int64", "The step's number as marked, else its position from 0. Null for GPU work in no step.")
STEP_DURATION_NS = Column("duration_ns", "int64", "The step's length on the host, as marked or logged.")

LOGGED_STEPS = Facts("logged_steps", "One row per step that a training log times.", (STEP, STEP_DURATION_NS))

STEPS = Table(
    "steps",
    "One row per run, rank and step. `span_ns` is the sum of `compute_ns`, `exposed_comm_ns`, `exposed_memory_ns` "
    "and `idle_ns`. A log's steps have only a `duration_ns`, and no rank.",
    (
        *CONTEXT,
        STEP,
        STEP_DURATION_NS,
        Column("span_ns", "int64", "From the start of the step's first GPU event to the end of its last."),
        Column("compute_ns", "int64", "Time with a compute kernel running."),
        Column("exposed_comm_ns", "int64", "Time with communication and no compute. Waiting for peers is in it."),
        Column("overlap_ns", "int64", "The part of `compute_ns` with communication beside it."),
        Column("exposed_memory_ns", "int64", "Time with only copies and memsets running."),
        Column("idle_ns", "int64", "Time with none of the step's GPU events running."),
    ),
)

FACTS = (LOGGED_STEPS,)
TABLES = (STEPS,)
