"""Simulated nights of kernel summaries, through the real derivations but with no files."""

import json
import random
from dataclasses import dataclass, field
from datetime import date, timedelta

import pyarrow as pa
import pyarrow.compute as pc

from fleetprof.schemas.common import OWNERS
from fleetprof.schemas.findings import KNOWN_IDS, RESOLUTIONS, SNOOZES
from fleetprof.schemas.kernels import KERNEL_TIMES
from fleetprof.schemas.runs import RANKS, RUNS, STATED_RUNS
from fleetprof.tasks.derive.derivation import derive
from fleetprof.tasks.derive.gather import gathered
from fleetprof.tasks.derive.hours import gpu_hours
from fleetprof.tasks.derive.registry import TABLES, of_scope
from fleetprof.tasks.options import Thresholds

FIRST_NIGHT = date(2026, 1, 1)
KERNEL_NS = {"gemm": 400_000, "attention": 250_000, "norm": 60_000}
LAUNCHES = 1000


def night(number):
    return FIRST_NIGHT + timedelta(number)


def findings_from(resolutions=(), **given):
    """All tables, from the rows of run tables. A row gets its run's owners, and a run that is not given is made up."""
    dated = [row for rows in given.values() for row in rows]
    runs = {
        row["run_id"]: {key: row.get(key) for key in (*OWNERS.schema.names, "run_date")}
        for row in dated
        if "run_id" in row
    }
    runs |= {row["run_id"]: row for row in given.get("runs", ())}
    tables = {name: table.dated.empty() for name, table in TABLES.items()}
    for name, rows in (given | {"runs": runs.values()}).items():
        added = TABLES[name].added
        owned = ({key: runs[row["run_id"]].get(key) for key in added} | row for row in rows)
        tables[name] = TABLES[name].dated.from_rows(owned)
    dates = sorted({row["run_date"] for row in dated})
    for derivation in of_scope("date", "window"):
        if not given.keys() & {table.name for table in derivation.outputs} and derivation.name != "gpu_hours":
            tables |= _derived(derivation, tables, dates)
    tables |= {RESOLUTIONS.name: RESOLUTIONS.from_rows(resolutions), KNOWN_IDS.name: KNOWN_IDS.empty()}
    tables |= {SNOOZES.name: SNOOZES.empty()}
    return derive([*of_scope("history"), gpu_hours.DERIVATION], tables, Thresholds(), dates=dates)


def _derived(derivation, tables, dates):
    if derivation.takes_dates:
        return derive([derivation], tables, Thresholds(), dates=dates)
    [table] = derivation.outputs
    parts = [table.dated.empty()]
    for day in {day for name in derivation.inputs for day in tables[name]["run_date"].unique().to_pylist()}:
        inputs = {name: tables[name].filter(pc.field("run_date") == day) for name in derivation.inputs}
        rows = derive([derivation], inputs, Thresholds())[table.name]
        parts.append(rows.append_column("run_date", pa.repeat(day, len(rows))))
    return {table.name: pa.concat_tables(parts)}


def columns_of(findings, *columns):
    """With dates as the numbers of nights."""
    return [
        tuple((row[name] - FIRST_NIGHT).days if isinstance(row[name], date) else row[name] for name in columns)
        for row in findings.to_pylist()
    ]


@dataclass
class Nights:
    seed: int = 0
    noise: float = 0.003  # between the ranks of a run
    runs: list = field(default_factory=list)
    ranks: list = field(default_factory=list)
    times: list = field(default_factory=list)

    def __post_init__(self):
        self.random = random.Random(self.seed)

    def run(self, number, job, nodes="a b c d", slow=None, kernels=KERNEL_NS, pace=1.0, **stated):
        """`slow` gives a factor by node or by rank. The fast ranks wait in their all-reduce."""
        run = {"run_id": f"{job}/{number}/{len(self.runs)}"}
        self.runs.append(
            run
            | {
                "job": job,
                "run_date": night(number),
                "rank_count": 4,
                "is_replayed": False,
                "labels": json.dumps({"job": job}),
            }
            | stated
        )
        by_rank = []
        for rank, node in enumerate(nodes.split()):
            factor = pace * (slow or {}).get(node, 1) * (slow or {}).get(rank, 1)
            by_rank.append({name: ns * factor * self.random.gauss(1, self.noise) for name, ns in kernels.items()})
            self.ranks.append(run | {"rank": rank, "node": None if node == "?" else node})
        slowest = max(sum(means.values()) for means in by_rank)
        for rank, means in zip(self.ranks[-len(by_rank) :], by_rank, strict=True):
            for name, ns in (means | {"all_reduce": 90_000 + slowest - sum(means.values())}).items():
                kind = (
                    {"category": "communication", "collective": name} if name == "all_reduce" else {"category": "other"}
                )
                figures = {"launches": LAUNCHES, "total_ns": round(ns * LAUNCHES), "stddev_ns": 0.03 * ns}
                self.times.append(rank | kind | figures | {"kernel": name, "basis": "exact", "min_ns": round(0.9 * ns)})
        return run["run_id"]

    def tables(self, resolutions=(), **given):
        """All tables, with `findings`. `given` are more tables, as rows with a `run_date`."""
        times = KERNEL_TIMES.table.from_rows(self.times)
        inputs = gathered([], {}) | {
            STATED_RUNS: RUNS.from_rows({key: run[key] for key in run.keys() - {"run_date"}} for run in self.runs),
            "ranks": RANKS.from_rows(self.ranks),
            "process_kernel_times": times,
            "kernel_times": times.append_column("is_replayed", pa.repeat(False, len(times))),
        }
        derived = derive(of_scope("run"), inputs, Thresholds()) if self.runs else {}
        days = {run["run_id"]: run["run_date"] for run in self.runs}
        rows = {
            name: [row | {"run_date": days[row["run_id"]]} for row in derived[name].to_pylist()]
            for name in ("runs", "rank_skew", "run_metrics")
            if name in derived
        }
        return findings_from(
            resolutions, **{name: [*rows.get(name, ()), *given.get(name, ())] for name in rows | given}
        )

    def findings(self, *columns, **given):
        return columns_of(self.tables(**given)["findings"], *columns)
