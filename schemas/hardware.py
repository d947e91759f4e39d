"""What nodes say of their GPUs: nvidia-smi's snapshots, and the driver's errors in the kernel log."""

from .common import GPU_UUID, NODE, OF_NODES, PCI_BUS_ID, REPORT_ID, RUN_ID, Facts
from .declare import Column, Table

GPU_SAMPLES = Facts(
    "gpu_samples",
    "One row per GPU and nvidia-smi snapshot. What the snapshot does not state is null.",
    (
        PCI_BUS_ID,
        GPU_UUID,
        Column("gpu_index", "int64", "nvidia-smi's index of the GPU. CSV states it, as may the line about a lost GPU."),
        Column(
            "sampled_at",
            "timestamp",
            "Time of the snapshot. It states no zone, and is read in its source's `timezone`.",
        ),
        Column("driver_version", "string", "Version of the NVIDIA driver."),
        Column("is_lost", "bool", "nvidia-smi names this GPU but cannot reach it."),
        Column("needs_reset", "bool", "The driver demands a reset of the GPU, a reboot of the node, or a drain."),
        Column("is_slowed", "bool", "Heat or hardware holds its clocks down. Idling and the power cap do not count."),
        Column(
            "slowdown_reasons",
            "string",
            "`power brake`, `overheating`, both, or else `hardware slowdown`; null where it is not slowed.",
        ),
        Column("is_power_capped", "bool", "It runs at its power limit, which is normal under load."),
        Column("sm_clock_mhz", "int64", "Clock of the multiprocessors."),
        Column("max_sm_clock_mhz", "int64", "The highest that this clock can be."),
        Column("memory_clock_mhz", "int64", "Clock of the memory."),
        Column("temperature_celsius", "int64", "Temperature of the GPU."),
        Column("memory_temperature_celsius", "int64", "Temperature of its memory."),
        Column("power_watts", "double", "Power drawn."),
        Column("power_limit_watts", "double", "The limit in force."),
        Column("utilization_pct", "double", "Share of the last moment in which a kernel ran."),
        Column("used_memory_bytes", "int64", "Memory in use."),
        Column("total_memory_bytes", "int64", "Memory installed."),
        Column(
            "has_memory_fault",
            "bool",
            "A repair failed or is pending, `uncorrected_errors` is above zero, or SRAM is over its threshold.",
        ),
        Column("corrected_errors", "int64", "Memory errors that ECC corrected, since the driver was loaded."),
        Column("uncorrected_errors", "int64", "Those that it could not correct, since the driver was loaded."),
        Column("lifetime_uncorrected_errors", "int64", "The same over the GPU's life, repaired ones included."),
        Column("is_repair_pending", "bool", "Bad memory will be taken out of use when the GPU is reset."),
        Column("has_repair_failed", "bool", "Bad memory could not be taken out of use."),
        Column(
            "is_over_sram_threshold",
            "bool",
            "Its uncorrectable SRAM errors exceed the driver's limit. No reset cures that.",
        ),
    ),
    owners=OF_NODES,
)

_ADDRESS = PCI_BUS_ID.meaning("PCI address of the GPU, as in `0000:07:00.0`; with an `sxid`, of the NVSwitch.")
_XID = Column("xid", "int64", "The driver's error code; null for an NVSwitch, and for a fault that has no code.")
_SXID = Column("sxid", "int64", "An NVSwitch's code of a fatal error; null for a GPU.")
_OCCURRED_AT = Column("occurred_at", "timestamp", "Time of the first line; null if the log only counts from boot.")
_LAST_AT = Column("last_occurred_at", "timestamp", "Time of the last line.")
_UPTIME = Column("uptime_ns", "int64", "Time from boot to the first line, where the log states it.")
_LINE_COUNT = Column("line_count", "int64", "Lines with this error.")
_ENDED_BY = Column(
    "ended_by",
    "string",
    "`restart` if the node booted afterwards; `driver` if the driver withdrew this demand; else null.",
)
_RESTARTED_AT = Column("restarted_at", "timestamp", "Time of the boot.")
_TIMEZONE = Column(
    "timezone", "string", "Where the log states no year, its times stay local, in this zone. Null for UTC."
)

LOGGED_GPU_ERRORS = Facts(
    "logged_gpu_errors",
    "One row per kernel log and burst of one error on one GPU. Later logs repeat it: count in `gpu_faults`.",
    (
        _ADDRESS,
        GPU_UUID,
        _XID,
        _SXID,
        Column("is_fatal", "bool", "The lines call the error fatal."),
        Column(
            "condition",
            "string",
            "What the words say beyond a code: `failed_to_start`, `no_power`, `overheated`, "
            "`needs_reset`, `needs_reboot`, `needs_drain` or `recovered`; else null.",
        ),
        _OCCURRED_AT,
        _LAST_AT,
        Column("has_year", "bool", "False where the log states no year: both times are then given in 2000."),
        _TIMEZONE,
        _UPTIME,
        Column("last_uptime_ns", "int64", "Time from boot to the last line."),
        _LINE_COUNT,
        _ENDED_BY.meaning("`restart` or `driver`, if a later line of this log ends the error; else null."),
    ),
    owners=OF_NODES,
)

LOGGED_RESTARTS = Facts(
    "logged_restarts",
    "One row per kernel log and boot that has a clock time. Later logs repeat it: count in `node_restarts`.",
    (
        _RESTARTED_AT,
        Column("has_year", "bool", "False where the log states no year: the time is then given in 2000."),
        _TIMEZONE,
    ),
    owners=OF_NODES,
)

GPU_FAULTS = Table(
    "gpu_faults",
    "One row per incident: a burst of one error on one GPU, on the date of the first kernel log that shows it.",
    (
        RUN_ID,
        REPORT_ID,
        NODE,
        _ADDRESS,
        GPU_UUID,
        _XID,
        _SXID,
        Column("is_hardware", "bool", "Hardware or firmware is at fault; null for a code of unknown cause."),
        Column(
            "is_cured_by_restart",
            "bool",
            "A reset or a restart is the remedy for this kind of error; null for a code of unknown cause.",
        ),
        Column("meaning", "string", "What happened, in a few words."),
        _OCCURRED_AT,
        _LAST_AT,
        _UPTIME,
        _LINE_COUNT,
        _ENDED_BY,
    ),
    owners=OF_NODES,
)

NODE_RESTARTS = Table(
    "node_restarts",
    "One row per boot that has a clock time, on the date of the first kernel log that shows it.",
    (RUN_ID, REPORT_ID, NODE, _RESTARTED_AT),
    owners=OF_NODES,
)
