"""The manual's examples run, and its links lead somewhere."""

import io
import re

import pytest

from fleetprof.flows import settings
from fleetprof.tasks.serve.query.output import run_query
from support.pipeline import ingest, store_of
from support.reports import put, summary
from support.shared import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *ROOT.glob("examples/*.md")]


def example(page, language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)[1]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_setting_is_documented():
    page = (ROOT / "docs/configuration.md").read_text()
    keys = {key for section in settings.Section.__subclasses__() for key in section.model_fields}
    assert [key for key in sorted(keys) if not re.search(rf"`\[*{key}\]*`", page)] == []


def test_the_query_for_silent_nodes_finds_them(tmp_path):
    put(tmp_path / "mnt/fresh/x.csv", summary())
    put(tmp_path / "mnt/silent/x.csv", summary(), "2020-01-01")
    config = 'dataset = "out"\nsources = [{ path = "mnt/{node}", nodes = "fresh,silent,gone", settle_seconds = 0 }]'
    ingest(None, None, config=str(put(tmp_path / "fleet.toml", config)))
    printed = io.StringIO()
    run_query(store_of(tmp_path / "out"), example("operations.md", "sql"), "csv", printed)
    assert sorted(line.split(",")[0].strip('"') for line in printed.getvalue().splitlines()[1:]) == ["gone", "silent"]
