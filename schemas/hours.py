"""Where the scheduler's GPU-hours went, and which nodes' work failed."""

from .common import CLUSTER, JOB, NODE, RUN_ID, TEAM
from .declare import RECORD_DATE, Column, Table
from .scheduler import ALLOCATION_ID, ELAPSED_NS, GPU_COUNT, SCHEDULER_ID, STARTED_AT, STATE, USER_NAME

CATEGORIES = ("startup", "productive", "slowed", "redone", "stalled", "unobserved")
_DUMP = RUN_ID.meaning("The scheduler's dump; joins `runs`.")
_NODE_CLUSTER = CLUSTER.meaning("The dump's `cluster` label; the scheduler's name for it where dumps have several.")

RUN_ALLOCATIONS = Table(
    "run_allocations",
    "One row per run and the allocation that it ran in, on the date of that allocation's record. It joins `runs` to "
    "`scheduler_jobs`.",
    (
        RUN_ID,
        ALLOCATION_ID,
        SCHEDULER_ID,
        Column("linked_by", "string", "`id`; or `name`, where the run states no id and one allocation fits it."),
        USER_NAME,
        GPU_COUNT,
        ELAPSED_NS,
        Column("outcome", "string", "How the run's log ends, or else what the allocation's state says."),
        Column("startup_ns", "int64", "From the allocation's start to the run's first step, if it is the first run."),
        Column("first_step_ns", "int64", "When its first step began, from the allocation's start; null if unknown."),
        Column("stepping_ns", "int64", "From its first step to the end of its last, within the allocation."),
        Column("redone_ns", "int64", "The part of `stepping_ns` that it, or a later attempt, had to repeat."),
        Column("stalled_ns", "int64", "From its last step to the end of an allocation that failed or hung."),
        JOB,
        TEAM,
        CLUSTER,
    ),
)

GPU_HOURS = Table(
    "gpu_hours",
    "One row per allocation of GPUs, UTC date and category. The rows add up to the GPU-hours of `scheduler_jobs`.",
    (
        Column("run_date", "date", "The UTC date on which the hours were spent."),
        Column("category", "string", f"{', '.join(f'`{name}`' for name in CATEGORIES[:-1])} or `{CATEGORIES[-1]}`."),
        Column("gpu_hours", "double", "The allocation's GPUs times its hours of that date and category."),
        TEAM.meaning("The `team` label of its run, or else the scheduler's account."),
        CLUSTER.meaning("The dump's `cluster` label, or else the scheduler's name for it."),
        JOB.meaning("The job of its run, or else the name that it was submitted under."),
        SCHEDULER_ID,
        Column("outcome", "string", "As in `job_outcomes`, from its log or else from its state."),
        Column("is_failed", "bool", "Its outcome is a failure, or its state is `FAILED` with no known cause."),
        STATE,
        USER_NAME,
        GPU_COUNT,
        Column("node_count", "int64", "Nodes that it was given."),
        ALLOCATION_ID,
    ),
    partition=RECORD_DATE,
)

NODE_WORK = Table(
    "node_work",
    "One row per node and scheduler's dump: the allocations that it took part in and that have ended.",
    (
        _DUMP,
        NODE,
        _NODE_CLUSTER,
        Column("job_count", "int64", "Those allocations."),
        Column("busy_ns", "int64", "Their time, summed."),
        Column("failed_allocations", "string", "The `allocation_id`s that ended in `NODE_FAIL`, comma-separated."),
    ),
    owners=(),
)

NODE_FAILURES = Table(
    "node_failures",
    "One row per failure on a node that has had more of them in 30 days than its share of the work explains.",
    (
        RUN_ID.meaning("The job's run; for `node_fail`, the scheduler's dump."),
        NODE,
        _NODE_CLUSTER,
        Column("basis", "string", "`first_to_fail` in a job's log, or `node_fail` in the scheduler's record."),
        Column("failure_count", "int64", "The node's failures of that basis in the 30 days up to this date."),
        Column("expected_count", "double", "Those that its share of the cluster's work would give it."),
    ),
    owners=(),
)

NODE_USAGE = Table(
    "node_usage",
    "One row per node and hour in which snapshots state its GPUs' utilisation.",
    (
        NODE,
        CLUSTER,
        Column("first_at", "timestamp", "Time of the hour's first snapshot."),
        Column("last_at", "timestamp", "Time of its last."),
        Column("gpu_count", "int64", "The GPUs in them."),
        Column("busy_gpus", "string", "Those that any of them shows at work, comma-separated."),
    ),
)

ALLOCATION_USAGE = Table(
    "allocation_usage",
    "One row per allocation whose nodes have snapshots from three or more of its hours.",
    (
        _DUMP,
        ALLOCATION_ID,
        SCHEDULER_ID,
        Column("job_name", "string", "The name that it was submitted under."),
        USER_NAME,
        Column("account", "string", "The account that it is charged to."),
        GPU_COUNT,
        STARTED_AT,
        Column("unused_gpus", "int64", "At least so many of its GPUs were unused in every one of those snapshots."),
        Column("first_at", "timestamp", "Time of the first of them."),
        Column("last_at", "timestamp", "Time of the last."),
    ),
    owners=(),
)
