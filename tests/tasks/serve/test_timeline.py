import json
from itertools import pairwise

import pytest

from fleetprof.tasks.errors import UsageError
from fleetprof.tasks.groups import grouped
from fleetprof.tasks.serve import timeline
from fleetprof.tasks.serve.query.database import open_database
from support.collective_jobs import collective_jobs
from support.command import fleetprof
from support.pipeline import select, store_of


def whole(job):
    return timeline.find_timeline(store_of(collective_jobs()), job)[0]


def excerpt(job):
    [(run_id,)] = select(collective_jobs(), f"SELECT run_id FROM runs WHERE job = '{job}'")
    with open_database(store_of(collective_jobs()), needed=timeline.INPUTS) as database:
        return timeline.timeline_excerpts(database, [run_id])[run_id]


@pytest.mark.parametrize("view", [whole, excerpt])
def test_wrong_clocks_are_set_so_that_each_collective_ends_together(view):
    found = view("wrong_clocks")
    assert found.is_one_clock
    assert [track.is_straggler for track in found.tracks] == [False, False, False, True]
    assert min(call.start_ns for track in found.tracks for call in track.calls) == 0
    for parts in grouped((call for track in found.tracks for call in track.calls), lambda call: call.call_index):
        ends = [part.start_ns + part.duration_ns for part in parts]
        assert max(ends) - min(ends) < 10_000


def test_an_excerpt_is_about_two_steps_of_the_latest_rank_and_its_partners(monkeypatch):
    monkeypatch.setattr(timeline, "MOST_RANKS", 3)
    found = excerpt("wrong_clocks")
    assert ([track.rank for track in found.tracks], found.rank_count) == ([1, 2, 3], 4)
    assert 1 < found.span_ns / found.step_ns < 2.5


def test_stages_that_share_no_collective_are_not_claimed_to_share_a_clock():
    assert not whole("pipeline").is_one_clock


@pytest.mark.parametrize(("run", "cause"), [("absent", "no run or job absent"), ("late_summary", "two or more ranks")])
def test_a_run_without_a_timeline_is_refused_with_the_reason(run, cause):
    with pytest.raises(UsageError, match=cause):
        whole(run)


def test_the_command_writes_every_call_on_threads_whose_slices_do_not_overlap(tmp_path):
    fleetprof("timeline", collective_jobs(), "wrong_clocks", "--out", tmp_path / "new/trace.json")
    events = json.loads((tmp_path / "new/trace.json").read_text())["traceEvents"]
    calls = [event for event in events if event.get("cat") == "collective"]
    assert [(len(calls),)] == select(
        collective_jobs(), "SELECT count(*) FROM collective_calls WHERE job = 'wrong_clocks'"
    )
    assert "rank 3 on node_0 (straggler)" in [
        event["args"]["name"] for event in events if event["name"] == "process_name"
    ]
    for thread in grouped(calls, lambda call: (call["pid"], call["tid"])):
        assert all(first["ts"] + first["dur"] <= second["ts"] + 1e-6 for first, second in pairwise(thread))
