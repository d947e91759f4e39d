"""Writes the simulated fleet in `examples/fleet`: `python examples/make_fleet.py [FOLDER]`."""

import gzip
import json
import random
import shutil
import sys
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path[:0] = [str(HERE), str(HERE.parent / "tests")]  # the simulator, and the printers of each format

from fleet_allocations import scheduled_jobs  # noqa: E402
from fleet_hardware import hardware  # noqa: E402
from fleet_logs import distill  # noqa: E402

from support import nsys_tables, vllm_profiles  # noqa: E402
from support.simulator import Job, simulate  # noqa: E402
from support.simulator_traces import GPU_NAME, kernel_name, kineto_traces  # noqa: E402
from support.vllm_profiles import dense, launch, module  # noqa: E402

FIRST_NIGHT = date(2026, 10, 1)
NODES = [f"gpu-{number:02}" for number in range(1, 9)]
SLOW_NODE = "gpu-06"


@dataclass(frozen=True)
class Night:
    day: date
    slowdown: float  # of the slow node
    has_regressed: bool
    chance: random.Random

    def job(self, nodes, **settings):
        slow = {rank: self.slowdown for rank, node in enumerate(nodes) if node == SLOW_NODE}
        return Job(dp=len(nodes), layers=2, gpus_per_node=1, slow_kernels=slow, seed=self.chance.random(), **settings)

    def traces(self, name, nodes, job):
        started_ns = int(datetime.combine(self.day, time(2), UTC).timestamp()) * 10**9
        for rank, trace in kineto_traces(job, started_ns):  # under PyTorch's default names
            yield f"run={name}/{nodes[rank]}_{4000 + rank}.{started_ns}.pt.trace.json.gz", with_launches(trace, rank)


def with_launches(trace, rank):
    """Launch calls tie each kernel to its step."""
    whole = json.loads(trace)
    for number, kernel in enumerate([event for event in whole["traceEvents"] if event["cat"] == "kernel"], 1):
        kernel["args"]["correlation"] = number
        call = {"cat": "cuda_runtime", "name": "cudaLaunchKernel", "pid": 4000 + rank, "tid": 4000 + rank, "dur": 2}
        whole["traceEvents"].append(kernel | call | {"args": {"correlation": number}})
    whole["traceEvents"].sort(key=lambda event: event["ts"])
    events = whole.pop("traceEvents")
    return json.dumps(whole | {"traceEvents": events}).replace('}, {"ph"', '},\n{"ph"').encode() + b"\n"


def pretrain(night):
    """One night, the last rank is killed while it writes its trace."""
    nodes = NODES[4:]
    *whole, (name, trace) = night.traces("pretrain", nodes, night.job(nodes, steps=4))
    return [*whole, (name, trace[: len(trace) * 3 // 4] if night.day == FIRST_NIGHT + timedelta(3) else trace)]


def finetune(night):
    nodes = night.chance.sample([*night.chance.sample(NODES[:5], 3), SLOW_NODE], 4)
    for rank in simulate(night.job(nodes, style="blocking", steps=40)):
        launches = [
            nsys_tables.Launch(kernel_name(each), round(1000 * (each.end - each.start))) for each in rank.kernels
        ]
        table = nsys_tables.as_csv(nsys_tables.kern_sum(launches))
        yield f"run=finetune/node={nodes[rank.rank]}/rank{rank.rank}_cuda_gpu_kern_sum.csv", table.encode()


def ranker(night):
    """Rank 0 also loads the data, so it is late wherever it runs."""
    nodes = night.chance.sample(NODES[:4], 4)
    return night.traces("ranker", nodes, night.job(nodes, style="blocking", steps=4, late_host={0: 3000}))


def serving(night):
    for name, model, shape, attention_us in (
        ("chat", "simulated/dense-3b", (24, 3072, 0), 110 if night.has_regressed else 40),
        ("code", "simulated/experts-6b", (20, 2048, 32), 30),
    ):
        pace = night.chance.gauss(1, 0.01)
        steps = {"prefill": decoder(*shape, attention_us, 6 * pace), "decode_1": decoder(*shape, attention_us, pace)}
        context = {"engine_args": {"model": model, "tensor_parallel_size": 1}, "batch_size": 8, "prompt_len": 256}
        yield f"run={name}/node=gpu-02/layerwise.json.gz", vllm_profiles.export(steps, context).encode()


def decoder(layers, hidden, experts, attention_us, pace):
    """With experts, every second layer from the third on has them."""

    def linear(kind, rows, columns):
        gemm = launch("sm90_gemm_decode", round(pace * rows * columns / 1e6, 2))
        return module(f"{kind}ParallelLinear({dense(rows, columns)})", gemm)

    def feed_forward(index):
        if not experts or index < 2 or index % 2:
            return module("MLP", linear("MergedColumn", 6 * hidden, hidden), linear("Row", hidden, 3 * hidden))
        shapes = (
            f"w13_weight=bfloat16[{experts}, {3 * hidden}, {hidden}], w2_weight=bfloat16[{experts}, {hidden}, 3072]"
        )
        return module("SparseMoeBlock", module(f"FusedMoE({shapes})", launch("fused_moe_kernel", round(150 * pace, 2))))

    norm = module(f"RMSNorm(weight=bfloat16[{hidden}])", launch("rms_norm_kernel", round(3 * pace, 2)))
    core = module("Attention", launch("paged_attention_kernel", round(attention_us * pace, 2)))
    attention = module("SelfAttention", linear("QKV", 3 * hidden, hidden), core, linear("Row", hidden, hidden))
    blocks = [module("DecoderLayer", norm, attention, norm, feed_forward(index)) for index in range(layers)]
    embedding = module(f"VocabParallelEmbedding({dense(32000, hidden)})", launch("gather_kernel", 4))
    head = module(f"ParallelLMHead({dense(32000, hidden)})", launch("sm90_gemm_logits", round(60 * pace, 2)))
    return [module("SimulatedForCausalLM", module("Model", embedding, *blocks, norm), head)]


def health_checks(night):
    for node in NODES:
        busbw = 440 * night.chance.gauss(1, 0.01) / (night.slowdown if node == SLOW_NODE else 1)
        lines = [
            "# Collective test starting: all_reduce_perf",
            "# nThread 1 nGpus 4 minBytes 16777216 maxBytes 1073741824 step: 8(factor) warmup iters: 5 iters: 20",
            "# Using devices",
            *(
                f"#  Rank {gpu:2} Group  0 Pid    900 on {node:>10} device {gpu:2} [0x1{gpu}] {GPU_NAME}"
                for gpu in range(4)
            ),
            "#" + "out-of-place".rjust(76) + "in-place".rjust(30),
            "#       size         count      type   redop    root" + "     time   algbw   busbw #wrong" * 2,
            "#        (B)    (elements)                          " + "     (us)  (GB/s)  (GB/s)       " * 2,
        ]
        for size in (1 << 24, 1 << 27, 1 << 30):
            us = 20 + 1.5 * size / busbw / 1e3
            figures = f" {us:8.1f} {size / us / 1e3:7.2f} {1.5 * size / us / 1e3:7.2f}      0"
            lines.append(f"{size:12} {size // 4:13}     float     sum      -1{figures * 2}")
        lines += ["# Out of bounds values : 0 OK", f"# Avg bus bandwidth    : {0.9 * busbw:.1f}", ""]
        yield f"run=nccl-check/{node}.log", "\n".join(lines).encode()


def write_fleet(folder, nights=12, degrades_from=6, regresses_on=9):
    """Nights count from 0."""
    for number in range(nights):
        decay = (number - degrades_from) / (nights - degrades_from - 1)
        slowdown = 1.2 + 0.25 * decay if decay >= 0 else 1
        night = Night(FIRST_NIGHT + timedelta(number), slowdown, number >= regresses_on, random.Random(number))
        for job in (pretrain, finetune, ranker, serving, health_checks, hardware, distill, scheduled_jobs):
            for name, content in job(night):
                path = folder / night.day.isoformat() / name
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(gzip.compress(content, mtime=0) if name.endswith(".gz") else content)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        shutil.rmtree(HERE / "fleet", ignore_errors=True)
    write_fleet(Path(sys.argv[1]) if len(sys.argv) > 1 else HERE / "fleet")
