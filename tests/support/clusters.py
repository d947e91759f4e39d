"""Simulated campaigns of nccl-tests, as the rows that their logs would give."""

import random
from dataclasses import dataclass, field

from .nights import columns_of, findings_from, night

GIB = 1 << 30


def benchmark(hosts, busbw_gbps=100.0, day=0, run_id=None, **more):
    """A failed run where there is no bandwidth."""
    hosts = hosts.split(",") if isinstance(hosts, str) else sorted(hosts)
    row = {"run_date": night(day), "run_id": run_id or f"{day} {hosts} {more}", "hosts": ",".join(hosts)}
    row |= {"test_name": "all_reduce", "rank_count": 8 * len(hosts), "node_count": len(hosts), "gpu_name": "H100"}
    row |= {"is_failed": busbw_gbps is None, "busbw_gbps": busbw_gbps, "size_bytes": busbw_gbps and GIB}
    return row | {"job": "nccl"} | more


def found(tests, *columns, **given):
    return columns_of(findings_from(collective_benchmarks=tests, **given)["findings"], *columns or ("kind", "subject"))


@dataclass
class Campaign:
    """Each round splits the nodes anew into tests of `size`. A test's bandwidth varies by 2%."""

    seed: int
    node_count: int
    size: int = 2
    rounds: int = 5
    is_one_round_a_night: bool = False
    tests: list = field(default_factory=list)

    def __post_init__(self):
        self.random = random.Random(self.seed)
        self.nodes = [f"gpu{number:04}" for number in range(self.node_count)]

    def run(self, outcome, **software):
        """`outcome` gives a set of hosts its share of the bandwidth, or None where the test fails."""
        for number in range(self.rounds):
            nodes = self.random.sample(self.nodes, len(self.nodes))
            for start in range(0, len(nodes) - self.size + 1, self.size):
                hosts = set(nodes[start : start + self.size])
                share, day = outcome(hosts), number if self.is_one_round_a_night else 0
                busbw = share and 100 * share * self.random.gauss(1, 0.02)
                self.tests.append(benchmark(hosts, busbw, day, str(len(self.tests)), **software))
        return self
