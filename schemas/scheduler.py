"""Who ran where and for how long, from the scheduler's accounting."""

from .common import REPORT_ID, RUN_ID, Facts
from .declare import Column, Table

ALLOCATION_ID = Column("allocation_id", "string", "Identifies one start of one job in one cluster.")
SCHEDULER_ID = Column("scheduler_id", "string", "The job's id: `4812345`, or `4812345_7` for an array's task.")
USER_NAME = Column("user_name", "string", "Who submitted it.")
STATE = Column("state", "string", "One word, such as `PENDING`, `RUNNING`, `COMPLETED`, `FAILED` or `NODE_FAIL`.")
GPU_COUNT = Column("gpu_count", "int64", "GPUs that it was given, on all nodes together.")
STARTED_AT = Column(
    "started_at", "timestamp", "Null if it has not started. A time with no zone is read in its source's `timezone`."
)
ELAPSED_NS = Column("elapsed_ns", "int64", "How long it ran, or had run when the record was taken.")

_ALLOCATION = (
    SCHEDULER_ID,
    Column("raw_id", "string", "Its plain number, which differs for an array's task. Paths may hold either id."),
    Column("job_name", "string", "The name that it was submitted under."),
    USER_NAME,
    Column("account", "string", "The account that it is charged to."),
    Column("cluster", "string", "The cluster, as the scheduler names it."),
    Column("partition_name", "string", "The scheduler's partition."),
    STATE,
    Column("hosts", "string", "Its nodes, comma-separated; null if it was given none."),
    Column("node_count", "int64", "Nodes that it was given."),
    GPU_COUNT,
    STARTED_AT,
    Column("ended_at", "timestamp", "Null if it has not ended."),
    ELAPSED_NS,
    Column("exit_code", "int64", "The exit status of its batch script."),
    Column("exit_signal", "int64", "The signal that ended the script; 0 if none did."),
)

SCHEDULER_RECORDS = Facts(
    "scheduler_records",
    "One row per sacct dump and allocation. Later dumps repeat it: count in `scheduler_jobs`.",
    _ALLOCATION,
    owners=(),
)

SCHEDULER_JOBS = Table(
    "scheduler_jobs",
    "One row per allocation, on the date of the dump that knows most of it. A requeued job has one for each start.",
    (RUN_ID.meaning("The dump, which is no run of the job; joins `runs`."), REPORT_ID, *_ALLOCATION, ALLOCATION_ID),
    owners=(),
)
