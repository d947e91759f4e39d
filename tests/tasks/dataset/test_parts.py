import gc

from fleetprof.tasks.readers.contract import Capture
from support.pipeline import ingest, select
from support.reports import by_process, put, trace


def captures_alive():
    gc.collect()
    return sum(type(each) is Capture for each in gc.get_objects())


def test_a_worker_keeps_no_facts_of_a_part_that_it_has_built(tmp_path):
    put(tmp_path / "in" / "a" / "kernels.txt", by_process())
    put(tmp_path / "in" / "b" / "rank0.json", trace(rank=0))
    before = captures_alive()

    ingest(tmp_path / "in", tmp_path / "out")

    assert select(tmp_path / "out", "SELECT count(*) FROM runs") == [(2,)]
    assert captures_alive() <= before
