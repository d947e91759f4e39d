import json
import shutil
from datetime import date

import pytest
from playwright.sync_api import sync_playwright

from fleetprof.tasks.serve.report.page import render_report
from support.fleets import EXAMPLES, HOSTILE, dataset_of, example_dataset
from support.pipeline import ingest, store_of

OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
MARKS = ".barlayer .point, .scatterlayer .point, .heatmaplayer image"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("no chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a dataset's report. The test fails if the page asks for anything, or logs anything."""
    page, file, events = browser.new_page(offline=True), tmp_path / "report.html", []
    page.on("request", lambda request: request.url.startswith((file.as_uri(), "data:")) or events.append(request.url))
    page.on("console", lambda message: events.append(message.text))
    page.on("pageerror", lambda error: events.append(str(error)))

    def opened(store):
        file.write_text(render_report(store, None, None), encoding="utf-8")
        page.goto(file.as_uri())
        for chart in page.locator(".chart:visible").all():
            chart.locator(MARKS).first.wait_for(state="attached")
        return page

    yield opened
    page.close()
    assert events == []


def nodes_shown(page):
    return [name.strip() for name in page.locator(".heat .ytick").all_text_contents() if name]


def test_every_chart_is_drawn(show):
    page = show(store_of(example_dataset()))
    kinds = page.eval_on_selector_all(".chart", "charts => charts.map(chart => chart.dataset.chart)")
    assert set(kinds) == {"heat", "runs", "regressions", "allreduces", "models", "files"}
    assert "Node gpu-06 held back" in page.locator(".findings li").first.inner_text()
    assert nodes_shown(page)[0] == "gpu-06"


def test_hostile_names_stay_text(show, tmp_path):
    fleet = tmp_path / "fleet"
    names = [name + mark for mark in ("", "!") for name in HOSTILE]
    for night in sorted(EXAMPLES.iterdir())[1:7]:
        shutil.copytree(night, fleet / night.name)
        for job, name in zip(sorted((fleet / night.name).glob("run=*")), names, strict=False):
            (job / "fleetprof.json").write_text(json.dumps({"run": name, "model": name}))
        for node in (fleet / night.name).glob("run=finetune/node=*"):
            (node / "fleetprof.json").write_text(json.dumps({"node": HOSTILE[-1] + node.name[-1]}))
    (fleet / "<img src=x>\x1b.txt").write_text("not a report")
    ingest(fleet, out := tmp_path / "<b>out")
    page = show(store_of(out))
    page.locator(".heat").hover()
    page.locator(".hovertext").wait_for()
    assert page.evaluate("window.broken") is None
    assert page.locator("img, svg a").count() == 0
    assert page.locator("script").count() == 3
    text = page.locator("body").inner_text()
    for name in ("</script><script>", "=cmd()", "'; DROP TABLE", "\\x1b[2J", "<img src=x>"):
        assert name in text
    assert "\x1b" not in text
    assert "<img src=x>%{x}$x$</a>6" in "".join(nodes_shown(page))


def test_many_nodes_are_paged_and_many_models_folded(show, tmp_path):
    day, names = {"run_date": "2026-01-01"}, [{"model": name, "variant": "v", "model_key": name} for name in "abcde"]
    store = dataset_of(
        tmp_path / "out",
        reports=[day | {"status": "ok"}],
        node_health=[day | {"node": f"node_{number}", "judged_runs": 1} for number in range(45)],
        model_bytes=[name | {"layer_count": 1, "total_bytes": 5} for name in names],
        layer_bytes=[name | {"layer_index": 0, "mlp_bytes": 5} for name in names],
    )
    page = show(store)
    page.click("#node-next")
    assert page.inner_text("#node-page") == "21–40 of 45"
    page.fill("#node-filter", "nowhere")
    assert page.inner_text("#node-page") == "No such node"
    page.fill("#node-filter", "node_44")
    assert nodes_shown(page) == ["node_44"]
    page.click("summary")
    page.locator("details").locator(MARKS).wait_for(state="attached")


def test_a_period_leaves_out_the_other_days():
    page = render_report(store_of(example_dataset()), date(2026, 10, 2), date(2026, 10, 5))
    assert "2026-10-02 to 2026-10-05" in page
    assert "Node gpu-06" not in page


def test_nothing_to_show_is_said_plainly(tmp_path):
    assert "The dataset has no reports." in render_report(dataset_of(tmp_path), None, None)
    assert "no reports up to 2001-01-01." in render_report(store_of(example_dataset()), None, date(2001, 1, 1))
    unread = dataset_of(tmp_path, reports=[{"run_date": "2026-01-01", "status": "failed", "uri": "file:///x"}])
    assert "No report names its node" in render_report(unread, None, None)
