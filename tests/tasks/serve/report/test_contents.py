"""What the page holds, which needs no browser."""

import re
from datetime import date

import pytest

from fleetprof.tasks.serve.report.page import render_report
from support.fleets import dataset_of

DAY = {"run_date": "2026-01-10"}
REPORT = DAY | {"status": "ok"}


def finding(name, first, last, is_open=False, **more):
    dates = {"first_date": date(2026, 1, first), "last_date": date(2026, 1, last), "period": "all"}
    about = {"kind": "slow_node", "topic": "node", "severity": "act", "should_drain": is_open}
    return (
        {"finding_id": name, "subject": name, "headline": f"About {name}.", "is_open": is_open} | dates | about | more
    )


def part(page, start, end):
    return page.partition(start)[2].partition(end)[0]


def test_a_period_keeps_the_findings_that_overlap_it(tmp_path):
    findings = [
        finding("still-open", 1, 2, is_open=True),
        finding("later", 20, 21, is_open=True),
        finding("overlapping", 5, 9),
        finding("earlier", 1, 8),
    ]
    reports = [REPORT | {"run_date": f"2026-01-{day:02}"} for day in (1, 9, 10, 21)]
    page = render_report(dataset_of(tmp_path, reports=reports, findings=findings), date(2026, 1, 9), date(2026, 1, 12))
    assert "2026-01-09 to 2026-01-10" in page
    assert re.findall('id="finding/(.*?)"', page) == ["still-open", "overlapping"]
    assert "About overlapping." in part(page, "1 closed finding", "</details>")
    assert "<dd>1 <small>of 2<" in part(page, "Nodes to drain", "</div>")


def test_every_open_regression_is_in_its_section_with_its_kernel(tmp_path):
    kernel = "gemm_" + "x" * 100
    about = {"kind": "regression", "topic": "regression", "metric": "kernel_mean_ns", "metric_subject": kernel}
    findings = [finding(f"job{n}", 10, 10, True, **about, baseline=2e6, latest_run_id=f"r{n}") for n in range(9)]
    metrics = [
        DAY | {"run_id": run_id, "series": series, "metric": "kernel_mean_ns", "subject": subject, "value": value}
        for run_id, series, subject, value in (("r0", "s", kernel, 3e6), ("r0", "s", "k", 7e6), ("x", "t", kernel, 8e6))
    ]
    page = render_report(dataset_of(tmp_path, reports=[REPORT], findings=findings, run_metrics=metrics), None, None)
    section = part(page, 'id="regressions"', "</section>")
    assert re.findall(r"About job(\d)", section) == list("012345678")
    assert kernel in section
    assert "against a baseline of 2.0 ms" in section
    assert re.findall('data-v="[^"]*">([^<]*)', section) == ["3.0 ms"]


@pytest.mark.parametrize("until", [None, date(2999, 12, 31)])
def test_a_date_in_the_future_is_left_out_and_said(tmp_path, until):
    reports = [REPORT | {"uri": "file:///fine"}, REPORT | {"run_date": "2999-01-01", "uri": "file:///odd"}]
    page = render_report(dataset_of(tmp_path, reports=reports), None, until)
    assert "2026-01-10 to 2026-01-10" in page
    assert "<code>/odd</code> (2999-01-01)" in part(page, "leaves out 1 file dated in the future", "</p>")


def test_nothing_to_show_is_said_plainly(tmp_path):
    assert "The dataset has no reports." in render_report(dataset_of(tmp_path), None, None)
    unread = dataset_of(tmp_path, reports=[DAY | {"status": "failed", "uri": "file:///x"}])
    assert "no reports up to 2001-01-01." in render_report(unread, None, date(2001, 1, 1))
    assert "No report names its node" in render_report(unread, None, None)
