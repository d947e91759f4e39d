"""Reports, runs and ranks."""

from .common import DEVICE, GPU_NAME, GPU_UUID, JOB, MODEL, NODE, PCI_BUS_ID, PID, POD, RANK, REPORT_ID, RUN_ID
from .declare import Column, Table

FORMAT = Column("format", "string", "The report's format, told from its content.")
URI = Column("uri", "string", "Where the file was found.")
CAPTURED_AT = Column("captured_at", "timestamp", "Start of the capture, where the content states it.")
_BALANCE = (
    Column("balanced_step_ns", "int64", "`step_ns` with no straggler and the work spread evenly. Timelines only."),
    Column(
        "imbalance_cause",
        "string",
        "`slow_rank`, `uneven_stages` or `uneven_batches`; null where the job is balanced, or that cannot be told.",
    ),
)

REPORTS = Table(
    "reports",
    "One row per file found.",
    (
        REPORT_ID.meaning("Identifies the file on its `run_date`."),
        URI,
        FORMAT,
        Column("status", "string", "`ok`, `partial`, `empty`, `duplicate`, `unrecognized` or `failed`."),
        Column("message", "string", "The cause of any status but `ok`, and the cure where there is one."),
        Column("notes", "string", "What the reader recognised, assumed and skipped."),
        RUN_ID.meaning("The report's first run; null if it gave no rows. `run_reports` has them all."),
        NODE,
        MODEL,
        Column("size_bytes", "int64", "Size of the file as stored."),
        Column("content_hash", "string", "XXH3-128 of the inflated content; null if only the file's head was read."),
        Column("modified_at", "timestamp", "The file's modification time when it was read."),
        Column("reader_version", "int64", "Version of the reader that read it."),
        Column("labels", "string", "JSON object of the report's labels."),
        Column("label_origins", "string", "JSON object: `label`, `sidecar`, `layout`, `path`, `content` or `mtime`."),
        Column(
            "is_by_product", "bool", "Unrecognised, and named like what any job leaves: a log, a setting, a script."
        ),
    ),
    owners=(),
)

RUNS = Table(
    "runs",
    "One row per run: one capture of one job on one date. A GPU snapshot, a kernel log or a sacct dump has a row too, "
    "whose `job` is null.",
    (
        RUN_ID.meaning("Identifies the run."),
        Column("run_name", "string", "The `run` label, else the folder and file name that the run's reports share."),
        JOB,
        FORMAT.meaning("Format of the report that gives the run's headline figures."),
        NODE,
        MODEL,
        GPU_NAME,
        CAPTURED_AT,
        Column("node_count", "int64", "Known nodes."),
        Column("rank_count", "int64", "Ranks captured; null where the reports do not tell ranks apart."),
        Column("world_size", "int64", "Ranks in the job, where a report states it."),
        Column("report_count", "int64", "Reports in the run."),
        Column("is_replayed", "bool", "The kernels were serialised and replayed (ncu): not fleet time."),
        Column("launches", "int64", "Kernel launches of all ranks."),
        Column("kernel_ns", "int64", "Kernel time of all ranks."),
        Column("comm_ns", "int64", "The part of `kernel_ns` in collectives."),
        Column("basis", "string", "The weakest `basis` among the run's kernels."),
        Column("step_ns", "int64", "Time of one training or decode step: the median over ranks."),
        Column("weight_bytes", "int64", "Weight bytes that one decode step reads."),
        Column("weight_bandwidth_gbps", "double", "`weight_bytes` over the GPU time of one decode step."),
        Column("straggler_count", "int64", "Ranks named as stragglers; null when no rank could be judged."),
        Column("lost_gpu_ns", "int64", "Wait that no compute overlapped, summed over ranks. Timelines only."),
        Column("batch_settings", "string", "JSON object of the settings that shape the work, such as batch size."),
        Column("attributes", "string", "JSON object of what else the reports state: versions, hardware, counters."),
        Column("labels", "string", "JSON object of the labels that all of the run's reports share."),
        Column("scheduler_id", "string", "The scheduler's job id, where the run's path, labels or log state one."),
        Column(
            "bottleneck",
            "string",
            "The mean step's largest part: `compute`, `communication`, `memory` or `host` (idle). Where it is null, "
            "see `steps.reason`.",
        ),
        Column(
            "idle_cause",
            "string",
            "Where `bottleneck` is `host`: `data_loading`, `garbage_collection`, `synchronization`, `kernel_launches` "
            "or `unknown`.",
        ),
        *_BALANCE,
        Column("idle_share", "double", "The share of the mean step in which the GPU waits for the host."),
        Column("logged_ns", "int64", "The time of all steps that the job's log covers."),
        Column(
            "signature",
            "string",
            "Its format, then short hashes of its five largest kernels or commonest recorded calls. Runs of one "
            "program share most of them.",
        ),
        Column(
            "tokens_per_second",
            "double",
            "Tokens that the whole job trains on in a second: the median of what its log states. A figure for one GPU "
            "counts only where the number of GPUs is stated too. For llm-lab, the tokens streamed after the first.",
        ),
        Column(
            "tflops_per_gpu",
            "double",
            "10^12 operations a second on each GPU: the median of what the log states, else `step_flops` over the "
            "step's time.",
        ),
        Column("mfu", "double", "Model FLOPs utilisation: as logged, else that rate as a fraction of the 16-bit peak."),
        Column("step_flops", "double", "Operations of one GPU in the mean step, from a trace's shapes."),
        Column("first_token_ns", "int64", "From the start of a request to its first streamed token."),
    ),
)

BALANCE = Table("balance", "The runs whose balanced step is known.", (RUN_ID, *_BALANCE), is_internal=True)
STATED_RUNS = "stated_runs"  # what derivations call `runs` before it has its headline figures

RUN_REPORTS = Table(
    "run_reports",
    "One row per run and report.",
    (
        RUN_ID,
        REPORT_ID,
        Column("is_counted", "bool", "False where a richer rendering of the same capture gives the totals instead."),
    ),
    owners=(),
)

RUN_LABELS = Table(
    "run_labels",
    "One row per run, label and value, for filtering on free labels such as `team`.",
    (
        RUN_ID,
        Column("label", "string", "The label's key."),
        Column("value", "string", "Its value."),
        Column("origin", "string", "`label`, `sidecar`, `layout`, `path`, `content` or `mtime`."),
    ),
    owners=(),
)

RANKS = Table(
    "ranks",
    "The ranks of each run, as derivations receive them.",
    (
        RUN_ID,
        RANK,
        NODE,
        DEVICE,
        PID,
        GPU_UUID,
        PCI_BUS_ID,
        POD,
        MODEL,
        GPU_NAME,
        Column("rank_origin", "string", "`label`, `sidecar`, `layout`, `content`, `path` or `inferred`."),
    ),
    is_internal=True,
)
