"""Simulates a GPU job with known truth. Every time comes from a schedule of dependencies, and none from the analysis.

A rank is a host thread that launches kernels onto streams. A kernel starts once it is launched, its stream is free and
what it depends on has ended. A collective ends a transfer time after its last rank starts it. Times are microseconds.
`simulator_traces` writes a job as its profilers would.
"""

import random
from collections import Counter, deque
from dataclasses import dataclass, field, replace
from typing import NamedTuple

COMPUTE_STREAM, GATHER_STREAM, GRADIENT_STREAM = 7, 20, 24
LAUNCH_US = 6
LAYER = (("layer_norm_kernel", 60), ("sm90_gemm_qkv", 400), ("flash_fwd_kernel", 240), ("sm90_gemm_mlp", 700))
BACKWARD = (("sm90_gemm_dgrad", 1100), ("flash_bwd_kernel", 500), ("sm90_gemm_wgrad", 1100), ("layer_norm_grad", 100))


@dataclass(frozen=True)
class Job:
    tp: int = 1
    dp: int = 1
    pp: int = 1
    style: str = "ddp"  # how replicas cooperate: `ddp` and `fsdp` overlap compute; `blocking` and `moe` do not
    is_one_job: bool = True  # else the replicas never communicate, as in serving
    stage_work: dict[int, float] = field(default_factory=dict)  # pipeline stage: factor on its compute
    steps: int = 4
    layers: int = 4  # in each stage
    seed: int = 0
    # Faults
    slow_kernels: dict[int, float] = field(default_factory=dict)  # rank: factor on its compute
    late_host: dict[int, float] = field(default_factory=dict)  # rank: microseconds lost before each step
    pauses: dict[tuple[int, int], float] = field(default_factory=dict)  # (rank, step): microseconds lost once
    slow_links: dict[int, float] = field(default_factory=dict)  # rank: factor on the transfers that it is part of
    # Noise, as relative standard deviations
    jitter: float = 0.03  # of each kernel
    step_jitter: float = 0.01  # of each rank's step
    batch_jitter: float = 0  # of each replica's step: its tensor and pipeline ranks share the batch
    speed_spread: float = 0.005  # between GPUs
    transfer_jitter: float = 0.05
    # The capture
    clock_offsets: dict[int, float] = field(default_factory=dict)  # rank: microseconds ahead
    late_starts: dict[int, float] = field(default_factory=dict)  # rank: share of the job missed at the start
    early_ends: dict[int, float] = field(default_factory=dict)  # rank: share missed at the end
    missing: frozenset[int] = frozenset()
    metadata: str = "groups"  # what is recorded of collectives: `none`, `groups`, or `sequence` numbers too
    records_sends: bool = True  # batched sends and receives carry no metadata
    names: str = "nccl"  # of the collectives' kernels: `nccl`, RCCL's `generic`, or `unknown` to every rule
    starts_early: bool = False  # a kernel starts inside the collective before it on its stream, and waits there
    marks_steps: bool = True
    broadcasts: bool = False  # rank 0 of the replicas sends its buffers before each step
    gpus_per_node: int = 8

    @property
    def world_size(self):
        return self.tp * self.dp * self.pp

    @property
    def stragglers(self):
        return {*self.slow_kernels, *self.late_host}

    def healthy(self):
        return replace(self, slow_kernels={}, late_host={})


class Group(NamedTuple):
    name: str
    ranks: range


class Call(NamedTuple):
    operation: str
    group: Group
    number: int
    size_bytes: int


class Kernel(NamedTuple):
    name: str
    stream: int
    start: float
    end: float
    call: Call | None = None
    wait: float = 0  # the truth: how long the collective's last rank came after this one


class Rank:
    """`program` yields at each collective, and is resumed with the time that it ends."""

    def __init__(self, job, rank):
        self.job, self.rank = job, rank
        self.kernels, self.steps = [], []
        self._random = random.Random(f"{job.seed}/{rank}")
        self._speed = self._random.gauss(1, job.speed_spread) * job.slow_kernels.get(rank, 1)
        self._pace, self._host = 1, self._random.uniform(0, 200)
        self._free, self._calls = Counter(), Counter()
        stage_size = job.tp * job.dp
        self._stage = rank // stage_size
        self._speed *= job.stage_work.get(self._stage, 1)
        self._batches = random.Random(f"{job.seed}/replica {rank % stage_size // job.tp}")
        first, column = rank - rank % job.tp, self._stage * stage_size + rank % job.tp
        self._tensor = Group(f"tp{first}", range(first, first + job.tp))
        self._data = Group(f"dp{column}", range(column, (self._stage + 1) * stage_size, job.tp))
        if not job.is_one_job:
            self._data = Group("alone", range(rank, rank + 1))

    def program(self):
        job = self.job
        for step in range(job.steps):
            began = self._host
            self._pace = max(self._random.gauss(1, job.step_jitter), 0.5)
            self._pace *= self._batches.lognormvariate(0, job.batch_jitter)
            self._host += 150 + job.late_host.get(self.rank, 0) + job.pauses.get((self.rank, step), 0)
            if job.broadcasts:
                yield from self._collective("broadcast", self._data, 1 << 16)
            yield from self._pipeline() if job.pp > 1 else self._whole_model()
            if job.pp > 1 or job.style in ("blocking", "moe"):
                yield from self._collective("allreduce", self._data, job.layers << 24)
            self._compute("multi_tensor_apply_adam", 300, after=self._free[GRADIENT_STREAM])
            self._host = max(self._host, self._free[COMPUTE_STREAM])  # reading the loss waits for the GPU
            self.steps.append((began, self._host))

    def _whole_model(self):
        yield from self._pass(LAYER)
        yield from self._pass(BACKWARD)

    def _pipeline(self):
        """One forward, one backward. A send and the receive that follows it share a kernel."""
        batches, warm_up = 2 * self.job.pp, self.job.pp - self._stage - 1
        for _ in range(warm_up):
            yield from self._exchange("recv", -1)
            yield from self._pass(LAYER)
            yield from self._exchange("send", 1)
        yield from self._exchange("recv", -1)
        for _ in range(batches - warm_up):
            yield from self._pass(LAYER)
            yield from self._exchange("send", 1)
            yield from self._pass(BACKWARD)
            yield from self._exchange("send", -1)
        for _ in range(warm_up):
            yield from self._exchange("recv", 1)
            yield from self._pass(BACKWARD)
            yield from self._exchange("send", -1)

    def _pass(self, kernels):
        job, is_forward = self.job, kernels is LAYER
        style = job.style if job.pp == 1 or job.style == "moe" else "blocking"
        if self._stage == (0 if is_forward else job.pp - 1):
            self._compute(*(("embedding_lookup", 80) if is_forward else ("cross_entropy_head", 1500)))
        gathered = (yield from self._gather()) if style == "fsdp" else 0
        for layer in range(job.layers):
            needed = gathered
            if style == "fsdp" and layer + 1 < job.layers:  # the next layer's weights are fetched during this one
                gathered = yield from self._gather()
            for name, microseconds in kernels:
                self._compute(name, microseconds, after=needed)
            yield from self._collective("allreduce", self._tensor, 1 << 22)
            if style == "moe":
                yield from self._collective("all_to_all", self._data, 1 << 23)
                self._compute("sm90_gemm_experts", 600 * self._random.uniform(0.8, 1.2))
                yield from self._collective("all_to_all", self._data, 1 << 23)
            elif not is_forward and style != "blocking":
                operation = "allreduce" if style == "ddp" else "_reduce_scatter_base"
                yield from self._collective(operation, self._data, (2 + layer % 3) << 23, GRADIENT_STREAM)

    def _gather(self):
        return (yield from self._collective("_allgather_base", self._data, 1 << 25, GATHER_STREAM))

    def _exchange(self, operation, direction):
        if 0 <= self._stage + direction < self.job.pp:
            stride = self.job.tp * self.job.dp
            first = min(self.rank, self.rank + direction * stride)
            yield from self._collective(
                operation, Group(f"pp{first}", range(first, first + stride + 1, stride)), 1 << 22
            )

    def _launch(self, stream, after):
        self._host += LAUNCH_US
        return max(self._host, self._free[stream], after) + 1

    def _compute(self, name, microseconds, after=0):
        start = self._launch(COMPUTE_STREAM, after)
        end = start + microseconds * self._speed * self._pace * self._random.lognormvariate(0, self.job.jitter)
        self._free[COMPUTE_STREAM] = end
        before = self.kernels[-1] if self.kernels else None
        if self.job.starts_early and before and before.call and before.stream == COMPUTE_STREAM:
            start = min(start, max(self._host, before.start) + 2)
        self.kernels.append(Kernel(name, COMPUTE_STREAM, start, end))

    def _collective(self, operation, group, size_bytes, stream=COMPUTE_STREAM):
        if len(group.ranks) < 2:
            return 0
        self._calls[group] += 1
        call = Call(operation, group, self._calls[group], size_bytes)
        start = self._launch(stream, after=self._free[COMPUTE_STREAM])
        arrived, transfer = yield call, start
        end = self._free[stream] = arrived + transfer + self._random.uniform(0, 2)
        self.kernels.append(Kernel(operation, stream, start, end, call, arrived - start))
        return end


def simulate(job):
    """Every rank, with its kernels and steps on the true clock."""
    ranks = [Rank(job, rank) for rank in range(job.world_size)]
    programs = [rank.program() for rank in ranks]
    ready, arrivals = deque((rank, None) for rank in range(job.world_size)), {}
    while ready:
        rank, answer = ready.popleft()
        try:
            call, start = programs[rank].send(answer)
        except StopIteration:
            continue
        starts = arrivals.setdefault((call.group, call.number), {})
        starts[rank] = start
        if len(starts) == len(call.group.ranks):
            ready.extend(_completions(job, call, arrivals.pop((call.group, call.number))))
    assert not arrivals, "the schedule deadlocked"
    return ranks


def _completions(job, call, starts):
    noise = random.Random(f"{job.seed}/{call.group.name}/{call.number}").lognormvariate(0, job.transfer_jitter)
    transfer = (15 + call.size_bytes / 60_000) * noise * max(job.slow_links.get(rank, 1) for rank in starts)
    if call.operation == "broadcast":  # each rank needs only the root
        return [(rank, (max(start, starts[call.group.ranks[0]]), transfer)) for rank, start in starts.items()]
    last = max(starts.values())
    return [(rank, (last, transfer)) for rank in starts]


def job_us(job):
    """How long the job takes."""
    return max(rank.steps[-1][1] for rank in simulate(job))


def noise_share(job):
    """The standard deviation of a healthy rank's own time in a step, as a share of the step. Pauses are part of it."""
    step_us = job_us(job.healthy()) / job.steps
    pauses = sum(lost**2 for lost in job.pauses.values()) / (job.world_size * job.steps) / step_us**2
    kernels = job.layers * len(LAYER + BACKWARD) / 2  # their lengths differ, so fewer of them count
    return (job.step_jitter**2 + job.batch_jitter**2 + job.speed_spread**2 + job.jitter**2 / kernels + pauses) ** 0.5
