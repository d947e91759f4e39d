"""A few windows of real jobs. `tests/benchmarks/verdicts.py --real` judges all of them."""

import pytest

from support import real_jobs
from support.shared import needs_shared
from support.simulator_verdicts import judge, named

pytestmark = needs_shared


@pytest.mark.parametrize("name", [None, "ncclDevKernel_Generic"])
@pytest.mark.parametrize(
    ("job", "first", "count"),
    [("slow worker", 7, 2), ("uneven batches", 5, 3), ("uneven stages", 1, 2), ("SGLang, late host", 2, 5)],
)
def test_the_faulty_rank_is_named_and_no_other(job, first, count, name):
    accused = named(judge(real_jobs.window(job, first, count, name))).keys()
    assert accused - real_jobs.UNJUDGED.get(job, set()) == real_jobs.JOBS[job][1]


def test_an_in_house_all_reduce_hides_no_late_host():
    assert named(judge(real_jobs.window("SGLang, late host", 0, 8, "acme::exchange_kernel"))) == {2: "late_host"}


def test_a_pipeline_rank_that_is_late_only_in_its_sends_gets_no_verdict():
    row = judge(real_jobs.window("uneven batches", 5, 3))["rank_skew"].to_pylist()[0]
    assert row["is_straggler"] is None
    assert "only pipeline sends" in row["evidence"]
