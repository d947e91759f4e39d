"""Simulated jobs that only the scheduler, their logs and a node's snapshots tell of."""

from datetime import date, datetime, time, timedelta

from support.hardware import allocation
from support.job_logs import nccl_lines, timeout_line
from support.simulator_traces import GPU_NAME

FIRST_NIGHT = date(2026, 10, 1)
SFT_NODES = ["gpu-09", "gpu-10"]
STEP = timedelta(seconds=18)
STEPS_A_LINE = 100
LINES_A_NIGHT = 16
LOSES_A_NODE_ON, RUNS_OUT_OF_MEMORY_FROM, NOTEBOOK_ON = 5, 9, 10  # nights, from 0


def _step_lines(start, first_step, count):
    """The first step has a line of its own, and then every hundredth."""
    for step in (first_step, *range(first_step - 1 + STEPS_A_LINE, first_step + count * STEPS_A_LINE, STEPS_A_LINE)):
        ended = start + (step - first_step + 1) * STEP
        yield (
            f" [{ended:%Y-%m-%d %H:%M:%S}] iteration {step:8}/   90000 | consumed samples: {64 * step:12} | elapsed "
            f"time per iteration (ms): {STEP.total_seconds() * 1000:.1f} | throughput per GPU (TFLOP/s/GPU): 405.0 | "
            "global batch size:    64 | lm loss: 1.900000E+00 |\n"
        )


def _record(job, name, account, state, start, end, nodes, gpus):
    seconds = int((end - start).total_seconds())
    line = allocation(job, state, start.isoformat(), end.isoformat(), seconds, nodes, gpus, name=name)
    return line.replace("|team-llm|research|", f"|team-{account}|{account}|")


def _sft(number, midnight):
    """It trains for eight hours a night. Once it loses a node halfway, and goes on from the last night's checkpoint."""
    job, start = 4813001 + 41 * number, midnight + timedelta(hours=8)
    finished_nights = number - (number > LOSES_A_NODE_ON)
    lines = LINES_A_NIGHT // 2 if number == LOSES_A_NODE_ON else LINES_A_NIGHT
    stepping = start + timedelta(minutes=12)
    log = nccl_lines(SFT_NODES, 4) + "".join(
        _step_lines(stepping, 1 + finished_nights * LINES_A_NIGHT * STEPS_A_LINE, lines)
    )
    end, state = stepping + lines * STEPS_A_LINE * STEP + timedelta(minutes=3), "COMPLETED"
    if number == LOSES_A_NODE_ON:
        end, state = end + timedelta(minutes=30), "NODE_FAIL"
        log += f"slurmstepd: error: *** JOB {job} ON gpu-09 CANCELLED AT {end.isoformat()} DUE TO NODE FAILURE ***\n"
    else:
        log += f"[after training is done] datetime: {end:%Y-%m-%d %H:%M:%S}\n"
    return f"job=sft/slurm-{job}.out", log, _record(job, "sft", "search", state, start, end, "gpu-[09-10]", 8)


def _long_context(number, midnight):
    """Someone submits it again each night, and rank 2 runs out of memory at the same step."""
    job, start = 4814003 + 41 * number, midnight + timedelta(hours=17)
    stepping = start + timedelta(minutes=9)
    end = stepping + 2 * STEPS_A_LINE * STEP + timedelta(minutes=25)
    log = nccl_lines(["gpu-09"], 4) + "".join(_step_lines(stepping, 1, 2))
    log += "[rank2]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 9.00 GiB.\n" + timeout_line(0)
    record = _record(job, "long-context", "search", "FAILED", start, end, "gpu-09", 4)
    return f"job=long-context/slurm-{job}.out", log, record


def _notebook(midnight):
    """It holds a node for ten hours, and uses one of its GPUs."""
    start, header = midnight + timedelta(hours=9), "timestamp, index, name, pci.bus_id, utilization.gpu [%]\n"
    rows = (
        f"{start + timedelta(hours=hour, minutes=30):%Y/%m/%d %H:%M:%S}.000, {gpu}, {GPU_NAME}, 00000000:1{gpu}:00.0, "
        f"{0 if gpu else 35} %\n"
        for hour in range(0, 10, 3)
        for gpu in range(4)
    )
    record = _record(4815007, "notebook", "ads", "COMPLETED", start, start + timedelta(hours=10), "gpu-11", 4)
    return "node=gpu-11/nvidia-smi.csv", header + "".join(rows), record


def _jobs(day):
    """Each is a file's name, its text, and the scheduler's record."""
    number, midnight = (day - FIRST_NIGHT).days, datetime.combine(day, time())
    if number >= 0:
        yield _sft(number, midnight)
    if number >= RUNS_OUT_OF_MEMORY_FROM:
        yield _long_context(number, midnight)
    if number == NOTEBOOK_ON:
        yield _notebook(midnight)


def scheduled_jobs(night):
    return [(name, text.encode()) for name, text, _ in _jobs(night.day)]


def records(day):
    return "".join(record for _, _, record in _jobs(day))
