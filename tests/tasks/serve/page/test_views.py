"""What the views of findings, nodes, jobs and runs hold, which needs no browser."""

import base64
import gzip
import json
import re
from datetime import date

import pytest

from support.pages import chart, evidence, example_page, finding, job_finding, on, page_of, part, rows, text, view

MS = 1_000_000
ABSENT, UNJUDGED, PASSED, SYMPTOM, EXCUSED, NAMED, WATCHED, CONFIRMED = range(8)


def heat_of(page):
    """By node, its state on each day."""
    packed = json.loads(part(page, 'type="application/json">', "</script>"))
    heat = json.loads(gzip.decompress(base64.b64decode(packed["heat"])))
    states, width = list(base64.b64decode(heat["state"])), len(heat["days"])
    return {node: states[row * width : (row + 1) * width] for row, node in enumerate(heat["nodes"])}


@pytest.fixture(scope="module")
def hung(tmp_path_factory):
    """A job hangs on three nights through two ranks, after a night with a step time under each of two setups."""
    nights, nodes = (3, 4, 5), ("bystander", "first", "second")
    ranks = [on(day, run_id=f"r{day}", rank=rank, node=node) for day in nights for rank, node in enumerate(nodes)]
    pace = {"job": "train", "metric": "step_ns", "format": "training_log"}
    return page_of(
        tmp_path_factory.mktemp("hung"),
        runs=[on(day, run_id=f"r{day}", job="train") for day in (1, 2, *nights)],
        run_metrics=[on(day, run_id=f"r{day}", series=str(day), rank_count=day, value=day, **pace) for day in (1, 2)],
        hangs=[row | {"is_culprit": row["rank"] > 0, "evidence": f"Reason {row['rank']}."} for row in ranks],
        symptoms=[
            *(row | {"subject": "train", "check_name": "hang"} for row in ranks if row["rank"] > 0),
            *(row | {"subject": row["node"], "check_name": "culprit"} for row in ranks if row["rank"] > 0),
            ranks[0] | {"subject": "train", "check_name": "job_failure"},
        ],
        passed_checks=[
            *(on(day, subject="first", check_name="straggler") for day in nights),
            on(3, subject="watched", check_name="snapshot", seen_on=date(2026, 1, 1)),
            on(3, subject="bystander", check_name="restart"),
            on(3, subject="train", check_name="late_rank"),
        ],
        findings=[job_finding("train", "hang", 3, 5, latest_run_id="r5", rank=2, run_count=3)],
        finding_runs=[evidence("train", f"r{day}", day, rank=2) for day in nights],
    )


def test_a_node_is_called_well_only_on_days_on_which_it_passed_and_was_not_named(hung):
    assert heat_of(hung) == {
        "first": [ABSENT, ABSENT, NAMED, NAMED, NAMED],
        "second": [ABSENT, ABSENT, NAMED, NAMED, NAMED],
        "watched": [PASSED, ABSENT, ABSENT, ABSENT, ABSENT],
        "bystander": [ABSENT, ABSENT, UNJUDGED, UNJUDGED, UNJUDGED],
    }
    assert "About train." in part(view(hung, "node/first"), "that name it", "</ol>")
    assert "its health is unknown" in view(hung, "node/bystander")
    assert "its health is unknown" not in view(hung, "node/watched")
    assert "never judged" in rows(hung, "Nodes")[-1]


def test_a_hang_shows_every_culprit_with_its_node_and_reason(hung):
    of_finding = view(hung, "finding/train")
    assert "Ranks 1, 2" in text(of_finding)
    assert "Rank 1 on first: Reason 1. Rank 2 on second: Reason 2." in rows(of_finding, "Runs")[0]
    assert rows(view(hung, "run/r5"), "Hung ranks") == [
        "1 first – culprit Reason 1.",
        "2 second – culprit Reason 2.",
        "0 bystander – waited Reason 0.",
    ]


def test_a_jobs_chart_has_all_of_its_setups_and_the_days_of_its_hangs(hung):
    job = view(hung, "job/train")
    days = chart(job, "Daily step time")
    assert (days["2026-01-01"], days["2026-01-02"]) == ([1, None, None], [None, 2, None])
    assert list(days)[2:] == ["2026-01-03", "2026-01-04", "2026-01-05"]
    assert "1 rank 2 ranks Run with no figure" in text(job)
    assert job.count("(evidence of a finding)") == 3


def test_clusters_that_share_a_host_name_have_a_node_each(tmp_path):
    fault = {"subject": "n1", "node": "n1", "check_name": "xid", "cluster": "east", "seen_on": date(2026, 1, 1)}
    page = page_of(
        tmp_path,
        runs=[on(2, run_id=cluster, node="n1", cluster=cluster) for cluster in ("east", "west")],
        symptoms=[on(2, run_id="east", **fault)],
        passed_checks=[on(2, subject="n1", check_name="snapshot", cluster="west")],
        findings=[finding("n1", 1, 1, True, cluster="east")],
        finding_runs=[evidence("n1", "east", 2)],
    )
    assert heat_of(page) == {"n1 (east)": [CONFIRMED, UNJUDGED], "n1 (west)": [ABSENT, PASSED]}
    assert "Drain 1 node: n1 (east)" in text(page)


def test_a_regression_shows_only_the_figures_of_its_own_baseline(tmp_path):
    step = on(9, run_id="r", job="chat", series="s", metric="step_ns", value=11 * MS)
    about = {"metric": "step_ns", "baseline": 4 * MS, "latest_run_id": "r", "lost_gpus": 0.5}
    page = page_of(
        tmp_path,
        runs=[on(9, run_id="r", job="chat")],
        run_metrics=[step],
        regressions=[step | {"baseline": 4.06 * MS, "change": 1.71, "onset_date": date(2026, 1, 9)}],
        findings=[job_finding("chat", "regression", 9, 9, **about), finding("repaired", 1, 2, lost_gpus=0.25)],
        finding_runs=[evidence("chat", "r", 9)],
    )
    assert "Baseline 4.0 ms Latest 11.0 ms (+175%)" in text(view(page, "finding/chat"))
    assert "171%" not in part(page, "<main>", "</main>")
    assert "It costs 0.5 GPU-hours for each hour" in view(page, "finding/chat")
    assert "It costs 0.25" not in page


def test_the_steps_bars_add_up_to_its_time_with_the_gaps_and_without_the_warm_up(tmp_path):
    """Both ranks are idle between steps, and rank 1 is late, so rank 0 waits for it."""
    causes = dict.fromkeys(["other_work_ns", "exposed_memory_ns", "idle_ns", "idle_loading_ns", "idle_gc_ns"], 0)
    causes |= {"idle_sync_ns": 0, "idle_launch_ns": 0}
    steps = [
        on(1, run_id="r", rank=rank, step=step, compute_ns=compute, exposed_comm_ns=wait, gap_ns=gap, **causes)
        | {"span_ns": compute + wait, "duration_ns": compute + wait + gap}
        for step, compute in enumerate([921 * MS, 2 * MS, 2 * MS, 2 * MS])
        for rank, (wait, gap) in enumerate([(3 * MS, 5 * MS), (0, 8 * MS)])
    ]
    run = view(page_of(tmp_path, runs=[on(1, run_id="r", job="j", step_ns=11 * MS)], steps=steps), "run/r")
    assert "Mean step 10.0 ms" in text(run)
    assert chart(run, "The mean step by rank") == {"0": [2 * MS, 3 * MS, 5 * MS], "1": [2 * MS, 0, 8 * MS]}


def test_a_runs_files_have_their_ranks_and_the_late_ranks_file_comes_first(tmp_path):
    files = [on(1, run_id="r", report_id=f"f{rank}") for rank in range(8)]
    page = page_of(
        tmp_path,
        runs=[on(1, run_id="r", job="j")],
        reports=[file | {"uri": f"/{file['report_id']}", "status": "ok"} for file in files],
        run_reports=files,
        kernel_stats=[file | {"rank": rank} for rank, file in enumerate(files)],
        rank_skew=[on(1, run_id="r", rank=rank, node="n", is_straggler=rank == 5) for rank in range(8)],
    )
    assert rows(view(page, "run/r"), "Files")[:2] == ["/f5 5 late n – – ok", "/f0 0 n – – ok"]


def test_a_run_says_how_it_ended_and_where_its_log_says_so(tmp_path):
    ended = {"outcome": "gpu_out_of_memory", "error_type": "OutOfMemoryError", "rank": 7, "node": "n", "line_number": 9}
    page = page_of(
        tmp_path,
        runs=[on(1, run_id="r", job="j")],
        reports=[on(1, report_id="f", uri="/logs/slurm-1.out", status="ok")],
        job_outcomes=[on(1, run_id="r", report_id="f", **ended)],
        hangs=[on(1, run_id="r", rank=0, evidence="It timed out.")],
    )
    said = "ran out of GPU memory (OutOfMemoryError). That began on rank 7, node n. See line 9 of slurm-1.out."
    assert said in text(view(page, "run/r"))
    assert "It timed out." not in page


def test_the_map_keeps_evidence_that_is_years_old(tmp_path):
    old = {"period": "all", "finding_id": "n", "run_id": "old", "evidence_date": date(2022, 1, 1)}
    runs = [on(1, run_id="new", node="n")]
    page = page_of(tmp_path, runs=runs, findings=[finding("n", 1, 1, True)], finding_runs=[old])
    assert heat_of(page) == {"n": [CONFIRMED, UNJUDGED]}
    assert "only days with a report are drawn" in page


def test_a_benchmark_that_measured_nothing_still_names_its_hosts(tmp_path):
    cut_short = on(1, run_id="r", hosts="a,b", node_count=2, test_name="all_reduce")
    page = page_of(tmp_path, runs=[on(1, run_id="r", job="j")], benchmark_results=[cut_short])
    assert "Test all_reduce Hosts a, b" in text(view(page, "run/r"))


def example_run(*words):
    """The view of the latest run of the example fleet that has all these words."""
    runs = re.findall(r'<article class="view" id="run/\w+">(.*?)</article>', example_page(), re.DOTALL)
    return next(run for run in runs if all(word in text(run) for word in words))


def test_benchmarks_snapshots_and_kernel_logs_show_what_they_measured():
    test = example_run("Hosts gpu-06", "2026-10-12")
    assert re.search(r"Result [\d.]+ GB/s slow .* Against like runs \d\d%", text(test))
    assert len(chart(test, "Bus bandwidth by message size")) > 1
    assert "power brake" in rows(example_run("nvidia_smi", "Node gpu-06", "2026-10-12"), "Gpus")[0]
    assert rows(example_run("Xid 31"), "Errors")[0].startswith("Xid 31")


def test_a_timeline_shows_that_the_late_rank_waits_least():
    run = example_run("Run pretrain 2026-10-12", "Collectives by rank")
    lanes = part(run, 'aria-label="Collectives by rank"', "</table>").split("<tr>")[2:]
    waits = {
        "late" in text(lane): sum(map(float, re.findall(r"h([\d.]+)", part(lane, 'class="waits"', "/>"))))
        for lane in lanes
    }
    assert len(lanes) == 4
    assert waits[True] < 10 < 100 < waits[False]


def test_a_run_leads_with_its_reports_own_answer():
    headings = re.findall("<h3>(.*?)</h3>", example_run("Run chat 2026-10-12"))
    assert headings[0] == "Layers"
    assert "Ranks" not in headings
