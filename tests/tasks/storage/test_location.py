import pytest

from fleetprof.tasks.errors import UsageError
from fleetprof.tasks.storage.location import locate
from support.command import fleetprof
from support.reports import put


@pytest.mark.parametrize(
    ("text", "uri"),
    [
        ("FTP://ada@Host:2121/a%20b/", "ftp://ada@Host:2121/a%20b"),
        ("abfs://box@account.dfs.core.windows.net/p", "abfs://box@account.dfs.core.windows.net/p"),
        ("gcs://bucket/p", "gs://bucket/p"),
        ("https://[::1]:8443/run%3D7/a%20b", "https://[::1]:8443/run=7/a b"),
        ("ssh://ada@node:22/p", "sftp://node/p"),
        ("s3a://bucket/why?/run=7/a@b#1", "s3://bucket/why?/run=7/a@b#1"),
        ("/no-such-folder/a?b=c::d", "file:///no-such-folder/a?b=c::d"),
    ],
)
def test_a_place_has_one_name(text, uri):
    assert locate(text).uri == uri


@pytest.mark.parametrize(
    "text",
    [
        "https://127.0.0.1/x.csv?X-Amz-Credential=a/b&X-Amz-Signature=hunter2",
        "https://127.0.0.1?hunter2",
        "http://127.0.0.1/x#access_token=hunter2",
        "https://hunter2@127.0.0.1/x",
        "s3://bucket/p?X-Amz-Signature=hunter2",
        "s3://hunter2@bucket/p",
        "s3://key:hun/ter2@bucket/p",
        "az://box/p?sv=2026&sig=hunter2",
        "sftp://node/p?token=hunter2",
        "ftp://ada:hunter2@127.0.0.1/p",
        "unknown://host/p?token=hunter2",
        "zip://a.csv::https://127.0.0.1/x.zip?sig=hunter2",
        " https://127.0.0.1/x?sig=hunter2",
    ],
)
def test_a_url_with_a_secret_is_refused_and_not_repeated(text):
    with pytest.raises(UsageError, match=r"^a URL (holds a password|has a query)") as raised:
        locate(text)
    assert "ter2" not in str(raised.value)


@pytest.mark.parametrize("text", ["simplecache::s3://bucket/p", "zip://a.csv::s3://bucket/x.zip", "http:///p", "s3://"])
def test_a_url_that_cannot_be_used_is_named(text):
    with pytest.raises(UsageError, match=f"^{text}: "):
        locate(text)


@pytest.mark.parametrize("command", ["ingest", "backfill", "nightly"])
def test_a_signed_url_leaves_no_trace(tmp_path, command):
    url = "http://127.0.0.1:9/x.csv?Signature=hunter2"
    put(tmp_path / "fleet.toml", f'dataset = "out"\nsources = [{{ path = "{url}" }}]')
    arguments = ["--config", "fleet.toml"] if command == "nightly" else [url, "--out", "out"]
    done = fleetprof(command, *arguments, env={"PREFECT_HOME": str(tmp_path / "prefect")}, cwd=tmp_path, status=2)
    assert "has a query" in done.stderr
    assert "hunter2" not in done.stdout + done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["fleet.toml"]
