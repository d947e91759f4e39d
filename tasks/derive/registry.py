"""Every computed table: each line names a module of this package that defines `DERIVATION`. Plug-ins add more."""

from importlib import import_module

from ...schemas import tables
from ...schemas.common import published
from ..plugins import plugged_in
from ..readers.registry import PUBLISHED_FACTS
from .derivation import Derivation, Scope, in_order

_MODULES = (
    "balance",
    "benchmarks.causes",
    "benchmarks.results",
    "benchmarks.variance",
    "collectives",
    "findings",
    "findings.checks",
    "gpu_faults",
    "graph_skew",
    "hangs",
    "job_gpu_errors",
    "kernel_stats",
    "model_bytes",
    "node_health",
    "rank_placements",
    "regressions",
    "run_metrics",
    "runs",
    "scheduler_jobs",
    "steps",
    "stragglers",
    "unprofiled_skew",
)

_PLUGGED = plugged_in("fleetprof.derivations", Derivation)
DERIVATIONS = in_order([*(import_module(f".{name}", __package__).DERIVATION for name in _MODULES), *_PLUGGED])
TABLES = (
    tables.TABLES
    | {facts.name: published(facts.table) for facts in PUBLISHED_FACTS if facts.name not in tables.TABLES}
    | {table.name: published(table) for derivation in _PLUGGED for table in derivation.outputs}
)


def of_scope(scope: Scope) -> list[Derivation]:
    return [derivation for derivation in DERIVATIONS if derivation.scope == scope]
