"""Counts the nodes that simulated nccl-tests campaigns get named: clusters.py [CAMPAIGNS FIRST_SEED]"""

import random
import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from support.clusters import Campaign, found


def score(seed):
    """Up to 3% of the nodes fail or halve every test that they are in, and up to 10% of the tests are bad anyway."""
    draw = random.Random(seed)
    campaign = Campaign(seed, draw.choice([16, 64, 200, 1000]), draw.choice([2, 4, 8]), 6, draw.random() < 0.5)
    planted = set(draw.sample(campaign.nodes, draw.randint(0, 1 + campaign.node_count // 50)))
    share, noise = draw.choice([None, 0.5]), draw.choice([0, 0.02, 0.1])
    campaign.run(lambda hosts: share if hosts & planted or draw.random() < noise else 1)
    named = {subject for topic, subject in found(campaign.tests, "topic", "subject") if topic == "node"}
    return Counter(
        planted=len(planted),
        named=len(named & planted),
        healthy=campaign.node_count - len(planted),
        accused=len(named - planted),
    )


if __name__ == "__main__":
    count, first = map(int, sys.argv[1:] or (100, 1000))
    print(dict(sum(map(score, range(first, first + count)), Counter())))
