"""False alarms and detection, on made-up cards behind the real store, judge and statistics."""

import numpy as np
import pytest

from farm.workflows.compare import compare
from tests.support.simulation import ENTRIES, Farm, Noise, flagged, found, inconclusive


def ids(planted):
    return {entry.case.id for entry in planted}


def test_paired_runs_of_an_unchanged_system_flag_nothing(tmp_path):
    farm = Farm(tmp_path, noise=Noise(drift=0.05))
    for _ in range(10):
        (comparison,) = farm.submit({}, {})
        assert not flagged(comparison) and inconclusive(comparison) <= 0.05
        assert comparison.exit_code == 0


@pytest.mark.parametrize("noise", [Noise(), Noise(setup=0.01, drift=0.03)], ids=["H100", "1%"])
def test_paired_runs_find_three_percent(tmp_path, noise):
    farm, hits = Farm(tmp_path, noise=noise), []
    for _ in range(3):
        planted = farm.tenth(0.03)
        (comparison,) = farm.submit({}, planted)
        assert flagged(comparison) <= ids(planted) and inconclusive(comparison) <= 0.05
        assert (comparison.cases.query("verdict == 'slower'")["visits"] >= 4).all()
        hits += found(comparison, planted)
    assert np.mean(hits) >= 0.95


def test_processes_that_differ_more_than_expected_raise_no_alarm(tmp_path):
    (comparison,) = Farm(tmp_path, noise=Noise(process=0.015)).submit({}, {})
    assert not flagged(comparison)


@pytest.mark.parametrize("baseline", [None, "latest~1"], ids=["compare", "submit"])
def test_separate_runs_flag_nothing_unchanged_and_find_six_percent(tmp_path, baseline):
    def against(earlier, planted):
        made = farm.submit(planted, baseline=baseline and earlier)
        return made[0] if baseline else compare(earlier, "latest", store=tmp_path)

    farm, hits = Farm(tmp_path), []
    farm.submit()
    for _ in range(10):
        comparison = against("latest~1", {})
        assert not flagged(comparison) and inconclusive(comparison) <= 0.1
    for day in range(2, 7):
        planted = farm.tenth(0.06)
        comparison = against(f"202601{day:02}", planted)
        assert flagged(comparison) <= ids(planted)
        hits += found(comparison, planted)
    assert np.mean(hits) >= 0.95


@pytest.mark.parametrize("driver", ["580", "590"])
def test_cards_three_percent_off_raise_no_alarm_and_hide_no_large_slowdown(tmp_path, driver):
    farm = Farm(tmp_path)
    farm.submit(speed=0.97)
    planted = farm.tenth(0.15)
    (comparison,) = farm.submit(planted, baseline="latest", card="GPU-1", speed=1.03, driver=driver)
    assert flagged(comparison) == ids(planted)
    assert "same" not in set(comparison.cases["verdict"])
    assert any("different cards" in finding.text for finding in comparison.findings)
    # Measuring the others again could not have settled them.
    assert len(farm.crew.visits[1]) < len(ENTRIES) / 4


def test_a_slow_day_is_told_from_a_slow_library_but_never_excuses_a_driver(tmp_path):
    farm = Farm(tmp_path, noise=Noise(two_speeds=0, spikes=0))
    farm.submit()
    planted = farm.tenth(0.1)
    farm.submit(planted, speed=1.08)
    slow_day = compare("latest~1", "latest", store=tmp_path)
    assert flagged(slow_day) == ids(planted) and inconclusive(slow_day) == 0.9
    assert "the card itself" in slow_day.findings[-1].text and "+8.0%" in slow_day.findings[-1].text

    farm.submit(speed=1.08, driver="590")
    new_driver = compare("20260102", "driver=590", store=tmp_path)
    assert (new_driver.cases["verdict"] == "slower").all()
    assert "the calibration's time moved too, by +8.0%" in new_driver.findings[0].text


def test_a_fast_day_does_not_pass_a_slow_library_as_the_same(tmp_path):
    farm = Farm(tmp_path)
    farm.submit()
    farm.submit(dict.fromkeys(ENTRIES, 1.05), speed=1 / 1.05)
    assert inconclusive(compare("latest~1", "latest", store=tmp_path)) == 1


def test_the_budget_goes_to_the_worst_and_the_rest_are_still_judged(tmp_path):
    farm = Farm(tmp_path, entries=ENTRIES[:40], noise=Noise(two_speeds=0, spikes=0))
    planted = {entry: 1.2 + number / 10 for number, entry in enumerate(ENTRIES[:10])}
    # A case takes 2 s in the two environments, and needs four visits.
    (comparison,) = farm.submit({}, planted, budget_s=25)
    assert farm.crew.visits[1] == ENTRIES[9:6:-1]
    assert all(found(comparison, planted))

    (comparison,) = farm.submit({}, planted, budget_s=0)
    assert len(farm.crew.visits) == 1 and all(found(comparison, planted))
    assert "suspects short of fresh set-ups" in farm.judge.notes[0]


def test_more_runs_on_each_side_find_a_smaller_slowdown(tmp_path):
    farm = Farm(tmp_path, noise=Noise(two_speeds=0, spikes=0))
    planted = farm.tenth(0.03)
    for _ in range(4):
        farm.submit()
        farm.submit(planted, driver="590")
    one, all_four = (
        np.mean(found(compare(f"driver=580{term}", f"driver=590{term}", store=tmp_path), planted))
        for term in (",latest", "")
    )
    assert one < 0.5 and all_four >= 0.95
