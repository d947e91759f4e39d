"""How often the verdicts are right, on real and on seeded simulated jobs.

usage: python tests/benchmarks/verdicts.py [--jobs 1000] [--first-seed N] [--real]
"""

import argparse
import math
import random
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support import real_jobs
from support.simulator import Job, job_us, noise_share
from support.simulator_verdicts import gathered, judge, rolled_up, traces_of

LAYOUTS = {
    "two ranks": (Job(tp=2), Job(dp=2), Job(dp=2, style="fsdp")),
    "data": (Job(dp=4, style="blocking"), Job(dp=8, style="blocking")),
    "DDP": (Job(dp=4, layers=8), Job(dp=8, broadcasts=True), Job(dp=16, layers=6)),
    "FSDP": (Job(dp=4, style="fsdp", layers=8), Job(dp=8, style="fsdp")),
    "tensor": (Job(tp=4), Job(tp=8)),
    "tensor × data": (Job(tp=2, dp=2, layers=10), Job(tp=2, dp=4, style="fsdp"), Job(tp=4, dp=4, style="blocking")),
    "pipeline": (Job(pp=2, dp=2, layers=2), Job(pp=4, dp=2, layers=2), Job(pp=2, tp=2, dp=2, layers=2)),
    "expert": (Job(dp=4, style="moe"), Job(dp=8, style="moe"), Job(tp=2, dp=4, style="moe")),
    "independent replicas": (Job(tp=2, dp=8, is_one_job=False), Job(tp=4, dp=4, is_one_job=False)),
}
CLEAR = 5  # standard deviations of a healthy rank's step, by which a fault stands clear of the noise
_JOBS_AT_ONCE = 25


class Trial(NamedTuple):
    layout: str
    job: Job
    slowdown: float  # of the whole job, against the same job without its faults
    rows: list  # of `rank_skew`
    summary_rows: list

    @property
    def named(self):
        return {row["rank"]: row["cause"] for row in self.rows if row["is_straggler"]}

    @property
    def is_found(self):
        return self.job.stragglers <= self.named.keys()

    @property
    def is_cleared(self):
        return any(row["is_straggler"] is False for row in self.rows if row["rank"] in self.job.stragglers)

    @property
    def accuses_innocent(self):
        return bool(self.named.keys() - self.job.stragglers)

    @property
    def has_right_cause(self):
        return all((cause == "slow_kernels") == (rank in self.job.slow_kernels) for rank, cause in self.named.items())

    @property
    def is_grave(self):
        return self.slowdown >= 0.15

    @property
    def is_clear(self):
        """The fault slows the job by 15%, stands clear of its noise, and two whole steps of it were captured."""
        job = self.job
        needs_every_peer = job.world_size // job.pp == 2 or not job.is_one_job
        lost = [*job.late_starts.values(), *(job.early_ends.values() if needs_every_peer else ())]
        steps = job.steps - sum(math.ceil(share * job.steps) for share in lost)
        return self.is_grave and steps >= 2 and self.slowdown >= CLEAR * noise_share(job)


def drawn_job(seed):
    """A layout, with noise, a flawed capture and, three times in four, a fault."""
    draw = random.Random(seed)
    layout = list(LAYOUTS)[seed % len(LAYOUTS)]
    job = replace(
        draw.choice(LAYOUTS[layout]),
        seed=seed,
        steps=draw.choice((1, 2, 2, 3, 3, 4, 5, 6, 7, 8)),
        jitter=draw.uniform(0.01, 0.10),
        step_jitter=draw.choice((0.15, draw.uniform(0.04, 0.15))) if draw.random() < 0.2 else draw.uniform(0, 0.04),
        batch_jitter=draw.uniform(0.05, 0.2) if draw.random() < 0.15 else 0,
        speed_spread=draw.uniform(0, 0.01),
        transfer_jitter=draw.uniform(0, 0.3),
        metadata=draw.choice(("none", "groups", "sequence")),
        records_sends=draw.random() < 0.5,
        names=draw.choice(("nccl", "nccl", "nccl", "generic", "unknown")),
        starts_early=draw.random() < 0.2,
        marks_steps=draw.random() < 0.8,
    )
    if job.pp > 1 and draw.random() < 0.5:
        job = replace(job, stage_work={draw.randrange(job.pp): draw.uniform(1.1, 1.6)})
    step_us = job_us(job) / job.steps
    if draw.random() < 0.75:
        job = _with_fault(job, draw, step_us)
    return layout, _with_flaws(job, draw, step_us)


def _with_fault(job, draw, step_us):
    ranks = [draw.randrange(job.world_size)]
    peers = job.world_size // job.pp
    if job.is_one_job and peers >= 16 and draw.random() < 0.4:  # a whole node
        first = ranks[0] - ranks[0] % job.gpus_per_node
        ranks = range(first, first + job.gpus_per_node)
    elif job.is_one_job and peers >= 8 and draw.random() < 0.3:
        ranks = draw.sample(range(job.world_size), 2)
    severity = draw.choice((0.04, 0.12, 0.2, 0.3, 0.5, 1)) * draw.uniform(0.8, 1.3)
    # A late root delays the others only in its broadcast, which by rule blames nobody.
    if draw.random() < 0.5 or (job.broadcasts and 0 in ranks):
        return replace(job, slow_kernels=dict.fromkeys(ranks, 1 + 1.3 * severity))
    return replace(job, late_host=dict.fromkeys(ranks, severity * step_us))


def _with_flaws(job, draw, step_us):
    everyone = range(job.world_size)
    innocent = sorted(set(everyone) - job.stragglers)
    flaws = {}
    if draw.random() < 0.6:
        reach = draw.choice((5e3, 5e4, 3e6))
        flaws["clock_offsets"] = {rank: draw.uniform(-reach, reach) for rank in everyone}
    if draw.random() < 0.3:
        flaws["late_starts"] = {draw.choice(everyone): draw.uniform(0, 0.25)}
    if draw.random() < 0.3:  # a cut file, which may be very short where other peers remain
        most = 0.9 if job.world_size // job.pp > 2 else 0.2
        flaws["early_ends"] = {draw.choice(innocent): draw.uniform(0, most)}
    if draw.random() < 0.25 and job.world_size // job.pp >= 4 and len(job.stragglers) <= 2 and job.is_one_job:
        flaws["missing"] = frozenset({draw.choice(innocent)})
    if draw.random() < 0.2:
        flaws["pauses"] = {(draw.choice(everyone), draw.randrange(job.steps)): draw.uniform(0.1, 1) * step_us}
    elif draw.random() < 0.15:
        share, steps = draw.uniform(0.05, 0.2), [(rank, step) for rank in everyone for step in range(job.steps)]
        flaws["pauses"] = {each: draw.uniform(0.1, 1) * step_us for each in steps if draw.random() < share}
    if draw.random() < 0.1:
        flaws["slow_links"] = {draw.choice(everyone): draw.uniform(1.2, 2)}
    return replace(job, **flaws)


def trials(seeds):
    for first in range(0, len(seeds), _JOBS_AT_ONCE):
        drawn = {str(seed): drawn_job(seed) for seed in seeds[first : first + _JOBS_AT_ONCE]}
        facts = gathered({run_id: traces_of(job) for run_id, (_, job) in drawn.items()})
        verdicts = [rolled_up(*facts, from_summaries)["rank_skew"].to_pylist() for from_summaries in (False, True)]
        for run_id, (layout, job) in drawn.items():
            slowdown = job_us(job) / job_us(job.healthy()) - 1 if job.stragglers else 0
            yield Trial(layout, job, slowdown, *([row for row in rows if row["run_id"] == run_id] for rows in verdicts))


def tally(some, outcome):
    return f"{sum(getattr(trial, outcome) for trial in some)} of {len(some)}"


def print_row(*cells):
    print(f"| {' | '.join(map(str, cells))} |")


def print_table(done):
    by_method = (done, [trial._replace(rows=trial.summary_rows) for trial in done])

    def line(title, outcome, counts):
        print_row(title, *(tally(list(filter(counts, some)), outcome) for some in by_method))

    print_row("", "From timelines", "From summaries")
    print("|---" * 3 + "|")
    line("Faults of 15% or more named", "is_found", lambda t: t.is_grave)
    line("Of those faults, wrongly cleared", "is_cleared", lambda t: t.is_grave)
    line("Faults of 5 to 15% named", "is_found", lambda t: t.slowdown >= 0.05 and not t.is_grave)
    line("Jobs in which a healthy rank was named", "accuses_innocent", lambda t: True)
    line("Right cause", "has_right_cause", lambda t: t.named and not t.accuses_innocent)
    for steps, title in enumerate(("1 step", "2 steps", "3 steps", "4 steps or more"), 1):
        line(f"15% or more, {title}", "is_found", lambda t, steps=steps: t.is_grave and min(t.job.steps, 4) == steps)
    for layout in LAYOUTS:
        line(f"15% or more, {layout}", "is_found", lambda t, layout=layout: t.is_grave and t.layout == layout)


def print_real(name):
    """Every window of each real job."""
    lengths = {"1 step": (1, 1), "2 steps": (2, 2), "3 steps": (3, 3), "4 or more": (4, 12)}
    print_row("Job", *lengths, "Faulty rank cleared", "Innocent named")
    print("|---" * (len(lengths) + 3) + "|")
    for job, (_, faulty) in real_jobs.JOBS.items():
        steps, cells, wrong = real_jobs.step_count(job), [], Counter()
        for least, most in lengths.values():
            windows = [(first, count) for count in range(least, most + 1) for first in range(steps - count + 1)]
            right = 0
            for first, count in windows:
                rows = judge(real_jobs.window(job, first, count, name))["rank_skew"].to_pylist()
                accused = {row["rank"] for row in rows if row["is_straggler"]}
                wrong["unjudged"] += bool(accused & real_jobs.UNJUDGED.get(job, set()))
                accused -= real_jobs.UNJUDGED.get(job, set())
                right += accused == faulty
                wrong["cleared"] += any(row["is_straggler"] is False for row in rows if row["rank"] in faulty)
                wrong["accused"] += bool(accused - faulty)
            cells.append(f"{right} of {len(windows)}")
        print_row(job, *cells, wrong["cleared"] if faulty else "", wrong["accused"])
        if job in real_jobs.UNJUDGED:
            print(f"  ({job}: rank {real_jobs.UNJUDGED[job]}, left out of that row, is named in {wrong['unjudged']})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--jobs", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=3_000_000, help="develop rules on other seeds")
    parser.add_argument("--real", action="store_true", help="judge the real jobs beside the checkout instead")
    parser.add_argument("--name", help="with --real: give every collective this kernel name, and no metadata")
    options = parser.parse_args()
    if options.real:
        print_real(options.name)
    else:
        print_table(list(trials(range(options.first_seed, options.first_seed + options.jobs))))
