"""Alerts reach a receiver on loopback, once; and findings can be listed and resolved."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from prometheus_client.parser import text_string_to_metric_families

import fleetprof as library
from fleetprof.tasks.serve.listing import host_list
from fleetprof.tasks.sources.sources import expand_nodes
from support.command import fleetprof
from support.pipeline import ingest
from support.reports import by_process, put

SETTINGS = """
dataset = "out"
sources = [{ path = "in", settle_seconds = 0 }]
alerts.urls_env = "FLEET_ALERTS"
metrics.file = "metrics/fleetprof.prom"
"""


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        is_down = self.path in self.server.down
        self.server.posts += [(self.path, body["message"])] * (not is_down)
        self.send_response(500 if is_down else 200)
        self.end_headers()

    def log_message(self, *_):
        """Quiet."""


@pytest.fixture
def receiver(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.posts, server.down = [], set()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"json://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("FLEET_ALERTS", f"{url}/first {url}/s3cret")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield server
        server.shutdown()


def write_night(folder, day, is_slow, job="job"):
    put(folder / f"in/2026-03-0{day}/job={job}/node=gpu-7/p.csv", by_process([1000, 1000, 1500 if is_slow else 1001]))


def test_each_receiver_is_told_of_each_change_once(tmp_path, receiver, capfd, caplog):
    def told():
        receiver.posts.clear()
        done = ingest(None, None, config=str(put(tmp_path / "fleet.toml", SETTINGS)))
        assert done.failure is None
        manifest = (tmp_path / "out/_meta/manifest.json").read_text()
        assert "s3cret" not in f"{done.lines()} {capfd.readouterr()} {caplog.text} {manifest}"
        return [(path, message.partition(":")[0]) for path, message in receiver.posts]

    write_night(tmp_path, 1, True, "@channel <!here>")
    receiver.down = {"/s3cret"}
    assert told() == [("/first", "Watch")]
    assert [word for word in ("@channel", "<!") if word in receiver.posts[0][1]] == []
    metrics = {
        m.name: m.samples[0].value
        for m in text_string_to_metric_families((tmp_path / "metrics/fleetprof.prom").read_text())
    }
    assert (metrics["fleetprof_open_findings"], metrics["fleetprof_source_up"]) == (1, 1)
    assert metrics["fleetprof_last_success_timestamp_seconds"] > 0
    receiver.down = set()
    assert told() == [("/s3cret", "Watch")]
    assert told() == []
    for day in (2, 3, 4):
        write_night(tmp_path, day, False)
    assert told() == [("/first", "Closed"), ("/s3cret", "Closed")]


def test_findings_are_listed_and_resolved_from_the_command_line_and_python(tmp_path):
    for number, job in enumerate(("x", "y")):
        write_night(tmp_path, 1 + number, True, job)
    out = tmp_path / "out"
    assert library.ingest(tmp_path / "in", out, workers=1).statuses == {"ok": 2}
    [finding_id] = library.query(out, "SELECT finding_id FROM worst_nodes WHERE is_suspect")["finding_id"].to_pylist()
    assert fleetprof("findings", out, "--drain").stdout == "gpu-7\n"
    assert "no open finding" in fleetprof("resolve", out, "absent", status=2).stderr
    fleetprof("resolve", out, finding_id, "--note", "fan replaced")
    assert "resolved  slow_node" in fleetprof("findings", out, "--all").stdout
    assert library.query(out, "SELECT is_suspect FROM worst_nodes").to_pylist() == [{"is_suspect": False}]
    assert library.inspect(next(tmp_path.rglob("p.csv")))["format"] == "nsys_stats"


def test_a_host_list_is_what_slurm_would_expand():
    nodes = ["gpu001", "gpu002", "gpu003", "gpu007", "gpu9", "gpu10", "login", "ip-10-0-0-1"]
    assert "gpu[001-003,007]" in host_list(nodes)
    assert sorted(expand_nodes(host_list(nodes))) == sorted(nodes)
