"""Simulated allocations and the ends of their logs, as rows."""

from datetime import UTC, datetime, time, timedelta

from .nights import findings_from, night

HOUR_NS = 3600 * 10**9


def at(hours):
    """From the first night's midnight."""
    return datetime.combine(night(0), time(), UTC) + timedelta(seconds=round(hours * 3600))


def allocation(number, start, end, state="COMPLETED", hosts="a", gpus=1, **more):
    """It is in the dump of the day after it began."""
    day = night(int(start // 24) + 1)
    row = {"run_date": day, "run_id": f"dump {day}", "allocation_id": f"{number} {start}", "scheduler_id": str(number)}
    row |= {"job_name": "train", "account": "research", "state": state, "hosts": hosts, "gpu_count": gpus}
    row |= {"node_count": hosts.count(",") + 1, "started_at": at(start), "ended_at": at(end)}
    return row | {"elapsed_ns": int((at(end) - at(start)).total_seconds()) * 10**9} | more


def log(number, start, end, outcome="completed", steps=(1, 100), job="train", is_timed=True, **more):
    """The rows of `runs` and `job_outcomes` for a log whose steps last from `start` to `end`."""
    ids = {"run_date": night(int(start // 24)), "run_id": f"log {number} {start}", "job": job}
    ending = {"outcome": outcome, "first_step": steps[0], "last_step": steps[1]}
    ending |= {"stepping_ns": int((at(end) - at(start)).total_seconds()) * 10**9}
    ending |= {"first_step_started_at": at(start), "last_step_ended_at": at(end)} if is_timed else {}
    return ids | {"scheduler_id": number and str(number)}, ids | ending | more


def tables_of(allocations, logs=(), **given):
    runs, outcomes = zip(*logs, strict=True) if logs else ((), ())
    return findings_from(scheduler_jobs=allocations, runs=runs, job_outcomes=outcomes, **given)
