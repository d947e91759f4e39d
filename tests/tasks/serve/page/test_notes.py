import subprocess
import sys

import pytest

from fleetprof.tasks.serve.page.notes import top_notes
from support.fleets import dataset_of, example_dataset
from support.pipeline import store_of

DAY = {"run_date": "2026-01-01"}


def test_an_empty_dataset_has_no_notes(tmp_path):
    assert top_notes(dataset_of(tmp_path), []) == []


def test_a_healthy_night_accuses_nobody_and_reads_no_other_night(monkeypatch):
    store, listed = store_of(example_dataset()), []
    monkeypatch.setattr(store, "files", lambda folder, files=store.files: listed.append(folder) or files(folder))
    assert not any("gpu-06" in note for note in top_notes(store, ["2026-10-02"]))
    assert {folder for folder in listed if not folder.endswith("=2026-10-02")} == {"model_bytes", "layer_bytes"}


@pytest.mark.parametrize(("count", "sentence"), [(0, "No rank held its job back"), (None, "No run could be judged")])
def test_nobody_differs_from_cannot_tell(tmp_path, count, sentence):
    (note,) = top_notes(dataset_of(tmp_path, runs=[DAY | {"job": "j", "straggler_count": count}]), [DAY["run_date"]])
    assert note.startswith(sentence)


def test_a_run_with_an_unjudged_rank_is_not_clear(tmp_path):
    verdicts = {"doubted": (False, None), "clear": (False, False)}
    ranks = [
        DAY | {"run_id": run_id, "rank": rank, "is_straggler": verdict, "compute_ns": 1}
        for run_id, of_run in verdicts.items()
        for rank, verdict in enumerate(of_run)
    ]
    runs = [DAY | {"run_id": run_id, "job": "j", "straggler_count": 0} for run_id in verdicts]
    doubt = "Cannot tell whether 1 rank in 1 run held a job back."
    assert top_notes(dataset_of(tmp_path / "one", runs=runs[:1], rank_skew=ranks[:2]), [DAY["run_date"]]) == [doubt]
    both = top_notes(dataset_of(tmp_path / "both", runs=runs, rank_skew=ranks), [DAY["run_date"]])
    assert both == [doubt, "No rank held its job back in the 1 other judged run."]


def test_notes_do_not_load_the_charting_library():
    code = "import sys, fleetprof.tasks.serve.page.notes; print({'plotly', 'jinja2'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
