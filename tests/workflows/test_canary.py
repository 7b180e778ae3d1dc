"""Tests runs in which one SKU has two drivers, or a suite ran on every GPU."""

from dataclasses import replace

import pytest

from farm.model.run.fleet import Coverage, Target
from farm.store.location import Store
from farm.store.manifests import list_runs
from farm.workflows._load.run_comparisons import compare_run, load_baseline
from farm.workflows.compare import compare
from farm.workflows.trends import history
from tests.support.comparisons import SKU, add_run, on, result, verdicts

COVERAGE = Coverage((Target(SKU, "580.9"), Target(SKU, "580.10")))


def fleet_run(folder, canary_times, usual_times=(10, 10, 10), **fields):
    """Store a run on two GPUs. The canary has the newer driver, although its text sorts first."""
    results = [
        each
        for gpu, driver, times in (
            ("GPU-0", "580.9", usual_times),
            ("GPU-1", "580.10", canary_times),
        )
        for each in on([result(m, us) for m, us in enumerate(times, 1)], card=gpu, driver=driver)
    ]
    return add_run(folder, results, coverage=COVERAGE, **fields)


def latest_comparisons(folder):
    run = list_runs(Store(folder))[-1]
    return compare_run(Store(folder), run, load_baseline(Store(folder), run))


def test_a_canary_is_slower_only_beyond_what_another_gpu_could_explain(tmp_path):
    fleet_run(tmp_path, (10, 11.2, 12))
    (comparison,) = latest_comparisons(tmp_path)
    assert verdicts(comparison) == {1: "same", 2: "inconclusive", 3: "slower"}
    assert comparison.cases["limit"][0] == pytest.approx(0.14)
    assert comparison.of_canary and not comparison.cases["paired"].any()
    assert comparison.candidate.selector.endswith("driver=580.10") and not comparison.warnings


def test_a_healthy_canary_does_not_fail_the_run(tmp_path):
    fleet_run(tmp_path, (10.2, 9.9, 10))
    assert [each.exit_code for each in latest_comparisons(tmp_path)] == [0]


def test_the_baseline_is_compared_only_with_the_usual_driver(tmp_path):
    fleet_run(tmp_path, (20, 20, 20))
    fleet_run(tmp_path, (10, 10, 30), (10, 12, 10), baseline="latest")
    tonight, canary = latest_comparisons(tmp_path)
    assert verdicts(tonight) == {1: "same", 2: "slower", 3: "same"}
    assert verdicts(canary)[3] == "slower"


def test_rows_that_one_driver_lacks_are_not_hidden_by_the_others(tmp_path):
    complete, cut = fleet_run(tmp_path, (10, 10, 10)), fleet_run(tmp_path, (10,))
    comparison = compare(complete, cut, store=tmp_path)
    assert comparison.exit_code == 3
    assert f"run {cut} lacks 2 of 6 planned rows" in comparison.headline


def test_the_history_has_one_point_per_run_and_none_from_a_canary(tmp_path):
    for day in range(12):
        gpus = {"GPU-0": 10, "GPU-1": 10.1, "GPU-2": 14}
        results = [
            replace(each, target=Target(SKU, "580.1", gpu))
            for gpu, us in gpus.items()
            for each in on([result(1, us), result(2, us * (1.3 if day > 5 else 1))], card=gpu)
        ]
        canary = on([result(1, 30), result(2, 30)], card="GPU-9", driver="590") if day > 8 else []
        add_run(tmp_path, results + canary)
    (event,) = history(store=tmp_path).events
    assert event.after.startswith("20260107")
    assert event.text.startswith("1 case became slower by 30")


def test_a_failure_on_both_drivers_is_not_blamed_on_the_canary(tmp_path):
    cases = [result(1), result(2, outcome="exact")]
    results = on(cases, driver="580.9") + on(cases, card="GPU-1", driver="580.10")
    add_run(tmp_path, results, coverage=COVERAGE)
    assert [each.exit_code for each in latest_comparisons(tmp_path)] == [0]
