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
from .common import CLUSTER, TEAM, Facts, published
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
# These only link runs to other things, or are the scheduler's, which names its clusters itself.
_WITHOUT_OWNERS = {"reports", "run_reports", "run_labels", "finding_runs"}
_WITHOUT_OWNERS |= {table.name for table in (*scheduler.FACTS, *scheduler.TABLES)}
# A node's snapshot or kernel log is of no job, but the node has a team and a cluster.
_OF_NODES = {table.name for table in (*hardware.FACTS, *hardware.TABLES)}


def _published(table: Table) -> Table:
    if table.name in _WITHOUT_OWNERS:
        return table
    return published(table, (TEAM, CLUSTER)) if table.name in _OF_NODES else published(table)


TABLES = {table.name: _published(table) for table in _TABLES}
