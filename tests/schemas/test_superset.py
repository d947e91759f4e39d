"""The dashboard. Its test in a real Superset runs where FLEETPROF_TEST_SUPERSET names one: see docs/bi.md."""

import json
import os
import re
import runpy
import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

from fleetprof.tasks.serve.listing import read_findings
from fleetprof.tasks.serve.query.definitions import write_duckdb
from fleetprof.tasks.sql import connect
from support.engines import every_table
from support.fleets import ROOT, ask, example_dataset
from support.pipeline import store_of
from support.superset import PASSWORD, USER, Superset

MAKE_BUNDLE = ROOT / "deploy" / "superset" / "make_bundle.py"
OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
OFFLINE += ["--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


def test_charts_and_filters_name_only_columns_that_exist():
    bundle = runpy.run_path(str(MAKE_BUNDLE))
    assets = bundle["assets"]("duckdb:///fleet.duckdb")
    columns = {
        each["table_name"]: {column["column_name"] for column in each["columns"]}
        for each in assets.values()
        if "table_name" in each
    }
    assert set(bundle["LAYOUT"]["filters"]) <= columns[bundle["OWNERS"]]
    for chart in bundle["CHARTS"]:
        parts = [*chart.get("columns", []), *chart.get("order", []), *chart.get("by", [])]
        text = " ".join([*parts, *(chart.get(key, "") for key in ("x", "y", "where"))])
        assert set(re.findall(r"[a-z_]+", re.sub("'.*?'", "", text))) <= columns[chart["table"]], chart["name"]


def test_its_findings_are_in_the_order_of_the_command():
    layout = runpy.run_path(str(MAKE_BUNDLE))["LAYOUT"]
    chart, store = layout["rows"][0]["charts"][0], store_of(every_table())
    shuffled = f"SELECT *, {layout['calculated']['findings']['cost']} AS cost FROM findings ORDER BY hash(finding_id)"
    rows = ask(
        store, f"SELECT finding_id FROM ({shuffled}) WHERE {chart['where']} ORDER BY {', '.join(chart['order'])}"
    )
    listed = [finding["finding_id"] for finding in read_findings(store) if finding["is_open"]]
    assert len(listed) > 3
    assert [row["finding_id"] for row in rows] == listed


@pytest.mark.skipif("FLEETPROF_TEST_SUPERSET" not in os.environ, reason="needs FLEETPROF_TEST_SUPERSET")
@pytest.mark.timeout(1800)
def test_superset_imports_the_dashboard_and_draws_every_chart(tmp_path):
    superset, file = Superset(os.environ["FLEETPROF_TEST_SUPERSET"], tmp_path), tmp_path / "fleet.duckdb"
    write_duckdb(store_of(example_dataset()), file)
    superset.set_up()
    import_dashboard(superset, file)
    with superset.serving() as url:
        check_dashboard(url, file, tmp_path / "superset.png")


def import_dashboard(superset, file):
    bundle = file.with_suffix(".zip")
    subprocess.run([sys.executable, MAKE_BUNDLE, f"duckdb:///{file}?access_mode=read_only", bundle], check=True)
    superset("import-dashboards", "--path", bundle, "--username", USER)


def check_dashboard(url, file, screenshot):
    with connect() as database:
        database.execute(f"ATTACH '{file}' AS fleet (READ_ONLY); USE fleet")
        findings = database.sql("SELECT finding_id FROM findings WHERE is_open").fetchall()
        regressions = database.sql("SELECT headline FROM findings WHERE is_open AND kind = 'regression'").fetchall()
        nodes = database.sql("SELECT node FROM worst_nodes").fetchall()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        page = browser.new_page(viewport={"width": 1500, "height": 1800}, base_url=url)
        page.set_default_timeout(240_000)
        answers = []
        page.on("response", lambda response: "slice_id" in response.url and answers.append(response))
        token = re.search(r'name="csrf_token"[^>]*value="([^"]+)"', page.request.get("/login/").text())[1]
        page.request.post("/login/", form={"username": USER, "password": PASSWORD, "csrf_token": token})
        page.goto("/superset/dashboard/fleetprof/?standalone=1")
        expect(page.locator(".chart-container canvas")).to_have_count(6, timeout=240_000)
        expect(page.locator(".superset-chart-table")).to_have_count(3, timeout=240_000)
        page.wait_for_timeout(2000)  # the lines are animated
        page.screenshot(path=screenshot)
        results = [json.loads(answer.body())["result"][0]["data"] for answer in answers]
        assert len(results) >= 9 and all(results)
        shown = page.locator(".superset-chart-table").all_inner_texts()
        places = [shown[0].index(finding) for (finding,) in findings]
        assert places and places == sorted(places)
        assert regressions and all(headline in shown[2] for (headline,) in regressions)
        assert nodes and all(node in shown[1] for (node,) in nodes)
