"""What nodes say of their GPUs: nvidia-smi's snapshots, and the driver's errors in the kernel log."""

from .common import GPU_UUID, NODE, PCI_BUS_ID, REPORT_ID, RUN_ID, Facts
from .declare import Column, Table

GPU_SAMPLES = Facts(
    "gpu_samples",
    "One row per GPU and nvidia-smi snapshot. What the snapshot does not state is null.",
    (
        PCI_BUS_ID,
        GPU_UUID,
        Column("gpu_index", "int64", "nvidia-smi's index of the GPU. Only CSV states it."),
        Column("sampled_at", "timestamp", "Time of the snapshot. It states no zone, and is taken as UTC."),
        Column("driver_version", "string", "Version of the NVIDIA driver."),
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
        Column("has_memory_fault", "bool", "A repair failed or is pending, or `uncorrected_errors` is above zero."),
        Column("corrected_errors", "int64", "Memory errors that ECC corrected, since the driver was loaded."),
        Column("uncorrected_errors", "int64", "Those that it could not correct, since the driver was loaded."),
        Column("lifetime_uncorrected_errors", "int64", "The same over the GPU's life, repaired ones included."),
        Column("is_repair_pending", "bool", "Bad memory will be taken out of use when the GPU is reset."),
        Column("has_repair_failed", "bool", "Bad memory could not be taken out of use."),
    ),
)

_ADDRESS = PCI_BUS_ID.meaning("PCI address of the GPU, as in `0000:07:00.0`; with an `sxid`, of the NVSwitch.")
_XID = Column("xid", "int64", "The driver's error code; null for an NVSwitch.")
_SXID = Column("sxid", "int64", "An NVSwitch's code of a fatal error; null for a GPU.")
_OCCURRED_AT = Column("occurred_at", "timestamp", "Time of the first line; null if the log only counts from boot.")
_LAST_AT = Column("last_occurred_at", "timestamp", "Time of the last line.")
_UPTIME = Column("uptime_ns", "int64", "Time from boot to the first line, where the log states it.")
_LINE_COUNT = Column("line_count", "int64", "Lines with this error.")

LOGGED_GPU_ERRORS = Facts(
    "logged_gpu_errors",
    "One row per kernel log and burst of one error on one GPU. Later logs repeat it: count in `gpu_faults`.",
    (
        _ADDRESS,
        GPU_UUID,
        _XID,
        _SXID,
        Column("is_fatal", "bool", "The lines call the error fatal."),
        _OCCURRED_AT,
        _LAST_AT,
        Column("has_year", "bool", "False where the log states no year: both times are then given in 2000."),
        _UPTIME,
        Column("last_uptime_ns", "int64", "Time from boot to the last line."),
        _LINE_COUNT,
    ),
)

GPU_FAULTS = Table(
    "gpu_faults",
    "One row per incident: a burst of one error on one GPU, as the first date's kernel log that holds it shows it.",
    (
        RUN_ID,
        REPORT_ID,
        NODE,
        _ADDRESS,
        GPU_UUID,
        _XID,
        _SXID,
        Column("is_hardware", "bool", "Hardware or firmware is at fault; null for a code of unknown cause."),
        Column("meaning", "string", "What happened, in a few words."),
        _OCCURRED_AT,
        _LAST_AT,
        _UPTIME,
        _LINE_COUNT,
    ),
)

FACTS = (GPU_SAMPLES, LOGGED_GPU_ERRORS)
TABLES = (GPU_FAULTS,)
