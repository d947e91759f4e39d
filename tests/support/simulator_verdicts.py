"""Takes a run's reports through the readers and the skew rollups, without a cluster or a dataset."""

from collections import defaultdict

import pyarrow as pa

from fleetprof.schemas.graphs import GRAPH_SKEW
from fleetprof.schemas.kernels import KERNEL_TIMES, PROCESS_KERNEL_TIMES
from fleetprof.schemas.runs import RANKS
from fleetprof.schemas.timelines import FACTS
from fleetprof.tasks.derive.skew import skew_tables
from fleetprof.tasks.options import Thresholds

from .reading import read
from .simulator_traces import kineto_traces

_GATHERED = (KERNEL_TIMES, PROCESS_KERNEL_TIMES, *FACTS)


def gathered(runs):
    """`ranks` and the fact tables, from each run's reports. A process with no stated rank is ranked by its place."""
    ranks, chunks = [], defaultdict(list)
    for run_id, reports in runs.items():
        first = len(ranks)
        for capture in (capture for report in reports for capture in read(report).captures):
            seats = [
                {"run_id": run_id, "rank": len(ranks) - first + place if each.rank is None else each.rank}
                for place, each in enumerate(capture.about.processes)
            ]
            ranks += seats
            seats = pa.Table.from_pylist(seats)
            given = {PROCESS_KERNEL_TIMES.name: capture.tables.get(KERNEL_TIMES.name), **capture.tables}
            for facts in _GATHERED:
                if (rows := given.get(facts.name)) is not None:
                    context = seats.take(rows["process"].fill_null(0))
                    columns = {
                        name: table[name]
                        for table in (context, rows.drop_columns("process"))
                        for name in table.column_names
                    }
                    chunks[facts].append(facts.table.from_columns(**columns))
    tables = {facts.name: pa.concat_tables([facts.table.empty(), *chunks[facts]]) for facts in _GATHERED}
    return RANKS.from_rows(ranks), tables


def rolled_up(ranks, facts, from_summaries=False, thresholds=None):
    """A summary has the totals as stated, without the corrections that a timeline allows."""
    times, timelines = (KERNEL_TIMES, {}) if from_summaries else (PROCESS_KERNEL_TIMES, facts)
    return skew_tables(ranks, facts[times.name], timelines, GRAPH_SKEW.empty(), thresholds or Thresholds())


def traces_of(job):
    return [trace for _, trace in kineto_traces(job)]


def judge(reports, **options):
    """The skew tables of one run."""
    return rolled_up(*gathered({"run": reports}), **options)


def named(tables):
    """Each straggler's cause."""
    return {row["rank"]: row["cause"] for row in tables["rank_skew"].to_pylist() if row["is_straggler"]}
