"""How jobs ended, and how far and how fast they got."""

from enum import StrEnum

from .common import NODE, RANK, REPORT_ID, RUN_ID, Facts
from .declare import Column, Table

FAILURES = (
    *("gpu_fault", "node_failure", "network_error"),
    *("gpu_out_of_memory", "host_out_of_memory", "storage_error", "numerics", "program_error", "crash", "hang"),
)
STOPS = ("time_limit", "preempted", "cancelled")
OUTCOMES = (*FAILURES, *STOPS, "completed", "unknown")


class Role(StrEnum):
    """What part a line of a log can play in a job's end."""

    FATAL = "fatal"  # an error that ends its process
    ERROR = "error"  # one that a program may catch and go on from
    HANDLED = "handled"  # an exception that was caught and printed, as libraries do while they start
    LOCAL = "local"  # a node's fault if no other node has it, and otherwise a wrong setting
    SYMPTOM = "symptom"  # it ends its process, but a peer's death can cause it too
    TIMEOUT = "timeout"
    ECHO = "echo"  # it shows that something failed, and not what
    SIGNAL = "signal"  # a process was told to stop
    SCHEDULER = "scheduler"  # the scheduler's word, at the time
    SUMMARY = "summary"  # its report afterwards, which may stand before the job's output
    FINISH = "finish"  # a framework says that training is over
    DONE = "done"  # words that scripts also print after a failure
    START = "start"  # a launcher or a framework begins, perhaps anew. It is not stored
    HARMLESS = "harmless"  # it only looks like one of the others, and is not stored


_ERROR_TYPE = Column("error_type", "string", "The exception's class or the signal, such as `KeyError` or `SIGKILL`.")
_PROGRESS = (
    Column("first_step", "int64", "The number of the first step that the log shows."),
    Column("last_step", "int64", "That of the last."),
    Column(
        "first_step_started_at",
        "timestamp",
        "The time of the first step's line, less one step. Null unless the lines state a date and a time.",
    ),
    Column("last_step_ended_at", "timestamp", "The time of the last step's line."),
    Column(
        "stepping_ns",
        "int64",
        "From the first step's start to the last step's end, by the lines' times or else by the steps' durations.",
    ),
    Column("repeated_ns", "int64", "The time of steps that the same log repeats after a restart."),
)
SPEEDS = (
    Column(
        "tokens_per_second",
        "double",
        "Tokens that the whole job trains on in a second: the median of what its log states. A figure for one GPU "
        "counts only where the number of GPUs is stated too.",
    ),
    Column("tflops_per_gpu", "double", "The model's arithmetic, in 10^12 operations a second on each GPU, likewise."),
    Column("mfu", "double", "Model FLOPs utilisation: that rate as a fraction of the GPU's peak, likewise."),
)

LOG_EVENTS = Facts(
    "log_events",
    "One row per writer and kind of line that may tell how a job ended.",
    (
        Column("role", "string", "A `Role`."),
        Column("outcome", "string", "The job's outcome if this is its cause. Null for an echo."),
        _ERROR_TYPE,
        Column("global_rank", "int64", "Null where the line states none, or one that may be local to a host."),
        Column("hosts", "string", "The one host that the line is known to come from."),
        Column("line_number", "int64", "Its first line since training last went on, from 1."),
        Column("lines_after", "int64", "The log's lines after its last repetition."),
        Column("printed_at", "timestamp", "The line's time, where it states a date."),
        Column("steps_after", "int64", "The lines after it that show a further step."),
        Column("stepping_after_ns", "int64", "The time of those steps, if they are timed."),
        Column("is_restarted", "bool", "After it, training goes back to an earlier step."),
    ),
    is_internal=True,
)
LOG_PROGRESS = Facts(
    "log_progress",
    "One row per job log.",
    (
        *_PROGRESS,
        *SPEEDS,
        Column("tokens_per_gpu_second", "double", "Tokens a second on one GPU."),
        Column("step_ns", "int64", "The usual time of a step."),
        Column("is_bare_bar", "bool", "The figures are those of a progress bar that may count anything."),
        Column(
            "is_trainer",
            "bool",
            "It has the lines of Hugging Face's Trainer or its scripts, so the job's bare bar counts steps.",
        ),
    ),
    is_internal=True,
)
LOGGED_SPEEDS = Table(
    "logged_speeds",
    "How fast each run's logs say that it went.",
    (RUN_ID, Column("step_ns", "int64", "The usual time of a step."), *SPEEDS),
    is_internal=True,
)

JOB_OUTCOMES = Table(
    "job_outcomes",
    "One row per run that has a log: how it ended, and how far it got.",
    (
        RUN_ID,
        Column(
            "outcome",
            "string",
            f"{', '.join(f'`{name}`' for name in OUTCOMES[:-1])}; or `unknown`, as for a job that is still running.",
        ),
        Column(
            "is_hardware",
            "bool",
            "True for `gpu_fault` and `node_failure`. Null for `network_error` and `unknown`, and otherwise false.",
        ),
        RANK.meaning("The rank on which the failure began; null if that is unknown, or it began on several."),
        NODE.meaning("The machine on which the failure began, likewise."),
        _ERROR_TYPE,
        REPORT_ID.meaning("The file that holds the evidence; joins `reports`."),
        Column("line_number", "int64", "The evidence's line in that file, from 1."),
        Column("failed_at", "timestamp", "When the job failed or was stopped, where that line states a date and time."),
        *_PROGRESS,
    ),
)
