"""Builds one part on a worker: stored facts in, one Parquet file per table out."""

from collections import defaultdict
from collections.abc import Sequence

import pyarrow as pa

from ...schemas.kernels import KERNEL_TIMES, PROCESS_KERNEL_TIMES
from ...schemas.tables import FACTS, PUBLISHED_FACTS, TABLES
from ..derive.collectives import allreduce_variance, collective_stats
from ..derive.graph_skew import graph_skew
from ..derive.interpret import interpreted
from ..derive.kernel_stats import kernel_stats
from ..derive.run_metrics import run_metrics
from ..derive.runs import with_headlines
from ..derive.skew import skew_tables, with_call_variance
from ..identity.renderings import TIMELINE_FACTS, Rendering
from ..identity.runs import Run, runs_of
from ..options import Thresholds
from ..storage.store import Store
from .books import refuse_if_superseded
from .context import Gathered
from .describe import describe_reports, describe_runs, run_labels, run_reports
from .files import file_name, replace_files
from .packs import fetch_facts, unpack
from .plan import Part
from .records import Files

_FACTS_LOST = "its stored facts are missing or damaged: read the file again with --force"


def build_part(part: Part, store: Store, thresholds: Thresholds, pipeline_run_id: str) -> Files:
    runs, failures = _load_runs(part, store)
    try:
        tables = roll_up(runs, thresholds)
    except Exception:  # Absurd figures in one report, say. They must cost only their own run.
        failures |= _failing(runs, thresholds)
        runs = [run for run in runs if failures.keys().isdisjoint(_uris(run))]
        tables = roll_up(runs, thresholds)
    tables["reports"] = describe_reports(part.reports, runs, failures)
    refuse_if_superseded(store, pipeline_run_id)
    contents = {file_name(TABLES[name], part.day, part.name): rows for name, rows in tables.items()}
    return replace_files(store, contents, part.stale_files)


def roll_up(runs: Sequence[Run], thresholds: Thresholds) -> dict[str, pa.Table]:
    facts = Gathered(runs)
    tables = {declared.name: facts.compact_table(declared) for declared in PUBLISHED_FACTS}
    totals = facts.table(KERNEL_TIMES).append_column("is_replayed", facts.is_replayed(KERNEL_TIMES))
    by_process = facts.table(PROCESS_KERNEL_TIMES)
    timelines = {name: facts.compact_table(FACTS[name]) for name in TIMELINE_FACTS}

    tables["kernel_stats"] = kernel_stats(totals)
    tables["graph_skew"] = graph_skew(tables["graph_kernels"])
    tables |= skew_tables(facts.ranks, by_process, timelines, tables["graph_skew"], thresholds)
    tables["collective_stats"] = collective_stats(by_process)
    variance = allreduce_variance(tables["collective_stats"])
    tables["allreduce_variance"] = with_call_variance(variance, tables["collective_calls"])
    tables["runs"] = with_headlines(describe_runs(runs), tables["kernel_stats"], tables["rank_skew"])
    tables["run_reports"] = run_reports(runs)
    tables["run_labels"] = run_labels(runs)
    tables["run_metrics"] = run_metrics(tables)
    return tables


def _load_runs(part: Part, store: Store) -> tuple[list[Run], dict[str, str]]:
    counted = [report for report in part.reports if report.is_counted]
    stored = fetch_facts(store, [report.entry.facts for report in counted if report.entry.facts])
    families: dict[str, list[Rendering]] = defaultdict(list)
    failures = {}
    for entry, family, _ in counted:
        if entry.naming and entry.facts and entry.facts in stored:
            captures = [interpreted(c, ()) for c in unpack(entry.facts, stored.pop(entry.facts))]
            families[family] += (
                Rendering(entry, entry.naming, position, len(captures), capture.about, capture.tables)
                for position, capture in enumerate(captures)
            )
        else:
            failures[entry.uri] = _FACTS_LOST
    return [run for family, renderings in families.items() for run in runs_of(family, renderings)], failures


def _failing(runs: Sequence[Run], thresholds: Thresholds) -> dict[str, str]:
    """By halving, the reports of the runs that cannot be rolled up, with the reason."""
    try:
        roll_up(runs, thresholds)
    except MemoryError:
        raise
    except Exception as error:
        if len(runs) > 1:
            return _failing(runs[: len(runs) // 2], thresholds) | _failing(runs[len(runs) // 2 :], thresholds)
        cause = f"the figures of its run could not be rolled up: {str(error).partition(chr(10))[0][:300]}"
        return {uri: cause for run in runs for uri in _uris(run)}
    return {}


def _uris(run: Run) -> set[str]:
    return {rendering.entry.uri for shot in run.shots for rendering in shot.renderings}
