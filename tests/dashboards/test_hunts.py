"""Tests the Hunts page, in a store that has hunts and no run."""

from datetime import UTC, datetime

from playwright.sync_api import expect

from farm.model.rules.decision import Decision
from farm.model.run.hunt_record import Goal, HuntRecord
from farm.store.hunts import write_hunt
from farm.store.location import Store
from tests.support.rows import make_result


def add_hunt(store, day, kernels, goal=Goal.FAULTS):
    fingerprint, started = make_result().fingerprint, datetime(2026, 1, day, tzinfo=UTC)
    fields = "<b>job</b>", goal, day, [fingerprint], 60.0, 1000, 3, Decision.PASS, "Nothing found."
    rows = [{"device_name": fingerprint.device.device_name, "kernel": each} for each in kernels]
    write_hunt(store, HuntRecord(f"hunt-{day}", started, *fields), rows)


def test_coverage_counts_each_checked_kernel_once(open_overview, tmp_path, caplog):
    store = Store(tmp_path)
    for day, kernels in enumerate(("abc", "bcde", "z", "a"), 1):
        add_hunt(store, day, kernels)
    add_hunt(store, 5, "xy", Goal.SLOWDOWNS)
    store.hunt_file("hunt-3.parquet").write_text("damaged")
    page = open_overview()
    assert "hunt-3.parquet is missing or damaged" in caplog.text
    page.get_by_role("link", name="Hunts", exact=True).click()
    expect(page.get_by_text("have checked 5 kernels on Made-up GPU")).to_be_visible()
    expect(page.locator("#hunts td:nth-child(6)")).to_have_text(["\N{EN DASH}", "0", "2", "3"])
    expect(page.locator("#hunts td").first).to_contain_text("<b>job</b>, for slowdowns")
    expect(page.locator("#coverage .points path")).to_have_count(3)
