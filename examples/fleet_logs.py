"""A simulated job that nobody profiles, and what it leaves behind."""

from datetime import UTC, datetime, time

from support.job_logs import call, dump, inspector_lines, megatron_lines, nccl_lines, timeout_line

NODES = ["gpu-01", "gpu-03", "gpu-04"]
HANGS_ON, INSPECTED_ON = 2, 3  # days of October
_HUNG_RANK = 1


def distill(night):
    start, ranks = datetime.combine(night.day, time(2), UTC), range(len(NODES))
    log = nccl_lines(NODES) + megatron_lines([5200, *(night.chance.gauss(1800, 10) for _ in range(5))], start)
    if (night.day.month, night.day.day) == (10, HANGS_ON):
        log += timeout_line(0, number=7)
        for rank in ranks:
            last = 6 if rank == _HUNG_RANK else 7
            entries = [call("0", n, n == 7, at=2 * n, start=int(start.timestamp())) for n in range(1, last + 1)]
            yield f"run=distill/nccl_trace_rank_{rank}", dump({"0": ranks}, entries)
    if (night.day.month, night.day.day) == (10, INSPECTED_ON):
        for rank in ranks:
            calls = [("0x9e37", rank, len(NODES), n, round(night.chance.gauss(900, 5))) for n in range(10)]
            lines = inspector_lines(NODES[rank], 4000 + rank, calls, int(start.timestamp()))
            yield f"run=distill/{NODES[rank]}-pid{4000 + rank}.log", lines.encode()
    yield "run=distill/train.log", log.encode()
