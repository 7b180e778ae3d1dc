"""Tests that text from users and libraries is never interpreted as markup, code or a formula."""

import csv
import shlex

import pytest
from playwright.sync_api import expect

from farm.workflows.dashboard import write_dashboard
from tests.support.stories import HOSTILE, hostile_text


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hostile")
    hostile_text(folder)
    return write_dashboard(folder / "site", store=folder)


@pytest.mark.parametrize(
    "tab, selectors",
    [
        ("Overview", ["#verdict", "#grid", "#findings", "#runs"]),
        ("Comparison", ["h1", "#verdict", "#findings", "#cases", "#filters"]),
        ("Cases", ["#cases", "#filters"]),
        ("Correctness", ["h1", "#failures", "#known", "#support", "#suites"]),
        ("Performance", ["h1", "[data-views]", ".roofline:visible h2"]),
        ("Fleet", ["h1", "#cards"]),
    ],
)
def test_text_is_escaped_on_every_page(page, site, tab, selectors):
    page.goto(site.as_uri())
    page.click(f"nav >> text={tab}")
    for selector in selectors:
        expect(page.locator(selector).locator("visible=true")).to_contain_text(HOSTILE)
    assert page.locator("b").count() == 0


def test_text_is_escaped_in_hover_labels_legends_ticks_the_command_and_the_csv(page, site):
    page.goto(site.as_uri())
    page.click("nav >> text=Comparison")
    page.hover("#ratios .scatterlayer .point", force=True)
    expect(page.locator("#ratios .hovertext")).to_contain_text(f"{HOSTILE}/f32-NN-1x32x64")
    with page.expect_download() as saving:
        page.click("text=Save as CSV")
    rows = list(csv.DictReader(saving.value.path().read_text("utf-8-sig").splitlines()))
    assert {(row["suite"], row["sku"]) for row in rows} == {(f"'{HOSTILE}", f"'{HOSTILE}")}

    page.click("#cases >> text=f32-NN-1x32x64")
    expect(page.locator("#history .legendtext").nth(1)).to_have_text(f"{HOSTILE}, {HOSTILE}")
    expect(page.locator("#setups .xtick").last).to_have_text(HOSTILE)
    expect(page.locator("#side-by-side")).to_contain_text(f"{HOSTILE}2")
    assert shlex.split(page.inner_text("#replay"))[-2:] == ["--environment", HOSTILE]
    assert page.locator("b").count() == 0
