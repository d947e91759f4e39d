"""What to fix, and the evidence for it."""

from .common import CLUSTER, JOB, NODE, RANK, RUN_ID, TEAM
from .declare import PERIOD, Column, Table

FINDING_ID = Column("finding_id", "string", "Identifies the episode; the same in every rerun.")
SUBJECT = Column("subject", "string", "The node, the job or the source.")
TOPIC = Column("topic", "string", "`node` or `source`, whatever the kind; for a job, the kind.")
CHECK = Column(
    "check_name",
    "string",
    "Of a node: `straggler`, `bandwidth`, `benchmark`, `snapshot`, `xid` or `culprit`. "
    "Of a job: `late_rank`, `imbalance`, `idle`, `transport` or `hang`.",
)
GPU = Column(
    "gpu", "string", "The GPU's PCI address, else its UUID, else its index; null unless the evidence names one."
)

SYMPTOMS = Table(
    "symptoms",
    "One row per run, subject and check that shows something wrong. `findings` joins them into episodes.",
    (
        RUN_ID,
        SUBJECT,
        CHECK,
        JOB,
        NODE,
        RANK,
        GPU,
        Column("detail", "string", "What was seen, in a few words."),
        Column("lost_share", "double", "The share of the job's step that it costs."),
        Column("is_shared", "bool", "Other nodes took part, and any of them may be the one at fault."),
    ),
)
PASSED_CHECKS = Table(
    "passed_checks",
    "One row per date, subject and check that showed nothing wrong. Three such runs close a finding.",
    (SUBJECT, CHECK, Column("run_count", "int64", "Runs that passed.")),
)

FINDINGS = Table(
    "findings",
    "One row per episode: one subject, and one thing to do.",
    (
        FINDING_ID,
        Column(
            "kind",
            "string",
            "`slow_node`, `gpu_fault`, `hanging_node`, `failed_benchmark`; `regression`, `unbalanced_job`, "
            "`slow_rank`, `idle_gpus`, `socket_fallback`, `hang`; `unreadable_source` or `silent_source`.",
        ),
        SUBJECT,
        TOPIC,
        Column("is_open", "bool", "It has not been resolved, and three healthy runs have not followed it."),
        Column("is_stale", "bool", "It is open, but its subject has not been checked in the dataset's last 7 days."),
        Column("severity", "string", "`act` where the evidence is confirmed, else `watch`."),
        Column("should_drain", "bool", "It is open, and the evidence against this machine is confirmed."),
        Column("first_date", "date", "Run date of its first evidence."),
        Column("last_date", "date", "Run date of its latest evidence."),
        Column("headline", "string", "What is wrong, in a sentence."),
        Column("action", "string", "What to do."),
        Column("lost_gpu_hours", "double", "What it has cost, where the scheduler or a log gives the job's hours."),
        Column("lost_gpus", "double", "GPU-hours lost in each hour of running: the lost share times the job's GPUs."),
        Column("cost_basis", "string", "Where the hours are from: `scheduler` or `log`; `rate` if there are none."),
        Column("run_count", "int64", "Runs that are evidence for it."),
        JOB.meaning("The job of its latest evidence."),
        TEAM,
        CLUSTER,
        Column("owner", "string", "The user whom the scheduler names for that job."),
        RANK.meaning("The rank in its latest evidence."),
        GPU,
        Column("metric", "string", "For a regression: the metric in `run_metrics` that shows it."),
        Column("metric_subject", "string", "That metric's subject."),
        Column("baseline", "double", "That metric before the regression began."),
        Column("latest_run_id", "string", "The run of its latest evidence; joins `runs`."),
        Column("is_resolved", "bool", "Someone closed it with `fleetprof resolve`."),
        Column("note", "string", "What they noted."),
    ),
    partition=PERIOD,
)
FINDING_RUNS = Table(
    "finding_runs",
    "One row per finding and run that is evidence for it.",
    (
        FINDING_ID,
        RUN_ID,
        Column("evidence_date", "date", "The run's date."),
        RANK.meaning("The rank that it is about."),
    ),
    partition=PERIOD,
)

RESOLUTIONS = Table(
    "resolutions",
    "The findings that users have closed, as derivations receive them.",
    (
        TOPIC,
        SUBJECT,
        Column("last_date", "date", "Evidence up to this date is settled."),
        Column("is_accepted", "bool", "For a regression: its level is the new normal."),
        Column("note", "string", "What they noted."),
    ),
)

TABLES = (FINDINGS, FINDING_RUNS, SYMPTOMS, PASSED_CHECKS)
