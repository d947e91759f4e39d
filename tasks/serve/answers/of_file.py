"""The answers of one file that is in no dataset. Its tables are derived in memory, as an ingestion would."""

from collections.abc import Sequence

import msgspec

from ....schemas.common import OWNERS
from ...dataset.units import with_owners
from ...derive.derivation import Tables, derive
from ...derive.describe import describe_runs
from ...derive.gather import Captures, gathered
from ...derive.pools import Pool
from ...derive.registry import TABLES, needed_for
from ...identity.entries import Entry
from ...identity.identify import identify
from ...identity.reports import PackSlice, Report
from ...identity.runs import Run, runs_of
from ...options import Rules
from ...readers.contract import Capture
from ...sql import connect
from ..query.database import mentioned
from ..query.views import VIEWS
from . import INPUTS, Answer, answers_of

_UNSTORED = PackSlice(pack="", offset=0, length=0, inflated=0, checksum="")


def answers_of_file(report: Report, captures: Sequence[Capture], rules: Rules) -> list[tuple[str, list[Answer]]]:
    """The name and the answers of each of its runs. The captures are interpreted already."""
    entry = Entry.of(msgspec.structs.replace(report, facts=_UNSTORED))
    runs = runs_of(identify([entry])[entry.run_date])
    views = [name for name in INPUTS if name in VIEWS]
    names = set(INPUTS).union(*(mentioned(VIEWS[view]) for view in views)) - VIEWS.keys()
    for run in runs:
        run.name_nodes(rules.hosts)
    tables = _derived(runs, captures, names, rules)
    with connect(threads=1) as database:
        for name in names:
            database.register(f"undated_{name}", tables.get(name, TABLES[name].empty()))
            database.execute(f"CREATE VIEW {name} AS SELECT *, DATE '{entry.run_date}' AS run_date FROM undated_{name}")
        for view in views:
            database.execute(f"CREATE VIEW {view} AS {VIEWS[view]}")
        answers = answers_of(database, [run.run_id for run in runs])
    return [(run.name, answers[run.run_id]) for run in runs if answers[run.run_id]]


def _derived(runs: Sequence[Run], captures: Sequence[Capture], names: set[str], rules: Rules) -> Tables:
    pool = Pool()
    pooled: Captures = {_UNSTORED: [pool.add(capture) for capture in captures]}
    pool.close()
    tables = derive(needed_for(names), gathered(runs, pooled) | describe_runs(runs, pooled), rules.thresholds)
    return with_owners(tables, tables[OWNERS.name])
