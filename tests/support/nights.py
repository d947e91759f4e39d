"""Simulated nights of kernel summaries, through the real derivations but with no files."""

import random
from dataclasses import dataclass, field
from datetime import date, timedelta

import pyarrow as pa

from fleetprof.schemas.findings import RESOLUTIONS
from fleetprof.schemas.kernels import KERNEL_TIMES
from fleetprof.schemas.runs import RANKS, RUNS, STATED_RUNS
from fleetprof.tasks.derive.derivation import derive
from fleetprof.tasks.derive.gather import gathered
from fleetprof.tasks.derive.registry import TABLES, of_scope
from fleetprof.tasks.options import Thresholds

FIRST_NIGHT = date(2026, 1, 1)
KERNEL_NS = {"gemm": 400_000, "attention": 250_000, "norm": 60_000}
LAUNCHES = 1000


def night(number):
    return FIRST_NIGHT + timedelta(number)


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
        self.runs.append(run | {"job": job, "run_date": night(number), "rank_count": 4, "is_replayed": False} | stated)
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
        days = {run["run_id"]: run["run_date"] for run in self.runs}
        tables = {name: table.dated.from_rows(given.get(name, ())) for name, table in TABLES.items()}
        for name, rows in derive(of_scope("run"), inputs, Thresholds()).items():
            if name in ("runs", "rank_skew", "run_metrics"):
                dated = rows.append_column("run_date", pa.array(map(days.get, rows["run_id"].to_pylist()), pa.date32()))
                tables[name] = TABLES[name].dated.conform(dated)
        dates, wide_runs = (
            sorted({*days.values(), *(row["run_date"] for rows in given.values() for row in rows)}),
            tables["runs"],
        )
        tables = {name: rows.drop_columns(list(TABLES[name].added)) for name, rows in tables.items()}
        tables = derive(
            [own for own in of_scope("window") if own.name in ("regressions", "symptoms")],
            tables,
            Thresholds(),
            dates=dates,
        )
        tables |= {"runs": wide_runs, RESOLUTIONS.name: RESOLUTIONS.from_rows(resolutions)}
        return derive(of_scope("history"), tables, Thresholds(), dates=dates)

    def findings(self, *columns, **given):
        rows = self.tables(**given)["findings"].to_pylist()
        return [
            tuple((v - FIRST_NIGHT).days if isinstance(v := row[name], date) else v for name in columns) for row in rows
        ]
