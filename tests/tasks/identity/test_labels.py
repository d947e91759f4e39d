import pytest

from fleetprof.tasks.errors import UsageError
from fleetprof.tasks.identity.conventions import job_name
from fleetprof.tasks.identity.labels import layout_pattern, outside_labels
from fleetprof.tasks.labels import Given


def values(uri, **given):
    return {key: label.value for key, label in outside_labels(uri, Given(**given), {}).items()}


@pytest.mark.parametrize(
    ("uri", "expected"),
    [
        ("s3://b/2026-12-24/job/node_5/rank3.csv", {"date": "2026-12-24", "node": "node_5", "rank": "3"}),
        ("s3://b/2026/12/24/node=a/team=ml/x.csv", {"date": "2026-12-24", "node": "a", "team": "ml"}),
        ("s3://b/year=2026/month=3/day=4/x.csv", {"date": "2026-03-04"}),
        ("file:///p/2026-12-24/gpt-2024-08-06/x.csv", {"date": "2026-12-24"}),
        ("file:///p/run_20261224T031500/rank_007/x.csv", {"date": "2026-12-24", "rank": "7"}),
        ("file:///p/2026-13-45/node_modules/lora_rank16.csv", {}),
        ("file:///p/gpu-07.lab_4321.1766000000123456789.pt.trace.json.gz", {"node": "gpu-07.lab"}),
        ("file:///p/job-worker-3_88.1766000000123.pt.trace.json", {"pod": "job-worker-3"}),
        ("file:///p/worker3_step_12.1766000000123.pt.trace.json", {"rank": "3"}),
        ("sftp://gpu001:2222/var/x.csv", {"node": "gpu001"}),
        ("sftp://127.0.0.1:2222/var/x.csv", {}),
        ("file:///p/rank=first/x.csv", {}),
    ],
)
def test_path_conventions(uri, expected):
    assert values(uri) == expected


def test_the_strongest_source_of_a_label_wins_and_is_recorded():
    given = Given((("model", "from-label"),), "{team}/{model}/{node}/*")
    labels = outside_labels("s3://b/rank2/t/m/node_1/x.csv", given, {"model": "s", "team": "from-sidecar"})
    assert labels == {
        "model": ("from-label", "label"),
        "team": ("from-sidecar", "sidecar"),
        "node": ("node_1", "layout"),
        "rank": ("2", "path"),
    }


@pytest.mark.parametrize("tail", ["x.csv", "nsys/deep/x.csv"])
def test_a_layout_matches_the_end_of_the_path(tail):
    found = values(f"s3://b/any/20261224/train/a7/{tail}", layout="{date}/{run}/{node}/**")
    assert found == {"date": "2026-12-24", "run": "train", "node": "a7"}


@pytest.mark.parametrize("layout", ["no/labels/**", "{date/{run}", "{}/x"])
def test_a_wrong_layout_is_refused(layout):
    with pytest.raises(UsageError, match="layout"):
        layout_pattern(layout)


@pytest.mark.parametrize(
    ("name", "job"),
    [
        ("/p/2026-12-24/train", "/p/train"),
        ("b/date=2026-12-24/train/10-30-00/d0", "b/train/d0"),
        ("train-20261224-031500-big", "train-big"),
        ("train_1766000000", "train"),
        ("llama-70b-seq8192", "llama-70b-seq8192"),
    ],
)
def test_a_job_is_the_name_without_dates(name, job):
    assert job_name(name).name == job
