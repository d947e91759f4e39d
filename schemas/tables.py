"""The dataset's tables. A module's `Facts` and `Table` declarations are listed here once."""

from . import (
    benchmarks,
    collectives,
    findings,
    graphs,
    hardware,
    history,
    inference,
    job_evidence,
    kernels,
    models,
    ncu,
    nvtx,
    operations,
    runs,
    scheduler,
    skew,
    steps,
)
from . import timelines as timeline
from .common import Facts, published
from .declare import Table

PUBLISHED_FACTS: tuple[Facts, ...] = (
    *nvtx.FACTS,
    *ncu.FACTS,
    *inference.FACTS,
    *graphs.FACTS,
    *models.FACTS,
    *benchmarks.FACTS,
    *hardware.FACTS,
    *scheduler.FACTS,
    *steps.PUBLISHED_FACTS,
)
# These are kept under `_meta/` only, as the input of derivations.
WORKING_FACTS: tuple[Facts, ...] = (
    kernels.KERNEL_TIMES,
    kernels.PROCESS_KERNEL_TIMES,
    *timeline.STATED,
    *timeline.FACTS,
    *job_evidence.FACTS,
    *steps.FACTS,
)
FACTS = {facts.name: facts for facts in (*PUBLISHED_FACTS, *WORKING_FACTS)}

_TABLES: tuple[Table, ...] = (
    runs.REPORTS,
    runs.RUNS,
    runs.RUN_REPORTS,
    runs.RUN_LABELS,
    kernels.KERNEL_STATS,
    *(facts.table for facts in PUBLISHED_FACTS),
    *skew.TABLES,
    *timeline.TABLES,
    *steps.TABLES,
    *collectives.TABLES,
    *graphs.TABLES,
    *models.TABLES,
    *benchmarks.TABLES,
    *job_evidence.TABLES,
    *hardware.TABLES,
    *scheduler.TABLES,
    *history.TABLES,
    *findings.TABLES,
    *operations.TABLES,
)
# These only link runs to other things, or their run is a snapshot or a dump, and no job's.
_OF_NO_JOB = {"reports", "run_reports", "run_labels", "finding_runs"}
_OF_NO_JOB |= {table.name for module in (hardware, scheduler) for table in (*module.FACTS, *module.TABLES)}
TABLES = {table.name: table if table.name in _OF_NO_JOB else published(table) for table in _TABLES}
