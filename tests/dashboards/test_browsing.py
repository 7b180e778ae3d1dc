"""Tests navigation, filters and figures in a real browser."""

import csv
import shutil
import signal
import subprocess
from collections import Counter
from dataclasses import replace
from itertools import pairwise

import pytest
from playwright.sync_api import expect

from dashboards.server import serving
from farm.workflows.dashboard import write_dashboard
from tests.support.commands import FARM
from tests.support.comparisons import add_run, on, result
from tests.support.stories import BIG, SMALL, nightly_results

SLOW = {
    each.entry.case.name for each in nightly_results(bad=True) if "slow" in each.kernels[0].name
}


def listed_cases(page):
    return page.locator("#cases tbody a").all_inner_texts()


def test_the_overview_says_what_regressed_where_since_when_and_why(overview):
    expect(overview.locator("h1")).to_have_text(f"Regressed: 7 cases on {BIG}. Overdue: nightly.")
    cells = overview.locator("#grid td a strong").all_inner_texts()
    assert cells == ["regressed", "pass", "not run", "pass"]
    broken, slower, late = overview.locator("#findings li").all_inner_texts()
    assert "no run on time" in late and "2026-01-06" in late
    assert "1 case broken" in broken and "f32-TN-512x32x64" in broken
    for text in ("6 cases slower by 30%", "bf16, m ≤ 256", "2026-01-04", "580.1 → 590.2"):
        assert text in slower
    assert "gemm_fast_tile became gemm_slow_tile" in slower
    assert overview.locator("#runs tbody tr").count() == 5


def test_a_finding_leads_to_its_cases_and_a_case_to_its_history(overview, site):
    page = overview
    page.click("#findings >> text=6 cases slower")
    expect(page.get_by_role("status")).to_have_text("6 cases")
    assert set(listed_cases(page)) == SLOW
    expect(page.locator("#differences")).to_contain_text("590.2")

    page.click("#cases >> text=bf16-TN-128x32x64")
    expect(page.locator("#verdict h2")).to_contain_text("Slower: 1.300×")
    assert [title.split(",")[0] for title in page.locator("#history h3").all_inner_texts()] == [
        BIG,
        SMALL,
    ]
    times = page.evaluate("document.querySelector('#history figure').data[0].y")
    assert times == pytest.approx([7.56] * 3 + [7.56 * 1.3] * 2)
    version, change = page.locator("#history .marks li").all_inner_texts()
    assert "2026-01-04" in version and "driver 590.2" in version
    assert "2026-01-04" in change and "became slower by 30.0%" in change
    kernels = page.locator("#side-by-side tr", has_text="Kernel").locator("td").all_inner_texts()
    assert kernels == ["gemm_fast_tile", "gemm_slow_tile"]
    replicates = page.evaluate("document.querySelector('#setups figure').data.map(t => t.y.length)")
    assert replicates == [9, 6]
    (case,) = (
        each.entry.case
        for each in nightly_results()
        if each.entry.case.name == page.inner_text("h1:visible")
    )
    run = f"20260105-000000-aaaaaa,device={BIG}"
    store = site.with_name("store")
    command = f"farm replay {case.id} --store {store} --run '{run}' --environment default"
    assert page.inner_text("#replay") == command
    page.click("#copy")
    assert page.evaluate("getSelection().toString()") == command


def test_a_broken_case_lists_its_wrong_elements(overview):
    overview.click("#findings >> text=View case")
    expect(overview.locator("#verdict h2")).to_have_text("Broken.")
    cells = overview.locator("#wrong td").all_inner_texts()
    assert cells == ["C[510, 31]", "4.0", "5.0", "C[511, 31]", "nan", "6.0"]


def test_filters_and_order_survive_a_reload_and_the_csv_has_what_they_show(comparison):
    page = comparison
    page.select_option("[name=types]", "bf16")
    page.select_option("[name=suite]", "dense")
    page.fill("[name=search]", "tn")
    page.click("th >> text=Baseline (µs)")
    expected = [f"bf16-TN-{m}x32x64-blas" for m in (1024, 512, 256, 128, 64)]
    assert listed_cases(page) == expected

    page.reload()
    expect(page.locator("#cases tbody a")).to_have_text(expected)
    expect(page.locator("[name=search]")).to_have_value("tn")
    expect(page.locator("th[aria-sort=descending]")).to_have_text("Baseline (µs)")
    expect(page.locator("#ratios .scatterlayer .point")).to_have_count(5)
    with page.expect_download() as saving:
        page.click("text=Save as CSV")
    rows = list(csv.DictReader(saving.value.path().read_text("utf-8-sig").splitlines()))
    assert [row["name"] for row in rows] == expected
    assert [float(row["ratio"]) for row in rows] == pytest.approx([1, 1, 1.3, 1.3, 1.3])

    page.select_option("[name=verdict]", "slower")
    page.click("th >> text=Baseline (µs)")
    assert listed_cases(page) == expected[:1:-1]


def test_the_heatmap_is_centered_on_no_change_and_labels_its_cells(comparison):
    comparison.wait_for_selector("#heatmap .heatmap-label")
    traces = comparison.evaluate("document.querySelector('#heatmap').data")
    assert traces[0]["zmin"] == -traces[0]["zmax"] < 0
    texts = Counter(text for trace in traces for line in trace["text"] for text in line if text)
    assert texts == {"▲1.30": 6, "1.00": 21, "✕": 1, "◇✕": 1}


def test_a_broken_cell_is_the_darkest_of_the_heatmap_and_a_waived_one_is_gray(comparison):
    comparison.wait_for_selector("#heatmap .heatmap-label")
    broken, waived, slower = comparison.evaluate(
        """(texts) => Promise.all(texts.map(async (text) => {
            const labels = [...document.querySelectorAll("#heatmap .heatmap-label")];
            const label = labels.find((each) => each.textContent === text);
            const image = label.closest(".hm").querySelector("image");
            const [cell, whole] = [label, image].map((each) => each.getBoundingClientRect());
            const context = new OffscreenCanvas(1, 1).getContext("2d");
            await image.decode();
            const [x, y] = [whole.x - cell.x - cell.width / 2, whole.y - cell.y - cell.height / 2];
            context.drawImage(image, x, y, whole.width, whole.height);
            return [...context.getImageData(0, 0, 1, 1).data.slice(0, 3)];
        }))""",
        ["✕", "◇✕", "▲1.30"],
    )
    assert 0 < sum(broken) < sum(slower) < sum(waived)
    assert max(waived) - min(waived) < 20


def test_a_heatmap_cell_shows_the_slower_of_two_inconclusive_cases(open_overview, tmp_path):
    add_run(tmp_path, [result(), result(beta=0.5)])
    add_run(tmp_path, [result(us=10.2), result(us=9.7, beta=0.5)])
    page = open_overview(compare=[("latest~1", "latest")])
    page.click("nav >> text=Comparison")
    expect(page.locator("#heatmap .heatmap-label")).to_have_text("?1.02")


def test_the_heatmap_has_room_for_the_names_of_scaled_types(open_overview, tmp_path):
    types = {"dtype": "e4m3", "out_dtype": "bf16"}
    results = [result(scaling=name, **types) for name in ("block", "block_swapped", "row", "mx")]
    add_run(tmp_path, on(results) + on(results, "second"))
    page = open_overview()
    page.set_viewport_size({"width": 360, "height": 740})
    page.click("nav >> text=Comparison")
    labels = page.locator("#heatmap .xtick > text")
    expect(labels).to_have_count(4)
    boxes = labels.evaluate_all("all => all.map((each) => each.getBoundingClientRect().toJSON())")
    assert all(one["right"] <= other["left"] for one, other in pairwise(boxes))


@pytest.mark.parametrize(
    "tab, point",
    [
        ("Comparison", "#ratios .scatterlayer .point"),
        ("Comparison", "#heatmap .heatmap-label >> text=1.30"),
        ("Comparison", "#heatmap .heatmap-label >> text=✕"),
        ("Correctness", "#margins .scatterlayer .point"),
        ("Performance", ".roofline .scatterlayer .point"),
        ("Fleet", "#timeline .scatterlayer .point"),
    ],
)
def test_one_click_on_a_point_opens_its_case(overview, tab, point):
    overview.click(f"nav >> text={tab}")
    overview.locator(point).first.hover(force=True)
    named = overview.locator(".hovertext").first.text_content()
    overview.locator(point).first.click(force=True)
    expect(overview.locator("#name")).to_contain_text("x32x64")
    assert overview.inner_text("#name") in named


def test_failures_are_grouped_by_check_and_known_issues_are_listed_separately(overview):
    overview.click("nav >> text=Correctness")
    expect(overview.locator("#failures tbody a")).to_have_text(["f32-TN-512x32x64-blas"])
    expect(overview.locator("#failures h3 .badge")).to_have_text("exact")
    expect(overview.locator("#failures .map")).to_contain_text("Rows 510 to 511, column 31, of C")
    expect(overview.locator("#known tbody a")).to_have_text(["f32-NN-7x32x64-blas"] * 2)


def test_a_waived_case_looks_different_from_a_gating_one_on_every_page(comparison):
    page = comparison
    expect(page.locator("#cases .badge[data-state=known]")).to_have_text("failing, waived")
    page.click("nav >> text=Correctness")
    expect(page.locator("#suites thead .number")).to_have_text(["pass", "fail", "waived"])
    assert page.locator("#suites tbody tr").first.inner_text().split()[-2:] == ["1", "2"]
    page.click("#known tbody a")
    expect(page.locator("#verdict")).to_have_attribute("data-state", "known")
    expect(page.locator("#verdict")).to_contain_text("Known issue: the last tile is short")
    expect(page.locator("#side-by-side .badge")).to_have_text(["fail, waived"] * 2)
    expect(page.locator("#history .legendtext").last).to_have_text("fail, waived")
    page.click("nav >> text=Cases")
    page.fill("[name=search]", "fail")
    assert sorted(page.locator("#cases .badge").all_inner_texts()) == ["fail", "fail, waived"]


def test_the_search_finds_what_the_page_prints(comparison):
    slow = next(each for each in nightly_results() if each.entry.case.name in SLOW).entry.case
    counts = {
        **{"4096 × 32 × 64": 4, "4096×32×64": 4, "4,096": 4, "m=4096": 4, "m = 64 tn": 2},
        **{"bf16, m ≤ 256": 6, "m>2048": 4, "slower": 6, "broken": 1, "gemm_slow_tile": 6},
        **{"waived": 1, "Known issue: the last tile": 1, slow.id[:4]: 1, slow.id: 1},
        # None of these may match a part of a longer number or name.
        **{"4x32x64": 0, "64x32x6": 0, "m=409": 0, "f16": 0, "64x32x64": 4, "(": 0},
        **{"tile_m=64": 0},
    }
    found = {}
    for query in counts:
        comparison.fill("[name=search]", query)
        found[query] = len(listed_cases(comparison))
    assert found == counts


def test_the_selected_sku_of_the_performance_page_is_in_its_url(overview):
    overview.click("nav >> text=Performance")
    overview.select_option("[data-views]", index=1)
    overview.reload()
    expect(overview.locator(".roofline:visible h2")).to_have_text(f"Roofline of {SMALL}")
    expect(overview.locator(".roofline:visible .scatterlayer .point")).to_have_count(28)
    overview.goto(f"{overview.url.partition('#')[0]}#view=Gone")
    expect(overview.get_by_role("alert")).to_have_text("This run timed no case on Gone.")
    expect(overview.locator(".roofline:visible")).to_have_count(0)


def test_the_performance_tables_have_every_shape_and_name_the_winner(open_overview, tmp_path):
    times = {"blas": lambda m: 10.0, "numpy": lambda m: 5.0 if m == 43 else 20.0}
    add_run(
        tmp_path,
        [result(m, us(m), backend=name) for name, us in times.items() for m in range(1, 61)],
    )
    page = open_overview()
    page.click("nav >> text=Performance")
    page.click(".shapes >> text=Next")
    expect(page.get_by_role("status")).to_have_text(
        ["26 to 50 of 60 shapes", "1 to 25 of 60 problems"]
    )
    page.fill("[name=search]", "43 × 32 × 64")
    expect(page.locator(".shapes tbody small")).to_have_text("numpy")
    cells = page.locator(".backends tbody td").all_inner_texts()
    assert cells == ["f32-NN-43x32x64", "numpy", "+100.0%", "10.0", "5.00"]
    page.click(".shapes tbody a")
    expect(page.locator("#name")).to_have_text("f32-NN-43x32x64-numpy")


def test_the_performance_page_has_both_loads_and_the_energy(open_overview, tmp_path):
    burst = result(1, 10.0)
    loaded = replace(
        burst,
        entry=burst.entry._replace(case=burst.entry.case._replace(load="sustained")),
        replicates=tuple(replace(x, samples_us=(12.0,), energy_mj=8.4) for x in burst.replicates),
    )
    add_run(tmp_path, [burst, loaded])
    page = open_overview()
    page.click("nav >> text=Performance")
    expect(page.locator(".loads tbody tr")).to_have_count(1)
    assert page.locator(".loads tbody td").all_inner_texts()[2:6] == [
        "10.0",
        "12.0",
        "1.200×",
        "8.40",
    ]
    page.click(".loads tbody a")
    expect(page.locator("#side-by-side")).to_contain_text("8.40 mJ")


def test_the_keyboard_alone_reaches_a_case(overview):
    def tab_to(text):
        for _ in range(80):
            overview.keyboard.press("Tab")
            if text in overview.evaluate("document.activeElement.textContent"):
                return overview.keyboard.press("Enter")
        pytest.fail(f"Tab never reached {text}")

    tab_to("6 cases slower")
    expect(overview.get_by_role("status")).to_have_text("6 cases")
    tab_to("Ratio")
    expect(overview.locator("th[aria-sort]")).to_have_text("Ratio")
    tab_to("bf16-NN-64x32x64")
    expect(overview.locator("#name")).to_have_text("bf16-NN-64x32x64-blas")


def test_the_theme_follows_the_system_until_it_is_chosen_and_figures_follow_it(comparison):
    paper = comparison.locator("#ratios .main-svg").first
    expect(paper).to_have_css("background-color", "rgb(255, 255, 255)")
    comparison.emulate_media(color_scheme="dark")
    expect(paper).to_have_css("background-color", "rgb(23, 28, 35)")
    comparison.click("#theme")
    comparison.reload()
    expect(paper).to_have_css("background-color", "rgb(255, 255, 255)")


def test_an_unknown_case_shows_the_table_of_all_cases(page, site):
    page.goto(f"{(site / 'case.html').as_uri()}#id=0000")
    expect(page.locator("#lost")).to_contain_text("has the case 0000")
    page.fill("[name=search]", "f32 nn 4096")
    page.click("#cases tbody a")
    expect(page.locator("#name")).to_have_text("f32-NN-4096x32x64-blas")
    page.go_back()
    expect(page.get_by_role("status")).to_have_text("1 case")


def test_a_page_whose_data_is_missing_says_so(page, site, tmp_path):
    shutil.copytree(site, tmp_path / "copy", ignore=shutil.ignore_patterns("cases-list.js"))
    page.goto((tmp_path / "copy" / "case.html").as_uri())
    expect(page.get_by_role("alert")).to_contain_text("cases-list.js is missing")
    page.goto("about:blank")
    page.errors.clear()


def test_a_served_page_follows_its_own_store_until_the_server_stops(page, tmp_path):
    command = [*FARM, "dashboard", "--serve", "--port", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    folder, store = tmp_path / "farm-dashboard", tmp_path / "farm-results"
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as server:
        try:
            page.allowed += (address := server.stdout.readline().strip(),)
            assert address.startswith("http://127.0.0.1:")
            add_run(tmp_path / "other", [result()])
            write_dashboard(folder, store=tmp_path / "other")
            page.goto(address)
            expect(page.locator("h1")).to_have_text("No runs yet.")

            shutil.rmtree(folder)
            page.goto(f"{address}fleet-20250101-000000-gone.html")
            expect(page.locator("h1")).to_contain_text("does not have the page")
            page.click("text=Show the current status")
            add_run(store, [result(outcome="crash")])
            expect(page.locator("h1")).to_contain_text("Failed: 1 case")
            assert "Failed: 1 case" in (folder / "index.html").read_text()

            server.send_signal(signal.SIGINT)
            assert server.wait(120) == 0 and "Traceback" not in server.stderr.read()
            expect(page.get_by_role("alert")).to_contain_text("The server has stopped")
            page.goto("about:blank")
            page.errors[:] = [each for each in page.errors if "Failed to load" not in str(each)]
        finally:
            server.kill()


def test_a_served_page_says_when_a_rebuild_fails(page, site):
    with serving(0) as served:
        served.publish((file.name, file.read_text()) for file in site.iterdir())
        served.problem = "cannot read the store"
        page.allowed += (served.url,)
        page.goto(f"{served.url}404.html")
        expect(page.get_by_role("alert")).to_contain_text("out of date: cannot read the store.")
        page.goto("about:blank")
