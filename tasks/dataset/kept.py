"""The published rows that cannot be derived again, and so are carried over into a part's new files."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from ...schemas.runs import REPORTS, RUN_REPORTS
from ..derive.derivation import Tables
from ..derive.registry import TABLES
from ..errors import NotFound
from ..identity.placed import Placed
from ..storage.store import Store
from .files import read_file, table_of
from .manifest import Files
from .units import Unit


@dataclass
class Kept:
    runs: dict[str, str]  # by the URI of each of their reports
    tables: Tables


def kept_rows(store: Store, parts: Sequence[Files], reports: Sequence[Placed], faults: Mapping[str, str]) -> Kept:
    """The published rows of the runs that hold a faulty report, unless that report has changed since."""
    kept = Kept({}, {})
    present = {(placed.uri, placed.report.content_hash) for placed in reports} if faults else set()
    for files in (files for files in parts if faults):
        tables = _published(store, files)
        rows = tables.get(REPORTS.name, REPORTS.empty()).select(["report_id", "uri", "content_hash"]).to_pylist()
        uris = {row["report_id"]: row["uri"] for row in rows if (row["uri"], row["content_hash"]) in present}
        members = [
            row for row in tables.get(RUN_REPORTS.name, RUN_REPORTS.empty()).to_pylist() if row["report_id"] in uris
        ]
        run_ids = {row["run_id"] for row in members if uris[row["report_id"]] in faults} - set(kept.runs.values())
        kept.runs |= {uris[row["report_id"]]: row["run_id"] for row in reversed(members) if row["run_id"] in run_ids}
        for name, table in tables.items():
            if name in TABLES and name != REPORTS.name and "run_id" in table.column_names:
                own = _with(table, "run_id", run_ids)
                own = _with(own, "report_id", uris) if "report_id" in own.column_names else own
                kept.tables[name] = pa.concat_tables(
                    [kept.tables.get(name, TABLES[name].empty()), TABLES[name].conform(own)]
                )
    return kept


def of_absent_plugins(store: Store, unit: Unit, run_ids: Collection[str]) -> dict[str, pa.Table]:
    """By file name, what a plug-in that is not installed published of these runs."""
    files = {name: read_file(store, name) for name in unit.published if table_of(name) not in TABLES}
    return {
        name: _with(rows, "run_id", run_ids) if "run_id" in rows.column_names else rows for name, rows in files.items()
    }


def _published(store: Store, files: Files) -> Tables:
    tables = {}
    for name in files:
        with suppress(NotFound):  # `verify` names it.
            tables[table_of(name)] = read_file(store, name)
    return tables


def _with(rows: pa.Table, column: str, values: Collection[str]) -> pa.Table:
    return rows.filter(pc.is_in(rows[column], pa.array(list(values), pa.string())))
