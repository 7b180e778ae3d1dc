"""Tests the rates of false alarms and of detection on simulated GPUs."""

import numpy as np
import pandas as pd
import pytest

from farm.workflows.compare import compare
from tests.support.simulation import (
    ENTRIES,
    Farm,
    InMemoryFarm,
    Noise,
    detected,
    flagged,
    inconclusive,
)


def ids(planted):
    return {entry.case.id for entry in planted}


@pytest.mark.parametrize("paired", [True, False], ids=["paired", "separate"])
def test_the_store_and_the_confirmer_give_the_same_results_as_runs_in_memory(tmp_path, paired):
    stored, in_memory = Farm(tmp_path), InMemoryFarm()
    planted = stored.slow_a_tenth(0.06)
    assert in_memory.slow_a_tenth(0.06) == planted
    if paired:
        (expected,), actual = stored.submit({}, planted), in_memory.submit({}, planted)
    else:
        stored.submit()
        in_memory.submit()
        (expected,) = stored.submit(planted, baseline="latest~1")
        actual = in_memory.submit(planted, baseline=in_memory.history[-1])
    pd.testing.assert_frame_equal(actual.cases, expected.cases, check_exact=True)
    assert flagged(expected) <= ids(planted) and np.mean(detected(expected, planted)) >= 0.95
    assert len(stored.timer.rounds) > 4


def test_paired_runs_of_an_unchanged_system_flag_nothing():
    farm = InMemoryFarm(noise=Noise(drift=0.05))
    for _ in range(10):
        comparison = farm.submit({}, {})
        assert not flagged(comparison) and inconclusive(comparison) <= 0.05
        assert comparison.exit_code == 0


@pytest.mark.parametrize("noise", [Noise(), Noise(replicate=0.01, drift=0.03)], ids=["H100", "1%"])
def test_paired_runs_find_three_percent(noise):
    farm, hits = InMemoryFarm(noise=noise), []
    for _ in range(3):
        planted = farm.slow_a_tenth(0.03)
        comparison = farm.submit({}, planted)
        assert flagged(comparison) <= ids(planted) and inconclusive(comparison) <= 0.05
        assert (comparison.cases.query("verdict == 'slower'")["visits"] >= 4).all()
        hits += detected(comparison, planted)
    assert np.mean(hits) >= 0.95


def test_at_a_threshold_of_one_percent_paired_runs_find_one_and_a_half():
    farm, hits = InMemoryFarm(entries=ENTRIES[:100]), []
    for _ in range(2):
        planted = farm.slow_a_tenth(0.015)
        comparison = farm.submit({}, planted, threshold=0.01)
        assert flagged(comparison) <= ids(planted) and inconclusive(comparison) <= 0.05
        hits += detected(comparison, planted)
    assert np.mean(hits) >= 0.9


def test_repeated_looks_seldom_call_a_change_of_exactly_the_threshold_the_same():
    """The noise is what the analysis assumes. With a 90% interval at each look, 9% would pass."""
    farm = InMemoryFarm(noise=Noise(replicate=0.005, two_speeds=0, spikes=0))
    comparison = farm.submit({}, dict.fromkeys(ENTRIES, 1.01), threshold=0.01)
    confirmed = comparison.cases.query("visits > 1")
    assert len(confirmed) > 250 and (confirmed["verdict"] == "same").mean() <= 0.05


def test_a_verdict_does_not_depend_on_the_rule_that_ended_the_confirmations(tmp_path, monkeypatch):
    """A stored run may have stopped each suspect as soon as the usual tests had decided it."""
    farm = Farm(tmp_path, entries=ENTRIES[:60], noise=Noise(replicate=0.007))
    with monkeypatch.context() as patch:
        patch.setattr("farm.analysis.compare.times.speed._SETTLED_CONFIDENCE", 0.90)
        patch.setattr("farm.analysis.compare.times.speed._EARLY_LOOK_SHARE", 1)
        (then,) = farm.submit({}, farm.slow_a_tenth(0.025))
    now = compare("latest,environment=a", "latest,environment=b", store=tmp_path)
    assert flagged(then) and not now.cases["settled"].all()
    assert now.cases["verdict"].tolist() == then.cases["verdict"].tolist()


def test_a_clear_slowdown_is_decided_after_two_confirmations(tmp_path):
    farm = Farm(tmp_path, entries=ENTRIES[:30], noise=Noise(two_speeds=0, spikes=0))
    clear, slight = ENTRIES[:2]
    (comparison,) = farm.submit({}, {clear: 1.3, slight: 1.03})
    assert flagged(comparison) == ids([clear, slight])
    assert [sum(x in each for each in farm.timer.rounds[1:]) for x in (clear, slight)] == [2, 4]


def test_processes_that_differ_more_than_expected_raise_no_alarm():
    assert not flagged(InMemoryFarm(noise=Noise(process=0.015)).submit({}, {}))


@pytest.mark.parametrize("confirm", [False, True], ids=["compare", "submit"])
def test_separate_runs_flag_nothing_unchanged_and_find_six_percent(confirm):
    farm, hits = InMemoryFarm(), []
    farm.submit()
    for _ in range(10):
        comparison = farm.submit(baseline=farm.history[-1], confirm=confirm)
        assert not flagged(comparison) and inconclusive(comparison) <= 0.1
    for baseline in farm.history[:5]:
        planted = farm.slow_a_tenth(0.06)
        comparison = farm.submit(planted, baseline=baseline, confirm=confirm)
        assert flagged(comparison) <= ids(planted)
        hits += detected(comparison, planted)
    assert np.mean(hits) >= 0.95


def test_gpus_within_a_stated_offset_raise_no_alarm_and_hide_no_large_slowdown(tmp_path):
    farm = Farm(tmp_path)
    farm.submit(speed=0.97)
    planted = farm.slow_a_tenth(0.15)
    (comparison,) = farm.submit(
        planted, baseline="latest", device="GPU-1", speed=1.03, driver="590", card_offset=0.031
    )
    assert flagged(comparison) == ids(planted)
    assert "same" not in set(comparison.cases["verdict"])
    assert any("different devices" in finding.text for finding in comparison.findings)
    # The other cases are not measured again, because that could not decide them.
    assert len(farm.timer.rounds[1]) < len(ENTRIES) / 4


@pytest.mark.parametrize("driver", ["580", "590"])
def test_gpus_whose_calibrations_differ_raise_no_alarm_and_hide_no_large_slowdown(tmp_path, driver):
    farm = Farm(tmp_path)
    farm.submit(speed=0.97)
    planted = farm.slow_a_tenth(0.2)
    (comparison,) = farm.submit(
        planted, baseline="latest", device="GPU-1", speed=1.03, driver=driver
    )
    assert flagged(comparison) == ids(planted)
    assert (inconclusive(comparison) <= 0.05) == (driver == "580")
    # With a new driver, the baseline cannot be rebuilt, and the slower calibration is unexplained.
    slower = comparison.cases.query("verdict == 'slower'")
    assert set(slower["remeasured"]) == {driver == "580"}
    assert any("or the software could be" in gap for gap in comparison.gaps) == (driver == "590")
    assert any("it needs driver 580" in note for note in farm.confirmer.notes) == (driver == "590")


@pytest.mark.parametrize("cause", ["the software", "the GPU"])
def test_measuring_the_baseline_again_finds_the_cause_of_a_broad_slowdown(tmp_path, cause):
    farm = Farm(tmp_path)
    farm.submit()
    factors, speed = (dict.fromkeys(ENTRIES, 1.04), 1) if cause == "the software" else ({}, 1.04)
    (comparison,) = farm.submit(
        factors, baseline="latest", device="GPU-1", speed=speed, calibration=1
    )
    assert comparison.exit_code == (1 if cause == "the software" else 0)
    assert 40 <= comparison.cases["remeasured"].sum() <= 60
    assert compare("latest~1", "latest", store=tmp_path).headline == comparison.headline


def test_a_slow_gpu_is_not_blamed_on_the_library_but_never_excuses_a_new_driver(tmp_path):
    farm = Farm(tmp_path, noise=Noise(two_speeds=0, spikes=0))
    farm.submit()
    planted = farm.slow_a_tenth(0.1)
    farm.submit(planted, speed=1.08)
    slow_gpu = compare("latest~1", "latest", store=tmp_path)
    assert flagged(slow_gpu) == ids(planted) and inconclusive(slow_gpu) == 0.9
    text = slow_gpu.findings[-1].text
    assert "the device's own speed differed" in text and "+8.0%" in text

    farm.submit(speed=1.08, driver="590")
    new_driver = compare("20260102", "driver=590", store=tmp_path)
    assert (new_driver.cases["verdict"] == "slower").all()
    assert "the calibration time also changed, by +8.0%" in new_driver.findings[0].text


def test_a_fast_gpu_does_not_make_a_slow_library_count_as_the_same(tmp_path):
    farm = Farm(tmp_path)
    farm.submit()
    farm.submit(dict.fromkeys(ENTRIES, 1.05), speed=1 / 1.05)
    assert inconclusive(compare("latest~1", "latest", store=tmp_path)) == 1


def test_the_budget_goes_to_the_worst_suspects_and_the_rest_are_still_judged(tmp_path):
    farm = Farm(tmp_path, entries=ENTRIES[:40], noise=Noise(two_speeds=0, spikes=0))
    planted = {entry: 1.2 + number / 10 for number, entry in enumerate(ENTRIES[:10])}
    # A case takes 2 s in the two environments and needs two confirmations, so three cases fit. The
    # budget also counts real time, and 15.9 s leave as much as possible for a slow machine.
    (comparison,) = farm.submit({}, planted, budget_s=15.9)
    assert farm.timer.rounds[1] == ENTRIES[9:6:-1]
    assert all(detected(comparison, planted))

    (comparison,) = farm.submit({}, planted, budget_s=0)
    assert len(farm.timer.rounds) == 1 and all(detected(comparison, planted))
    assert "10 suspects not confirmed" in farm.confirmer.notes[0]


def test_more_runs_on_each_side_find_a_smaller_slowdown(tmp_path):
    def detection_rate(term):
        comparison = compare(f"driver=580{term}", f"driver=590{term}", store=tmp_path)
        return np.mean(detected(comparison, planted))

    farm = Farm(tmp_path, noise=Noise(two_speeds=0, spikes=0))
    planted = farm.slow_a_tenth(0.03)
    for _ in range(4):
        farm.submit()
        farm.submit(planted, driver="590")
    assert detection_rate(",latest") < 0.5 and detection_rate("") >= 0.95
