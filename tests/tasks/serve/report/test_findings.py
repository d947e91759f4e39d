import subprocess
import sys

import pytest

from fleetprof.tasks.serve.query.database import open_database
from fleetprof.tasks.serve.report.findings import fleet_findings, top_findings
from support.fleets import dataset_of, example_dataset
from support.pipeline import store_of

DAY = {"run_date": "2026-01-01"}


def test_an_empty_dataset_has_no_findings(tmp_path):
    assert top_findings(dataset_of(tmp_path), None) == top_findings(dataset_of(tmp_path), []) == []


def test_a_healthy_night_accuses_nobody_and_reads_no_other_night(monkeypatch):
    store, listed = store_of(example_dataset()), []
    monkeypatch.setattr(store, "files", lambda folder, files=store.files: listed.append(folder) or files(folder))
    assert not any("gpu-06" in finding for finding in top_findings(store, ["2026-10-02"]))
    assert {folder for folder in listed if not folder.endswith("=2026-10-02")} == {"model_bytes", "layer_bytes"}


@pytest.mark.parametrize(("count", "sentence"), [(0, "No rank held its job back"), (None, "No run could be judged")])
def test_nobody_differs_from_cannot_tell(tmp_path, count, sentence):
    (finding,) = top_findings(dataset_of(tmp_path, runs=[DAY | {"straggler_count": count}]), None)
    assert finding.startswith(sentence)


def test_a_run_with_an_unjudged_rank_is_not_clear(tmp_path):
    verdicts = {"doubted": (False, None), "clear": (False, False)}
    ranks = [
        DAY | {"run_id": run_id, "rank": rank, "is_straggler": verdict, "compute_ns": 1}
        for run_id, own in verdicts.items()
        for rank, verdict in enumerate(own)
    ]
    runs = [DAY | {"run_id": run_id, "straggler_count": 0} for run_id in verdicts]
    doubt = "Cannot tell whether 1 rank in 1 run held a job back."
    assert top_findings(dataset_of(tmp_path / "one", runs=runs[:1], rank_skew=ranks[:2]), None) == [doubt]
    both = top_findings(dataset_of(tmp_path / "both", runs=runs, rank_skew=ranks), None)
    assert both == [doubt, "No rank held its job back in the 1 other judged run."]


def test_late_ranks_on_unnamed_nodes_are_named_or_counted(tmp_path):
    ranks = [DAY | {"run_id": "r", "rank": n, "is_straggler": True, "late_share": n / 10} for n in range(1, 6)]
    runs = [DAY | {"run_id": "r", "job": "a\x1b[2Jb", "straggler_count": 5}]
    first, *_, last = top_findings(dataset_of(tmp_path, runs=runs, rank_skew=ranks), None)
    assert first == "Rank 5 held back job a\\x1b[2Jb in 1 run, on 2026-01-01."
    assert "2 more late ranks" in last


@pytest.mark.parametrize(("days", "hosts", "severity"), [(1, 1, "watch"), (2, 1, "act"), (2, 16, "watch")])
def test_a_slow_benchmark_needs_repeating_on_the_node_alone(tmp_path, days, hosts, severity):
    slow = {"node": "n", "benchmark_runs": 1, "busbw_ratio": 0.6, "benchmark_node_count": hosts}
    store = dataset_of(tmp_path, node_health=[slow | {"run_date": f"2026-01-0{day + 1}"} for day in range(days)])
    (finding,) = fleet_findings(open_database(store))
    assert (finding.severity, "60%" in finding.headline, "16 hosts" in finding.headline) == (severity, True, hosts > 1)


def test_findings_do_not_load_the_charting_library():
    code = "import sys, fleetprof.tasks.serve.report.findings; print({'plotly', 'jinja2'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
