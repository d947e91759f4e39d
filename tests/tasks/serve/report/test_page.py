"""The report in a browser, used as its readers use it."""

import functools
import re

import pyarrow as pa
import pyarrow.compute as pc
from playwright.sync_api import expect

from fleetprof.tasks.serve.query.database import open_database
from fleetprof.tasks.serve.report.page import render_report
from support.fleets import HOSTILE, dataset_of, example_dataset
from support.pipeline import store_of

MARKS = ".barlayer .point, .scatterlayer .point, .heatmaplayer image"
PHONE = {"width": 360, "height": 700}
VIEW = ".view:target"


@functools.cache
def example_page():
    return render_report(store_of(example_dataset()), None, None)


def drawn(page, within=VIEW):
    """The titles of the charts in view, once each has its marks."""
    page.locator(f"{within} .plot").first.wait_for()
    plots = page.locator(f"{within} .plot").all()
    for plot in plots:
        plot.evaluate("plot => plot.scrollIntoView()")
        plot.locator(MARKS).first.wait_for(state="attached")
    return {plot.get_attribute("aria-label") for plot in plots}


def overflowing(page):
    wide = "all => all.filter(box => box.scrollWidth > box.clientWidth + 1).map(box => box.textContent.slice(0, 80))"
    return page.eval_on_selector_all("html, .listing .scroll", wide)


def test_a_finding_leads_to_its_gpu_runs_ranks_and_files(show):
    page = show(example_page())
    assert drawn(page, "#overview") >= {"Nodes, day by day", "Kernel time by rank", "Jitter", "Bytes by layer"}
    assert "`" not in page.inner_text("body")
    page.click("#findings >> text=Node gpu-06 held back")
    view = page.locator(VIEW)
    expect(page.locator("#overview")).to_be_hidden()
    expect(view.locator(".facts")).to_contain_text("0000:10:00.0")
    view.locator("tr", has_text="pretrain").first.locator("a").first.click()
    expect(page).to_have_title(re.compile("Run pretrain 2026-10-12"))
    assert "Kernel time by rank" in drawn(page)
    expect(view.get_by_label("Ranks").locator("tbody tr").first).to_contain_text(re.compile("gpu-06.*straggler", re.S))
    expect(view.get_by_label("Files").locator("tbody tr").first).to_contain_text("run=pretrain/gpu-06")
    view.get_by_role("link", name="gpu-06", exact=True).first.click()
    expect(view.get_by_label("Gpus")).to_contain_text("power brake")
    assert page.url.endswith("#node/gpu-06")
    page.go_back()
    expect(view.locator("h2")).to_contain_text("Run pretrain")
    page.evaluate("location.hash = 'run/forgotten'")
    expect(view).to_contain_text("Not in this report")
    page.click("nav >> text=Kernels")
    expect(page.locator("#kernels h2")).to_be_in_viewport()


def test_a_shared_link_opens_on_a_phone_in_the_dark_and_takes_the_keyboard(show):
    page = show(example_page(), "#job/chat", viewport=PHONE, color_scheme="dark")
    assert drawn(page) == {"Daily step time"}
    assert overflowing(page) == []
    paper = page.locator(f"{VIEW} .main-svg").first
    expect(paper).to_have_css("background-color", "rgb(26, 33, 43)")
    page.locator(f"{VIEW} .plot").press("End")
    expect(page.locator(f"{VIEW} .readout")).to_have_text(re.compile(r"2026-10-12: Median run 5.7 ms \(evidence"))
    page.emulate_media(color_scheme="light")
    expect(paper).to_have_css("background-color", "rgb(255, 255, 255)")
    page.click("h1 a")
    assert overflowing(page) == []
    for key in ("End", "ArrowLeft"):
        page.locator("#nodes .plot").press(key)
    expect(page.locator("#nodes .readout")).to_contain_text("gpu-06, 2026-10-11. Evidence against it, confirmed")


def test_without_scripts_views_open_and_charts_are_tables(show):
    page = show(example_page(), java_script_enabled=False)
    expect(page.locator("#node-table")).to_contain_text("gpu-06")
    assert page.locator("#kernels tbody tr:visible").count() > 10
    card = page.locator("#ranks .card", has_text="ranker").inner_text()
    assert "unbalanced job" in card
    assert "gpu-0" not in card
    page.click("#regressions >> text=paged_attention_kernel")
    page.click(f"{VIEW} >> text=As a table")
    expect(page.locator(f"{VIEW} .figures tr").last).to_contain_text("5.7 ms")


def test_hostile_names_stay_text(show, tmp_path):
    swaps = dict(zip(("pretrain", "sm90_gemm", "simulated/", "chat", "gpu-06"), HOSTILE, strict=True))
    names = ("findings", "finding_runs", "symptoms", "runs", "reports", "run_reports", "rank_skew", "node_health")
    names += ("run_metrics", "regressions", "kernel_stats", "allreduce_variance", "model_bytes", "layer_bytes")

    def swapped(name, column):
        for old, new in swaps.items() if pa.types.is_string(column.type) and name != "model_key" else ():
            column = pc.replace_substring(column, old, new)
        return column

    with open_database(store_of(example_dataset()), ["2026-10-11", "2026-10-12"], needed=names) as database:
        tables = {name: database.sql(f"FROM {name}").to_arrow_table() for name in names}
    tables = {
        key: pa.table({name: swapped(name, own[name]) for name in own.schema.names}) for key, own in tables.items()
    }
    page = show(render_report(dataset_of(tmp_path / "<b>out", **tables), None, None))
    page.locator("#allreduce .plot").first.press("End")
    expect(page.locator("#allreduce .hoverlayer").first).to_contain_text(swaps["pretrain"])
    page.locator("#nodes .plot").press("End")
    expect(page.locator("#nodes .hovertext")).to_contain_text(HOSTILE[-1])
    text = page.inner_text("body")
    assert [name for name in (*HOSTILE[:3], "\\x1b[2J", HOSTILE[4], "<b>out") if name not in text] == []
    page.locator("#nodes .map a").first.click()
    expect(page.locator(f"{VIEW} h2")).to_have_text(f"Node {HOSTILE[-1]}")
    assert page.evaluate("window.broken") is None
    assert page.locator("img, svg a, a:not([href^='#'])").count() == 0
    assert page.locator("script").count() == 3
    assert "\x1b" not in page.content().partition("<script")[0]


def test_long_names_empty_days_and_long_lists(show, tmp_path):
    day, kernel = {"run_date": "2026-01-01"}, "void gemm<" + "cutlass::Tile<128, 64>, " * 12 + "last>"
    hosts = [f"rack-{number}-of-the-eastern-hall-of-the-research-cluster-gpu" for number in range(3)]
    unread = [day | {"status": "unrecognized" if n > 2 else "failed", "uri": f"file:///f{n:02}"} for n in range(14)]
    models = [{"model": name, "variant": "v", "model_key": name} for name in "ab"]
    store = dataset_of(
        tmp_path / "out",
        reports=[*unread, {"run_date": "2026-01-05", "status": "ok"}],
        node_health=[day | {"node": host, "judged_runs": 1} for host in hosts],
        kernel_stats=[day | {"kernel": kernel, "total_ns": 5, "is_replayed": False}],
        model_bytes=[model | {"layer_count": 1, "total_bytes": 5} for model in models],
        layer_bytes=[model | {"layer_index": 0, "mlp_bytes": 5 * 10**n} for n, model in enumerate(models)],
    )
    page = show(render_report(store, None, None), viewport=PHONE)
    assert page.locator(".map a").all_inner_texts() == hosts
    page.fill("#node-filter", "rack-2")
    assert page.locator(".map a").all_inner_texts() == hosts[2:]
    for key in ("Home", "ArrowRight"):
        page.locator("#nodes .plot").press(key)
    expect(page.locator("#nodes .readout")).to_have_text(f"{hosts[2]}, 2026-01-02. No report")
    page.fill("#node-filter", "nowhere")
    assert page.inner_text("#node-page") == "No such node"

    assert "14 files could not be read in full: 11 unrecognized, 3 failed." in page.inner_text(".notes")
    rows = page.locator("[aria-label='Unread files'] tbody tr:visible")
    expect(rows).to_have_count(10)
    page.click("text=Show all 14 unread files")
    expect(rows).to_have_count(14)
    page.get_by_label("Search the unread files").fill("f13")
    expect(rows).to_have_count(1)
    page.click("#kernels summary")
    assert kernel in page.inner_text("#kernels")
    assert overflowing(page) == []
    drawn(page, "#models")
    first, second = page.eval_on_selector_all("#models .plot", "plots => plots.map(plot => plot.layout.yaxis.range)")
    assert first == second


def test_a_run_shows_its_mean_step_without_the_work_in_no_step(show, tmp_path):
    run = {"run_date": "2026-01-01", "run_id": "r"}
    steps = [
        run | {"rank": 0, "step": step, "span_ns": compute + 10, "compute_ns": compute, "idle_ns": 10, "reason": reason}
        for step, compute, reason in ((0, 100, None), (1, 300, None), (None, 9000, "no launch call"))
    ]
    store = dataset_of(tmp_path / "out", reports=[run | {"status": "ok"}], runs=[run | {"job": "j"}], steps=steps)
    page = show(render_report(store, None, None), "#run/r")
    assert drawn(page) == {"The mean step by rank"}
    page.locator(f"{VIEW} .plot").press("Home")
    expect(page.locator(f"{VIEW} .readout")).to_have_text("Rank 0: Compute 200 ns, Idle 10 ns")
    expect(page.locator(VIEW)).to_contain_text("Left out of the mean step: no launch call.")
