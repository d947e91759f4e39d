"""Takes runs through the verdicts and the balance model, and gives a simulated job's true balanced step."""

from dataclasses import replace
from statistics import median

from fleetprof.schemas.runs import RUNS
from fleetprof.tasks.derive.balance import balance

from .simulator import simulate
from .simulator_verdicts import gathered, rolled_up, traces_of


def balance_inputs(facts, skew, world_sizes):
    runs = RUNS.from_rows({"run_id": run_id, "world_size": size} for run_id, size in world_sizes.items())
    return skew["rank_skew"], skew["collective_calls"], facts["timeline_calls"], facts["timeline_spans"], runs


def figures(tables):
    """By run: its step, balanced step and cause, and the rows of its stragglers by rank."""
    known = {row["run_id"]: row for row in tables["balance"].to_pylist()}
    runs = {}
    for row in tables["rank_skew"].to_pylist():
        runs.setdefault(row["run_id"], []).append(row)
    return {
        run_id: {
            "step_ns": median([row["step_ns"] for row in rows if row["step_ns"]] or [0]),
            "balanced_step_ns": None,
            "imbalance_cause": None,
            "stragglers": {row["rank"]: row for row in rows if row["is_straggler"]},
            **known.get(run_id, {}),
        }
        for run_id, rows in runs.items()
    }


def estimated(reports, world_sizes):
    """`figures` of each run's reports."""
    ranks, facts = gathered(reports)
    return figures(balance(*balance_inputs(facts, rolled_up(ranks, facts), world_sizes)))


def estimated_jobs(jobs):
    reports = {name: traces_of(job) for name, job in jobs.items()}
    return estimated(reports, {name: job.world_size for name, job in jobs.items()})


def true_step_ns(job):
    return 1000 * median(median(end - start for start, end in rank.steps) for rank in simulate(job))


def true_balanced_ns(job):
    """The step of the same job with no fault, and with its work shared equally by its stages and replicas."""
    healthy = job.healthy()
    even = replace(healthy, stage_work={}, batch_jitter=0, step_jitter=0, speed_spread=0, pauses={})
    work, plain = _stage_work(healthy), _stage_work(even)
    factors = {stage: sum(work) / job.pp / plain_us for stage, plain_us in enumerate(plain)}
    return true_step_ns(replace(even, stage_work=factors))


def _stage_work(job):
    """Each stage's compute in the median step."""
    steps = [[0] * job.steps for _ in range(job.pp)]
    for rank in simulate(replace(job, starts_early=False)):
        per_step = len(rank.kernels) // job.steps
        for index, kernel in enumerate(rank.kernels):
            steps[rank.rank // (job.tp * job.dp)][index // per_step] += 0 if kernel.call else kernel.end - kernel.start
    return [median(stage) for stage in steps]
