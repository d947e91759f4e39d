"""Plants episodes in simulated fleets with noisy nights, and counts those found: findings.py [FLEETS FIRST_SEED]"""

import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from support.nights import KERNEL_NS, Nights

NIGHTS = 40
FAULTS = ("none", "none", "none", "node", "node", "kernel", "all kernels", "rank")


def planted_fleet(seed):
    """Each job's pace varies by 2% from night to night, and one night in 50 is 10 to 40% slow for no lasting reason."""
    fleet, planted, healthy = Nights(seed, noise=0.01), {}, 0
    draw = fleet.random
    for number, fault in enumerate(FAULTS):
        job, nodes = f"job{number}", [f"n{number}-{index}" for index in range(4)]
        first = draw.randrange(10, NIGHTS - 3)
        last, factor = min(first + draw.randrange(2, 25), NIGHTS - 1), draw.uniform(1.25, 1.6)
        kind = {"node": "slow_node", "rank": "unbalanced_job"}.get(fault, "regression")
        if fault != "none":
            planted[kind, nodes[1] if fault == "node" else job] = first, last
        for night in range(NIGHTS):
            is_bad = fault != "none" and first <= night <= last
            healthy += not is_bad
            pace = draw.gauss(1, 0.02) * (draw.uniform(1.1, 1.4) if draw.random() < 0.02 else 1)
            slow = {"node": {nodes[1]: factor}, "rank": {2: factor}}.get(fault) if is_bad else None
            kernels = KERNEL_NS | ({"gemm": KERNEL_NS["gemm"] * factor} if is_bad and fault == "kernel" else {})
            pace *= factor if is_bad and fault == "all kernels" else 1
            fleet.run(night, job, " ".join(nodes[night % 4 :] + nodes[: night % 4]), slow, kernels, pace)
    return fleet, planted, healthy


def score(seeds):
    counts = Counter()
    for seed in seeds:
        fleet, planted, healthy = planted_fleet(seed)
        counts.update({"planted": len(planted), "healthy runs": healthy})
        for kind, subject, first, last in fleet.findings("kind", "subject", "first_date", "last_date"):
            truth = planted.get((kind, subject))
            if truth and first <= truth[1] and last >= truth[0]:
                is_dated = abs(first - truth[0]) <= 1 and abs(last - truth[1]) <= 1
                counts["found and dated" if is_dated else "found, misdated"] += 1
                del planted[kind, subject]
            else:
                counts["false"] += 1
        counts["missed"] += len(planted)
    return counts


if __name__ == "__main__":
    fleets, first = map(int, sys.argv[1:] or (50, 1000))
    print(dict(score(range(first, first + fleets))))
