"""What to fix, and the evidence for it."""

from .common import CLUSTER, JOB, NODE, RANK, REPORT_ID, RUN_ID, TEAM
from .declare import PERIOD, RECORD_DATE, RUN_DATE, Column, Table

FINDING_ID = Column("finding_id", "string", "Identifies the episode; the same in every rerun.")
SUBJECT = Column("subject", "string", "The node, job, cluster, software or source that it is about.")
TOPIC = Column("topic", "string", "`node` or `source`, whatever the kind; otherwise the kind.")
CHECK = Column("check_name", "string", "The check, such as `straggler`, `xid`, `throttling` or `hang`.")
STRENGTH = Column(
    "strength", "string", "`stated` by the hardware or its driver, `measured` on the subject alone, or `shared`."
)
_SEEN_ON = Column("seen_on", "date", "The day on which it happened; the run's date where the content does not say.")
_LAST_SEEN_AT = Column("last_seen_at", "timestamp", "Time of its latest evidence; midnight if that states only a day.")
_LAST_UPTIME = Column("last_uptime_ns", "int64", "Where that evidence has no clock time: its time since boot.")
_FAULTS = Column("faults", "string", "Each thing that is wrong, with `; ` between them.")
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
        STRENGTH,
        Column("lost_gpu_hours", "double", "What it costs, where that is no share of a run."),
        Column("owner", "string", "The scheduler's user, where it is about an allocation."),
        Column("ratio", "double", "Its main figure as a fraction, such as a benchmark's bandwidth over like runs'."),
        _SEEN_ON,
        Column("seen_at", "timestamp", "When it happened, where the content says."),
        Column("uptime_ns", "int64", "When it happened, in time since boot, where a kernel log says."),
        Column("observations", "int64", "The samples behind it that count towards confirming a finding; may be 0."),
        Column("cleared_by", "string", "The checks whose passes clear it, comma-separated."),
        Column("tested", "string", "The GPU or the test that such a pass must have covered; null for any."),
        Column("is_over", "bool", "Its own log shows that it has ended."),
        Column("checked_count", "int64", "The subjects of its cluster that had this check on that day."),
        Column("is_job_named", "bool", "A label states the job's name, which is otherwise a guess from the path."),
        Column("signature", "string", "The run's `signature`, which tells programs apart."),
        TEAM,
        CLUSTER,
    ),
)
PASSED_CHECKS = Table(
    "passed_checks",
    "One row per date, subject and check that showed nothing wrong. Three such runs close a finding.",
    (
        SUBJECT,
        CHECK,
        Column("run_count", "int64", "Runs that passed."),
        _SEEN_ON.meaning("The day of those runs. A file that spans several days has a row for each."),
        _LAST_SEEN_AT.meaning("Time of the latest, where the content says."),
        Column("tested", "string", "The GPUs or tests that they covered, comma-separated."),
        CLUSTER,
    ),
)

FINDINGS = Table(
    "findings",
    "One row per episode: one subject, and one thing to do.",
    (
        FINDING_ID,
        Column("kind", "string", "Such as `gpu_fault`, `slow_node` or `regression`. The manual lists them all."),
        SUBJECT,
        TOPIC,
        Column("is_open", "bool", "It has not been resolved, and no later check has cleared it."),
        Column("is_stale", "bool", "It is open, but its subject has not been checked in the dataset's last 7 days."),
        Column("severity", "string", "`act` where the evidence is confirmed, else `watch`."),
        Column("should_drain", "bool", "It is open, and the evidence against this machine is confirmed."),
        Column("first_date", "date", "The day on which its first evidence happened."),
        Column("last_date", "date", "The day of its latest evidence."),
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
        Column("note", "string", "What they noted, there or with `fleetprof snooze`."),
        STRENGTH.meaning("Of its strongest evidence: `stated`, `measured` or `shared`."),
        _LAST_SEEN_AT,
        _LAST_UPTIME,
        Column("closed_on", "date", "The day on which a check cleared it, or someone resolved it."),
        _FAULTS,
        Column("snoozed_until", "date", "It is not announced up to this day. Null once it has got graver."),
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
        Column("lost_share", "double", "The share of that run's step that it costs."),
        RECORD_DATE.meaning("Where it has such a share: the `record_date` of the run's rows in `gpu_hours`."),
    ),
    partition=PERIOD,
    owners=(),
)

# Which finding a record is about. The report and the rank let it follow a subject that gets another name.
_REFERENCE = (
    TOPIC,
    SUBJECT,
    CLUSTER,
    JOB,
    RANK,
    REPORT_ID.meaning("A report of the finding's latest run."),
    RUN_DATE,
    Column("last_date", "date", "The day of its latest evidence."),
)
RESOLUTIONS = Table(
    "resolutions",
    "The findings that users have closed, as derivations receive them. Evidence up to their time is settled.",
    (
        *_REFERENCE,
        _LAST_SEEN_AT,
        _LAST_UPTIME,
        Column("is_accepted", "bool", "For a regression: its level is the new normal."),
        Column("resolved_on", "date", "The day on which they did."),
        Column("note", "string", "What they noted."),
    ),
    is_internal=True,
)
SNOOZES = Table(
    "snoozes",
    "The findings that users have silenced, in the order in which they did, with how grave each was then.",
    (
        *_REFERENCE,
        Column("until", "date", "Its last silent day."),
        Column("severity", "string", "`act` or `watch`."),
        _FAULTS,
        Column("note", "string", "What they noted."),
    ),
    is_internal=True,
)
KNOWN_IDS = Table(
    "known_ids",
    "The ids that findings had when the dataset was upgraded, which tickets may quote.",
    (*_REFERENCE, FINDING_ID, Column("first_date", "date", "The run date of its first evidence.")),
    is_internal=True,
)
