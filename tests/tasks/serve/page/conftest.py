import shutil

import pytest
from playwright.sync_api import sync_playwright

OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("no chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report. The test fails if the page asks for anything, or logs anything."""
    file, events, pages = tmp_path / "report.html", [], []

    def opened(html, fragment="", **device):
        file.write_text(html, encoding="utf-8")
        pages.append(page := browser.new_page(offline=True, **device))
        page.on("request", lambda sent: sent.url.startswith((file.as_uri(), "data:")) or events.append(sent.url))
        page.on("console", lambda message: events.append(message.text))
        page.on("pageerror", lambda error: events.append(str(error)))
        page.goto(file.as_uri() + fragment)
        if device.get("java_script_enabled", True):
            page.locator("html.has-scripts").wait_for()
        return page

    yield opened
    for page in pages:
        page.close()
    assert events == []
