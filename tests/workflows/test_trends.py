"""Tests that `history` and `fleet` find planted changes, and find none in noise."""

import numpy as np
import pytest

from farm.analysis.history.change_points import find_changes
from farm.workflows.trends import fleet, history
from tests.support.comparisons import add_run, on, result
from tests.support.simulation import ENTRIES, Farm

DAYS = np.arange(60)


def changes(signal, seed):
    noise = 0.003 * np.random.default_rng(seed).standard_t(4, len(signal))
    return find_changes(signal + noise, 0.003, threshold=0.02, false_alarm_rate=0.005 / 300)


def test_noise_with_heavy_tails_and_one_outlier_anywhere_has_no_change():
    assert not any(changes(0.5 * (seed % len(DAYS) == DAYS), seed) for seed in range(1000))


@pytest.mark.parametrize(
    "signal, expected",
    [
        (0.04 * (DAYS >= 25), [(24, 25, 0.04)]),
        (0.05 * (DAYS >= 58), [(57, 58, 0.05)]),
        (0.1 * (DAYS >= 10) - 0.1 * (DAYS >= 30), [(9, 10, 0.1), (29, 30, -0.1)]),
        (0.001 * DAYS, [(0, 59, 0.059)]),
        (0.001 * DAYS + 0.2 * (DAYS >= 40), [(0, 59, 0.059), (39, 40, 0.2)]),
        (0.01 * (DAYS >= 25), []),
        (np.array([0, 0, 0.1, 0.1]), [(1, 2, 0.1)]),
    ],
    ids=["step", "late step", "and back", "drift", "drift and step", "too small", "four runs"],
)
def test_steps_and_drift_are_found_at_the_right_runs(signal, expected):
    def is_correct(found):
        return len(found) == len(expected) and all(
            got[:2] == wanted[:2] and abs(got.size - wanted[2]) < 0.015
            for got, wanted in zip(found, expected, strict=True)
        )

    assert np.mean([is_correct(changes(signal, seed)) for seed in range(100)]) >= 0.9


def test_history_names_what_changed_at_a_step_and_shows_a_drift(tmp_path):
    farm = Farm(tmp_path, entries=ENTRIES[::3])
    stepping = [
        entry for entry in farm.entries if entry.case.dtype == "bf16" and entry.case.m <= 64
    ]
    drifting = farm.entries[0]
    for day in range(16):
        factors = dict.fromkeys(stepping, 1.1 if day >= 9 else 1) | {drifting: 1.006**day}
        farm.submit(factors, driver="590" if day >= 9 else "580")
    step, drift = history(store=tmp_path).events
    assert set(step.ratios) == {entry.case.id for entry in stepping}
    assert (step.before[:8], step.after[:8], step.where) == ("20260110", "20260111", "bf16, m ≤ 64")
    assert [(d.field, d.base, d.candidate) for d in step.differences] == [
        ("driver_version", "580", "590")
    ]
    assert drift.ratios == {drifting.case.id: pytest.approx(1.006**15, abs=0.015)}
    assert "drifted slower" in drift.text
    short = history(store=tmp_path, most_runs=3)
    assert (short.events, short.too_short) == ([], len(farm.entries))


def survey(folder, speeds, digests=(), shared=True):
    """Add one run per GPU, and return the remarks on each GPU that has any."""
    for number, speed in enumerate(speeds):
        digest = dict(enumerate(digests)).get(number, 1)
        sizes = range(1, 9) if shared else [number + 1]
        cases = [result(m, m * speed, digest=digest, calibration=100 * speed) for m in sizes]
        add_run(folder, on(cases, card=f"GPU-{number}"))
    return {device.uuid: device.remarks for device in fleet(store=folder) if device.remarks}


@pytest.mark.parametrize("shared", [True, False], ids=["by cases", "by calibration"])
@pytest.mark.parametrize(
    "speeds, slow",
    [
        ([1.0, 1.004, 0.997, 1.05, 1.001, 1.0], ["GPU-3"]),
        ([0.97, 0.98, 1.0, 1.01, 1.02, 1.03], []),
        ([0.975, 1.025], []),
        ([1.1, 1.0], ["GPU-0"]),
        ([5.0], []),
    ],
)
def test_a_gpu_that_is_slower_than_its_peers_is_reported(tmp_path, speeds, slow, shared):
    assert survey(tmp_path, speeds, shared=shared) == {
        uuid: ["slower than the others"] for uuid in slow
    }


@pytest.mark.parametrize(
    "digests, outliers", [([1, 2, 1], ["GPU-1"]), ([1, 2], ["GPU-0", "GPU-1"])]
)
def test_a_gpu_with_different_output_bits_is_reported(tmp_path, digests, outliers):
    assert survey(tmp_path, [1] * len(digests), digests) == {
        uuid: ["different output bits in 8 cases"] for uuid in outliers
    }


def test_gpus_with_other_software_or_of_other_skus_are_not_peers(tmp_path):
    add_run(tmp_path, [result(m) for m in range(1, 9)])
    other = [result(m, 20, digest=2, calibration=200) for m in range(1, 9)]
    add_run(tmp_path, on(other, card="GPU-1", driver="590"))
    add_run(tmp_path, on(other, card="GPU-2", sku="L4"))
    assert [device.remarks for device in fleet(store=tmp_path)] == [[], [], []]


def test_a_gpu_that_fails_what_another_passes_is_reported(tmp_path):
    for uuid, outcome in (("GPU-0", "pass"), ("GPU-1", "exact")):
        add_run(tmp_path, on([result(1, outcome=outcome), result(2, outcome="crash")], card=uuid))
    remarks = {device.uuid: device.remarks for device in fleet(store=tmp_path)}
    assert remarks == {"GPU-0": [], "GPU-1": ["fails 1 case that another device passes"]}


def test_a_change_in_the_newest_run_alone_is_counted_but_is_not_a_step(tmp_path):
    for us in (10, 10, 10, 10, 15):
        add_run(tmp_path, [result(1, us), result(2)])
    found = history(store=tmp_path)
    assert (found.events, found.out_of_line) == ([], 1)


@pytest.mark.parametrize("before, count", [("old", 1), ("unnamed", 0)])
def test_a_driver_that_starts_to_name_kernels_has_not_changed_them(tmp_path, before, count):
    for us, kernel in [(10, before)] * 4 + [(15, "new")] * 4:
        add_run(tmp_path, [result(1, us, kernel=kernel), result(2)])
    (event,) = history(store=tmp_path).events
    assert event.other_kernels == count
