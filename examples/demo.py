"""One night on the simulated fleet: the alert that it sends, the finding behind that, and the files behind that."""

import json
import os
import shlex
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

DATASET = "demo-output/dataset"
EVIDENCE = """
    SELECT DISTINCT evidence_date, reports.format, regexp_extract(uri, 'fleet/(.*)', 1) AS file
    FROM findings JOIN finding_runs USING (finding_id) JOIN reports USING (run_id)
    WHERE should_drain AND reports.node = subject AND evidence_date = last_date ORDER BY file"""

alerts: list[str] = []


class Chat(BaseHTTPRequestHandler):
    """Stands in for Slack or PagerDuty."""

    def do_POST(self) -> None:
        alert = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        alerts.append(f"{alert['title']}\n{alert['message']}")
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_: object) -> None:
        """Quiet."""


def fleetprof(title: str, *words: str, **environment: str) -> None:
    print(f"\n== {title}\n$ fleetprof {shlex.join(words)}", flush=True)
    subprocess.run(["fleetprof", *words], check=True, env=os.environ | environment)


if __name__ == "__main__":
    os.chdir(Path(__file__).parents[1])
    shutil.rmtree(DATASET, ignore_errors=True)
    with HTTPServer(("127.0.0.1", 0), Chat) as chat:
        threading.Thread(target=chat.serve_forever, daemon=True).start()
        receiver = {"FLEET_ALERTS": f"json://127.0.0.1:{chat.server_port}", "NO_PROXY": "127.0.0.1"}
        fleetprof("The nightly runs", "nightly", "--config", "examples/fleet.toml", **receiver)
        chat.shutdown()
    print("\n== It sends one alert", *alerts, sep="\n")
    fleetprof("Which nodes should be drained?", "findings", DATASET, "--drain")
    fleetprof("Which files say so?", "query", DATASET, EVIDENCE)
    print("\n== demo-output/report.html leads from each finding to its runs, ranks and files.")
