"""Derives parts on a worker: stored facts in, one staged file for each part and table out.

The derivations take about the same weight of reports at a time: a slice of a large part, or many small parts.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from math import ceil
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...schemas.common import OWNERS
from ...schemas.runs import REPORTS, RUNS
from ..derive.derivation import Tables
from ..derive.describe import describe_reports, first_runs
from ..derive.registry import TABLES
from ..display import counted
from ..identity.captures import grouped
from ..identity.hosts import aliases_of
from ..identity.placed import Placed
from ..identity.runs import Run
from ..options import Rules
from ..storage.store import Store
from .files import ParquetFiles, file_name
from .kept import Kept, kept_rows, of_absent_plugins
from .manifest import Files, Receipt
from .objects import load_object
from .parts import WEIGHT_AT_ONCE, weight_of
from .slices import FACTS_LOST, Broke, Slice, load_slices, tables_of
from .units import Built, Unit, guarded, stage_written, with_owners


class Order(NamedTuple):
    unit: Unit
    reports_object: str | None
    givers: Sequence[Files]  # where else the published rows of its runs may lie


def build_parts(orders: Sequence[Order], store: Store, rules: Rules) -> list[Built]:
    """What fails costs only its own part."""
    built = guarded(partial(_build, orders, store, rules), [order.unit for order in orders])
    if len(orders) > 1 and built[0].has_failed:
        return [own for order in orders for own in build_parts([order], store, rules)]
    return built


def _build(orders: Sequence[Order], store: Store, rules: Rules) -> list[Built]:
    """A run that cannot be derived keeps its published rows, which takes its part a second pass."""
    parts = left = store.each(lambda order: _Part(order, store, rules), orders)
    while left:
        for batch in _batches(left):
            _derive(batch, store, rules)
        left = [part for part in left if part.starts_over()]
    return store.each(_Part.staged, parts)


class _Part:
    def __init__(self, order: Order, store: Store, rules: Rules) -> None:
        self._order, self._store, self._rules = order, store, rules
        self._reports: list[Placed] = []
        if order.reports_object:
            self._reports = load_object(store, order.reports_object, list[Placed])
        self._faults: dict[str, str] = {}  # by URI, why a report's facts cannot be used
        self._mapped_names: set[str] = set()
        self._start(Kept({}, {}))

    def _start(self, kept: Kept) -> None:
        self._kept, self._files, self._known_faults = kept, ParquetFiles(), len(self._faults)
        self._first_runs, self._run_ids = dict(kept.runs), set(kept.runs.values())
        self._owners = [OWNERS.empty()]

    def starts_over(self) -> bool:
        if len(self._faults) == self._known_faults:
            return False
        unit, _, givers = self._order
        self._start(kept_rows(self._store, [unit.published, *givers], self._reports, self._faults))
        return True

    def families(self) -> list[list[Placed]]:
        left_out = self._faults.keys() | self._kept.runs.keys()
        return grouped((p for p in self._reports if p.is_counted and p.uri not in left_out), lambda p: p.family)

    def slice_of(self, reports: Sequence[Placed]) -> Slice:
        return Slice(reports, self._rules, set(self._kept.runs.values()), self._faults, self._mapped_names)

    def add(self, runs: Sequence[Run], tables: Mapping[str, pa.Table]) -> None:
        self._first_runs |= first_runs(runs)
        self._run_ids.update(run.run_id for run in runs)
        self._owners += [OWNERS.conform(tables[RUNS.name].select(OWNERS.schema.names))] if RUNS.name in tables else []
        for name, rows in tables.items():
            self._files.append(file_name(TABLES[name], self._order.unit.partition, self._order.unit.name), rows)

    def staged(self) -> Built:
        unit, faults, kept, hosts = self._order.unit, self._faults, self._kept, self._rules.hosts
        failures = {uri: cause for uri, cause in faults.items() if uri not in kept.runs}
        reports = {REPORTS.name: describe_reports(self._reports, self._first_runs, failures, hosts)}
        self.add([], kept.tables)
        self.add([], with_owners(reports, pa.concat_tables(self._owners)))
        for name, rows in of_absent_plugins(self._store, unit, self._run_ids).items():
            self._files.append(name, rows)

        built = stage_written(self._store, unit, self._files)
        lost = [placed.report for placed in self._reports if faults.get(placed.uri) == FACTS_LOST]
        labelled = (aliases_of(placed.label("node"), placed.label("pod")) for placed in self._reports if hosts)
        names = sorted(self._mapped_names.union(*labelled))
        # Lost facts stay lost, but a derivation's error may pass.
        built.receipt = Receipt(
            unit.digest(hosts, names) if len(faults) == len(lost) else "", built.receipt.files, names
        )
        built.failures, built.lost = failures, [report.archive or report.uri for report in lost]
        if held := sorted(faults.keys() & kept.runs.keys()):
            built.error = (
                f"{counted(len(set(kept.runs.values())), 'run')} of {unit.partition} kept the rows published earlier: "
                f"{held[0].removeprefix('file://')}: {faults[held[0]]}"
            )
        return built


def _batches(parts: Sequence[_Part]) -> Iterator[dict[_Part, list[Placed]]]:
    """Whole families, in batches of even weight."""
    families = [(part, family, sum(map(weight_of, family))) for part in parts for family in part.families()]
    total = sum(weight for _, _, weight in families)
    target = total / max(1, ceil(total / WEIGHT_AT_ONCE))
    batch, load = defaultdict[_Part, list[Placed]](list), 0
    for part, family, weight in families:
        if load >= target:
            yield batch
            batch, load = defaultdict(list), 0
        batch[part] += family
        load += weight
    yield from filter(None, [batch])


def _derive(batch: Mapping[_Part, Sequence[Placed]], store: Store, rules: Rules) -> None:
    slices = {part: part.slice_of(reports) for part, reports in batch.items()}
    load_slices(store, list(slices.values()))
    runs = {part: own.runs() for part, own in slices.items()}
    try:
        tables = tables_of([(slices[part], own) for part, own in runs.items()], rules)
    except Broke:
        if len(slices) > 1:
            raise
        ((part, only),) = slices.items()
        if only.blame():
            return
        tables = tables_of([(only, runs[part])], rules)
    tables = with_owners(tables, tables.get(OWNERS.name, OWNERS.empty()))
    for (part, own), rows in zip(runs.items(), _apart(tables, list(runs.values())), strict=True):
        part.add(own, rows)


def _apart(tables: Tables, groups: Sequence[Sequence[Run]]) -> list[Tables]:
    """The rows of each group of runs."""
    if len(groups) == 1:
        return [tables]
    run_ids = pa.array([run.run_id for runs in groups for run in runs], pa.string())
    group_of = np.repeat(np.arange(len(groups)), [len(runs) for runs in groups])
    apart: list[Tables] = [{} for _ in groups]
    for name, rows in ((name, rows) for name, rows in tables.items() if rows):
        runs = rows["run_id"].combine_chunks().dictionary_encode()
        group = group_of[pc.index_in(runs.dictionary, run_ids).take(runs.indices).to_numpy()]
        is_in_order, counts = (group[1:] >= group[:-1]).all(), np.bincount(group)
        in_order = rows if is_in_order else rows.take(np.argsort(group, kind="stable"))
        for own, end, count in zip(apart, np.cumsum(counts), counts, strict=False):
            columns = map(_only_own_strings, in_order.slice(end - count, count).columns)
            own[name] = pa.Table.from_arrays(list(columns), rows.column_names)
    return apart


def _only_own_strings(column: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Parquet stores a whole dictionary, so each part's file would hold the others' strings."""
    if not pa.types.is_dictionary(column.type):
        return column
    shared = column.combine_chunks()
    used = shared.indices.dictionary_encode()
    return pa.DictionaryArray.from_arrays(used.indices, shared.dictionary.take(used.dictionary), safe=False)
