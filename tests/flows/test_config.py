import pytest

from fleetprof.flows.config import load_fleet
from fleetprof.flows.options import Options
from fleetprof.flows.request import request_for
from fleetprof.tasks.errors import UsageError
from support.pipeline import ingest, select
from support.reports import put

VALID = 'dataset = "out"\n[[sources]]\npath = "in"\n'


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (VALID + "exlude = []", r"sources\[1\]: unknown key 'exlude'; did you mean 'exclude'"),
        (VALID + '[s3]\nsecret = "hunter2"', "s3: unknown key 'secret'"),
        (VALID + '[cluster]\nworkers = "two"', "cluster.workers: .*integer"),
        (VALID + "[thresholds]\nlate_share = 10", "thresholds.late_share"),
        (VALID + '[schedule]\ncron = "61 * * * *"', "cron"),
        (VALID + '[schedule]\ntimezone = "Mars/Base"', "timezone"),
        (VALID + '[[kernels]]\npattern = "("\ncategory = "gemm"', "regular expression"),
        (VALID + '[[kernels]]\npattern = "x"\ncategory = "comms"', "category must be"),
        (VALID + '[[logs.signatures]]\npattern = "x"\noutcome = "boom"', r"logs.signatures\[1\]: 'boom' is no outcome"),
        (VALID + '[[logs.steps]]\npattern = "update"', r"logs.steps\[1\]: a step pattern needs"),
        (VALID + 'timezone = "PST"', r"sources\[1\].timezone: 'PST' is not an IANA name"),
        (VALID + 's3 = { profile = "lab" }', "goes with an s3:// path"),
        (VALID + '[s3]\nendpoint = "https://me:hunter2@host"', "holds a password"),
        (
            VALID.replace('"in"', '"s3://b"') + '[[sources]]\npath = "s3://b/p"\ns3.endpoint = "http://127.0.0.1:9"',
            "different endpoints",
        ),
        (VALID + '[cluster]\nclas = "a.B"', "did you mean 'class'"),
        (VALID + '[cluster]\nclass = "a.B"\nworkers = 2', "leave out workers"),
        (VALID + "[cluster]\nadapt = { maximum = 2 }", "go with class"),
        (VALID + 'nodes = "gpu[1-2]"', "goes with {node}"),
        (VALID + 'hosts_file = "absent"', "no such file"),
        (VALID + 'labels = { date = "soon" }', "YYYY-MM-DD"),
        (VALID.replace('"in"', '"sftp://me:hunter2@host/p"'), "holds a password"),
        ('dataset = "out"', "sources: Field required"),
        ("dataset = ", "line 1|end of document"),
    ],
)
def test_a_wrong_key_is_named_and_no_secret_is_echoed(tmp_path, text, complaint):
    with pytest.raises(UsageError, match=complaint) as refusal:
        load_fleet(str(put(tmp_path / "fleet.toml", text)))
    assert "fleet.toml" in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


def test_paths_are_relative_to_the_file_however_it_was_saved(tmp_path):
    config = put(
        tmp_path / "etc/fleet.toml", (VALID + "[storage]\ntimeout_seconds = 5").replace("\n", "\r\n").encode("utf-16")
    )
    request = request_for("nightly", Options(config=config))
    assert (str(request.dataset), request.access.timeout_seconds) == (str(tmp_path / "etc/out"), 5)


def test_a_backfill_below_a_configured_source_keeps_its_layout_and_labels(tmp_path):
    config = put(tmp_path / "fleet.toml", VALID + 'layout = "{run}/*"\nlabels = { team = "a", site = "x" }')
    (source,) = request_for("backfill", Options([tmp_path / "in/deeper"], config=config, labels={"team": "b"})).sources
    assert (source.given.layout, source.given.labels) == ("{run}/*", (("site", "x"), ("team", "b")))


def test_a_backfill_below_a_configured_source_keeps_its_zone_and_its_way_to_s3(tmp_path):
    text = VALID.replace('"in"', '"s3://b/p"') + 'timezone = "Asia/Tokyo"\ns3.profile = "lab"'
    (source,) = request_for("backfill", Options(["s3://b/p/q"], config=put(tmp_path / "fleet.toml", text))).sources
    assert (source.timezone, source.location.server.s3.profile, source.location.path) == ("Asia/Tokyo", "lab", "/p/q")


def test_new_patterns_for_logs_apply_to_the_logs_that_were_ingested_before(tmp_path):
    put(
        tmp_path / "in/2026-03-01/job/train.log",
        "update 1 took 20 ms\nupdate 2 took 21 ms\nshard server is gone\n",
        "2026-03-01",
    )
    ingest(None, None, config=put(tmp_path / "fleet.toml", VALID))
    patterns = """
        logs.signatures = [{ pattern = "shard server is gone", outcome = "storage_error" }]
        logs.steps = [{ pattern = 'update (?P<step>[0-9]+) took (?P<milliseconds>[0-9]+) ms' }]
    """
    ingest(None, None, config=put(tmp_path / "fleet.toml", patterns + VALID))
    assert ingest(tmp_path / "in", tmp_path / "out").statuses == {}  # The dataset has kept the patterns.
    assert select(tmp_path / "out", "SELECT outcome FROM job_outcomes") == [("storage_error",)]
    assert select(tmp_path / "out", "SELECT count(*) FROM steps") == [(2,)]
