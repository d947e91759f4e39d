"""A member that would cost far more than its archive fails alone."""

import io
import tarfile

import pytest

from fleetprof.tasks.sources.sidecars import Sidecar, Sidecars
from support.pipeline import ingest
from support.reports import put, summary

REPORT = summary().encode()


def sparse(size):
    """As GNU tar writes a file that ends in a hole."""
    return {"GNU.sparse.map": f"0,{len(REPORT)}", "GNU.sparse.size": str(size)}


@pytest.mark.parametrize(
    ("name", "headers", "cause"),
    [("a/" * 1500 + "x.csv", {}, "its name is longer than"), ("x.csv", sparse(20 << 30), "a sparse file")],
    ids=["deep", "sparse"],
)
def test_it_is_named_and_the_members_after_it_are_read(tmp_path, name, headers, cause):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as archive:
        for info, pax_headers in ((tarfile.TarInfo(name), headers), (tarfile.TarInfo("good.csv"), {})):
            info.size, info.pax_headers = len(REPORT), pax_headers
            archive.addfile(info, io.BytesIO(REPORT))
    done = ingest(put(tmp_path / "night.tgz", data.getvalue()), tmp_path / "out")
    [(_, file, message)] = done.problems
    assert (done.statuses, file.endswith("x.csv"), cause in message) == ({"failed": 1, "ok": 1}, True, True)


def test_sidecars_reach_any_depth():
    sidecars = Sidecars({"/fleetprof.json": Sidecar((("team", "a"),)), "/a/fleetprof.json": Sidecar((("job", "b"),))})
    assert sidecars.over("/a" * 3000).labels == (("job", "b"), ("team", "a"))
