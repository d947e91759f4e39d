"""Collective benchmarks (nccl-tests and rccl-tests), and how they vary from run to run."""

from .common import CLUSTER, COLLECTIVE, GPU_NAME, JOB, NODE, RUN_ID, TEAM, Facts
from .declare import Column, Table

# The values of `failure_cause` with which a GPU states its own fault.
ECC_ERROR = "uncorrectable ECC error"
NVLINK_ERROR = "uncorrectable NVLink error"

_COLLECTIVE = COLLECTIVE.meaning(
    "`all_reduce`, `all_gather`, `reduce_scatter`, `all_to_all`, `send_recv`, `broadcast`, `reduce` or `unknown`."
)
_TEST = Column("test_name", "string", "The benchmark, such as `all_reduce` or `gather`; null if it cannot be told.")
_SIZE = Column("size_bytes", "int64", "Message size.")
_DTYPE = Column("dtype", "string", "Element type, as the benchmark names it.")
_IN_PLACE = Column("in_place", "bool", "The send and receive buffers are the same.")
_RANK_COUNT = Column("rank_count", "int64", "Ranks that took part.")
_NODE_COUNT = Column("node_count", "int64", "Hosts that took part.")
_HOSTS = Column("hosts", "string", "The run's hosts, comma-separated, in natural order.")
_IS_FAILED = Column(
    "is_failed", "bool", "It reported an error or wrong values, or stopped early; null for a table cut out of a log."
)
_HAS_WRONG_VALUES = Column(
    "has_wrong_values", "bool", "The run found wrong results at some size; null if it did not check."
)
_CIRCUMSTANCES = (
    Column("failed_host", "string", "The host that printed `failure_cause`. It may only have noticed a peer's fault."),
    Column("failure_cause", "string", "The most telling error that the run printed, in fixed words."),
    Column("libraries", "string", "The versions that the log states, as in `NCCL 2.23.4,aws-ofi-nccl 1.9.2`."),
    Column("tuning", "string", "The names of NCCL's and the network's stated settings, each with a hash of its value."),
)

COLLECTIVE_BENCHMARKS = Facts(
    "collective_benchmarks",
    "One row per nccl-tests or rccl-tests run, message size and placement. A run that failed before its first "
    "measurement has one row, with no size.",
    (
        _COLLECTIVE,
        _TEST,
        _SIZE,
        Column("element_count", "int64", "Elements, as the benchmark counts them."),
        _DTYPE,
        Column("reduce_op", "string", "The reduction; null where there is none."),
        Column("root_rank", "int64", "The root; null where the collective has none."),
        _IN_PLACE,
        Column("time_ns", "int64", "Mean time of one operation; null where the run printed `cpu_time_ns` instead."),
        Column("cpu_time_ns", "int64", "Mean time that the host took to enqueue one operation (`-C 1`)."),
        Column("algbw_gbps", "double", "Algorithm bandwidth: size over time."),
        Column("busbw_gbps", "double", "Bus bandwidth: `algbw_gbps`, corrected for the collective and rank count."),
        Column("wrong_count", "int64", "Elements with a wrong result; null where they were not counted."),
        Column("max_error", "double", "Largest error of an element, which old versions print instead."),
        _HOSTS,
        _NODE_COUNT,
        _RANK_COUNT,
        _IS_FAILED,
        _HAS_WRONG_VALUES,
        *_CIRCUMSTANCES,
    ),
)

BENCHMARK_RESULTS = Table(
    "benchmark_results",
    "One row per nccl-tests run that names its machines: its result, against the like runs of its date and cluster.",
    (
        RUN_ID,
        _HOSTS.meaning("The run's machines, comma-separated. Pods are left out."),
        _NODE_COUNT,
        _RANK_COUNT,
        GPU_NAME,
        _TEST,
        _IS_FAILED,
        _HAS_WRONG_VALUES,
        *_CIRCUMSTANCES,
        _DTYPE,
        _SIZE.meaning("The largest size that like runs on other hosts share with it, or else its largest."),
        Column("busbw_gbps", "double", "Bus bandwidth at that size; null for a failed run."),
        Column("busbw_ratio", "double", "Its hosts' best such result that day, over what like runs on others reach."),
        Column("is_slow", "bool", "That ratio is beyond the usual spread; null where there is no like run."),
        Column("peer_count", "int64", "The other sets of hosts that it is compared with."),
        JOB,
        TEAM,
        CLUSTER,
    ),
)

BENCHMARK_CAUSES = Table(
    "benchmark_causes",
    "One row per failed or slow nccl-tests run and its smallest explanation, given the results of the days around it.",
    (
        RUN_ID,
        Column("problem", "string", "`failed` or `slow`."),
        Column("cause", "string", "`gpu` (it states a fault), `node`, `software`, `fabric` or `unknown`."),
        NODE.meaning("For `gpu` and `node`: the machine."),
        Column("software", "string", "For `software`: the library's version, or the setting's name."),
        Column("busbw_ratio", "double", "For `slow`: its bandwidth over that of the runs that it is compared with."),
    ),
)

BENCHMARK_VARIANCE = Table(
    "benchmark_variance",
    "One row per date, collective, size, type, placement, rank count, node count and GPU: the spread over repeated "
    "runs. Days pool exactly from `measurements`, the means and the standard deviations.",
    (
        _COLLECTIVE,
        _TEST,
        _SIZE,
        _DTYPE,
        _IN_PLACE,
        _RANK_COUNT,
        _NODE_COUNT,
        GPU_NAME,
        Column("run_count", "int64", "Runs that measured this, failed ones included."),
        Column("failed_run_count", "int64", "Runs that failed or had wrong values. They are in no figure below."),
        Column("measurements", "int64", "Rows of the sound runs: one each, unless a run repeats a size."),
        Column("mean_ns", "double", "Mean of the measurements' times."),
        Column("stddev_ns", "double", "Their sample standard deviation; null for fewer than two."),
        Column("cv", "double", "`stddev_ns` over `mean_ns`."),
        Column("min_ns", "int64", "Shortest time."),
        Column("max_ns", "int64", "Longest time."),
        Column("mean_busbw_gbps", "double", "Mean bus bandwidth."),
        Column("stddev_busbw_gbps", "double", "Its sample standard deviation; null for fewer than two."),
        Column("min_busbw_gbps", "double", "Lowest bus bandwidth."),
        Column("max_busbw_gbps", "double", "Highest bus bandwidth."),
        Column("slowest_run_id", "string", "The run with the longest time; joins `runs`."),
    ),
)
