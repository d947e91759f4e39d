"""How near the balanced step comes to the truth, on real and on seeded simulated jobs; and what it costs.

usage: python tests/benchmarks/balance.py [--jobs 160] [--first-seed 0] [--flawed] [--real] [--scaling]
"""

import argparse
import random
import runpy
import sys
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from fleetprof.tasks.derive.balance import balance
from support import real_jobs
from support.balance import balance_inputs, estimated, estimated_jobs, true_balanced_ns, true_step_ns
from support.simulator import Job
from support.simulator_verdicts import gathered, rolled_up, traces_of

LAYOUTS = (
    Job(dp=4, style="blocking"),
    Job(dp=8),
    Job(dp=4, style="fsdp"),
    Job(tp=4),
    Job(tp=2, dp=2),
    Job(dp=4, style="moe"),
    Job(pp=2, dp=2, layers=2),
    Job(pp=4, dp=2, layers=2),
)
CAUSES = {
    "none": None,
    "slow kernels": "slow_rank",
    "late host": "slow_rank",
    "uneven batches": "uneven_batches",
    "uneven stages": "uneven_stages",
}
REAL = {"slow worker": 64, "uneven stages": 8, "uneven batches": 128}  # and their ranks
_JOBS_AT_ONCE = 20


def drawn_job(seed):
    draw = random.Random(seed)
    job = replace(
        LAYOUTS[seed % len(LAYOUTS)],
        seed=seed,
        steps=draw.randint(3, 8),
        jitter=draw.uniform(0.01, 0.05),
        transfer_jitter=draw.uniform(0, 0.2),
        metadata=draw.choice(("none", "groups", "sequence")),
        records_sends=draw.random() < 0.5,
    )
    fault = draw.choice([*CAUSES][: 3 + (job.dp > 1) + (job.pp > 1)])
    rank, size = draw.randrange(job.world_size), draw.uniform(0.2, 1)
    changes = {
        "none": {"stage_work": {job.pp - 1: 0.85} if job.pp > 1 else {}},  # The last stage also has the head.
        "slow kernels": {"slow_kernels": {rank: 1 + size}},
        "late host": {"late_host": {rank: size * true_step_ns(job) / 1000}},
        "uneven batches": {"batch_jitter": 0.3 * size},
        "uneven stages": {"stage_work": {draw.randrange(job.pp): 1.2 + size}},
    }
    offsets = {rank: draw.uniform(-3e6, 3e6) for rank in range(job.world_size)}
    return fault, replace(job, clock_offsets=offsets, **changes[fault])


def flawed_jobs():
    """The verdicts' jobs: noisier, often short, and with cut, late and missing captures."""
    draw = runpy.run_path(str(Path(__file__).with_name("verdicts.py")))["drawn_job"]

    def drawn(seed):
        job = draw(seed)[1]
        planted = (True, job.slow_kernels, job.late_host, job.batch_jitter, job.stage_work)
        faults = [fault for fault, is_planted in zip(CAUSES, planted, strict=True) if is_planted]
        return faults[len(faults) > 1], job

    return drawn


def trials(seeds, draw=drawn_job):
    for first in range(0, len(seeds), _JOBS_AT_ONCE):
        drawn = {str(seed): draw(seed) for seed in seeds[first : first + _JOBS_AT_ONCE]}
        found = estimated_jobs({name: job for name, (_, job) in drawn.items()})
        for name, (fault, job) in drawn.items():
            trial = found[name] | {"fault": fault, "job": job}
            if trial["balanced_step_ns"]:
                trial["error"] = trial["balanced_step_ns"] / true_balanced_ns(job) - 1
            for row in trial["stragglers"].values():
                if row["recoverable_share"]:
                    trial["price_error"] = (
                        row["recoverable_share"] - 1 + true_step_ns(job.healthy()) / true_step_ns(job)
                    )
            yield trial


def print_row(*cells):
    print(f"| {' | '.join(map(str, cells))} |")


def print_simulated(done):
    print_row("Fault", "Jobs", "With a figure", "Within 5%", "Median error", "Worst", "Planted cause", "Another cause")
    print("|---" * 8 + "|")
    for fault in (*CAUSES, "all"):
        some = [trial for trial in done if fault in (trial["fault"], "all")]
        errors = [abs(trial["error"]) for trial in some if "error" in trial]
        right = Counter(t["imbalance_cause"] == CAUSES[t["fault"]] for t in some if t["imbalance_cause"])
        sizes = (f"{pick(errors or [0]):.1%}" for pick in (median, max))
        print_row(fault, len(some), len(errors), sum(e <= 0.05 for e in errors), *sizes, right[True], right[False])
    prices = [abs(trial["price_error"]) for trial in done if "price_error" in trial]
    print(f"\n{len(prices)} prices, off by {median(prices):.1%} of the step in the median, {max(prices):.1%} at worst")


def print_real():
    print_row("Job", "Steps", "Windows", "Slowdown", "Causes")
    print("|---" * 5 + "|")
    for job, world_size in REAL.items():
        for count in (12, 6, 3, 2):
            firsts = range(0, real_jobs.step_count(job) - count + 1, count)
            windows = {str(first): real_jobs.window(job, first, count) for first in firsts}
            found = estimated(windows, dict.fromkeys(windows, world_size)).values()
            slowdowns = sorted(run["step_ns"] / run["balanced_step_ns"] - 1 for run in found if run["balanced_step_ns"])
            causes = Counter(run["imbalance_cause"] for run in found)
            print_row(job, count, len(windows), ", ".join(f"{each:.1%}" for each in slowdowns), dict(causes))


def _widened(rows, copies, ranks):
    """Copies of a run's rows, as further ranks of the same collectives."""
    wide = pa.concat_tables([rows] * copies).combine_chunks()
    shifted = pc.add(wide["rank"], np.repeat(np.arange(copies) * ranks, len(rows)))
    return wide.set_column(wide.column_names.index("rank"), "rank", shifted)


def print_scaling():
    job = Job(tp=8, dp=32, layers=12, slow_kernels={253: 1.3})
    ranks, facts = gathered({"run": traces_of(job)})
    start = time.process_time()
    skew = rolled_up(ranks, facts)
    print(f"Verdicts on {job.world_size} ranks: {time.process_time() - start:.2f} CPU s")
    print_row("Ranks", "Collectives", "CPU s")
    for copies in (1, 4, 16, 64):
        *tables, runs = balance_inputs(facts, skew, {"run": copies * job.world_size})
        tables = [_widened(rows, copies, job.world_size) for rows in tables]
        start = time.process_time()
        assert balance(*tables, runs)["balance"]["imbalance_cause"].to_pylist() == ["slow_rank"]
        print_row(f"{copies * job.world_size:,}", f"{len(tables[2]):,}", f"{time.process_time() - start:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--jobs", type=int, default=160)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--real", action="store_true", help="windows of the real jobs beside the checkout instead")
    parser.add_argument("--scaling", action="store_true", help="time runs of 256 to 16,384 ranks instead")
    parser.add_argument("--flawed", action="store_true", help="draw noisy jobs with flawed captures instead")
    options = parser.parse_args()
    if options.scaling:
        print_scaling()
    elif options.real:
        print_real()
    else:
        seeds = range(options.first_seed, options.first_seed + options.jobs)
        print_simulated(list(trials(seeds, flawed_jobs() if options.flawed else drawn_job)))
