"""Tests comparisons between different GPUs of one SKU.

`nightlies/` holds real runs of jobs/nightly.toml with unchanged software, each on another GPU. It
has only the columns that a comparison reads, and its numbers are rounded.
"""

import json
from pathlib import Path

import pytest

from benchmarks.other_gpus import largest_shift_of_parts, sides, slowed, trial
from farm.analysis.compare.comparison import compare_sides
from farm.model.rules.known_issue import KnownIssue
from farm.model.rules.verdict import Criteria
from farm.store.location import Store
from farm.store.manifests import list_runs
from farm.workflows.compare import compare
from farm.workflows.qualify import qualify
from farm.workflows.status import status as farm_status
from tests.support.commands import invoke
from tests.support.comparisons import add_run, on, result, verdicts

NIGHTLIES = Path(__file__).with_name("nightlies")


def runs_of(sku):
    return [run for run in list_runs(Store(NIGHTLIES)) if sku in min(run.skus)]


@pytest.mark.parametrize(
    "sku, base, candidate, history",
    [
        ("H200", 0, 1, ()),
        ("H200", 1, 0, ()),
        ("H100", 1, 3, ()),
        ("H100", 1, 0, (2, 3)),
        ("H100", 2, 3, (0, 1)),
    ],
)
def test_real_gpus_pass_and_planted_slowdowns_are_found(sku, base, candidate, history):
    runs = runs_of(sku)
    found = trial(*sides(NIGHTLIES, runs[base], runs[candidate], [runs[i] for i in history]), 0)
    assert (found["exit code"], found["flagged"]) == (0, 0) and found["judged"] >= 0.95
    assert found["20% found"] >= 0.95 and found["3% in 60% found"] and found["3% in 90% found"]
    assert found["median limit"] <= found["median detectable"] <= (0.05 if history else 0.0901)


def test_no_part_of_a_real_run_is_slower_as_a_whole():
    """A small job has few kinds of case, whose median moves more than that of the nightly."""
    runs = runs_of("H100")
    cases = compare_sides(*sides(NIGHTLIES, runs[1], runs[3], ()), Criteria()).cases
    assert 0.5 < largest_shift_of_parts(cases) < 1


def test_a_broad_slowdown_is_one_finding_that_a_threshold_or_a_known_issue_can_allow():
    old, new = sides(NIGHTLIES, *runs_of("H100")[:2], ())
    new, issues = slowed(new, new.rows, 1.03), new.runs[0].known_issues
    found = compare_sides(old, new, Criteria(), issues)
    (finding,) = (each for each in found.findings if each.gates)
    assert (finding.flag, found.exit_code) == ("run_slower", 1)
    assert finding.cause == (
        "the median of 2,661 cases changed by +2.7%, and the limit for a whole run is 1.4%"
    )
    assert compare_sides(old, new, Criteria(threshold=0.05), issues).exit_code == 0
    known = KnownIssue("a slow driver", ("slower",), driver="580")
    assert compare_sides(old, new, Criteria(), [*issues, known]).exit_code == 0


def test_every_report_states_the_limit():
    store = NIGHTLIES
    first, second, third, fourth = (run.run_id for run in runs_of("H100")[:4])
    text = invoke("compare", first, second, "--store", store).stdout
    assert "no slowdown above 9.0% in a typical case" in text.splitlines()[-1]
    assert "unchanged software on 2 more GPUs" in text and "or slowdowns" not in text
    later = json.loads(
        invoke("compare", third, fourth, "--store", store, "--format", "json").stdout
    )
    assert (later["limits"]["median"], later["limits"]["gpus"]) == (pytest.approx(0.049), 3)
    junit = invoke("compare", third, fourth, "--store", store, "--format", "junit").stdout
    assert "different GPUs: no slowdown above 4.9%" in junit


def night(folder, gpu, times=(5.0,), driver="580.1", **changes):
    """Store a run with one short case per time. Each case has a kernel of its own."""
    results = [result(m, us, **{"kernel": f"k{m}"} | changes) for m, us in enumerate(times, 1)]
    return add_run(folder, on(results, card=f"GPU-{gpu}", driver=driver))


def latest(folder):
    return compare("latest~1", "latest", store=folder)


def test_the_gate_and_the_dashboard_state_the_limit_and_a_policy_demands_one(tmp_path, write_job):
    def gate(lines=""):
        policy = 'skus = "H100"\nbaseline = "driver=580.1"\ncandidate = "latest"\n'
        return qualify(write_job(policy + lines, "policy.toml"), store=tmp_path)

    night(tmp_path, 0)
    night(tmp_path, 1, driver="590")
    assert gate().exit_code == 0 and gate().headline.endswith("shows no slowdown above 9.0%.")
    headline = farm_status(store=tmp_path).headline
    assert (
        headline == "Passed: no failures. Between different GPUs, there is no slowdown above 9.0%."
    )
    demanding = gate('compare.max_limit = "5%"')
    assert demanding.exit_code == 3 and "limit is up to 9.0%" in demanding.skus[0].reasons[0]
    for gpu, driver in ((2, "580.1"), (3, "580.1"), (4, "590")):
        night(tmp_path, gpu, driver=driver)
    assert gate('compare.max_limit = "5%"').exit_code == 0


def test_history_narrows_the_limit_of_a_steady_case_and_widens_that_of_an_unsteady_one(tmp_path):
    for gpu, unsteady in enumerate((5.0, 5.6, 5.0)):
        night(tmp_path, gpu, (5.0, unsteady, 5.0, 5.0))
    night(tmp_path, 3, (5.35, 5.6, 5.0, 5.2))
    assert verdicts(latest(tmp_path)) == {
        1: "slower",
        2: "inconclusive",
        3: "same",
        4: "inconclusive",
    }


def test_a_slowdown_that_lasts_is_not_learned_as_a_difference_between_gpus(tmp_path):
    good = night(tmp_path, 0, (5.0, 5.0, 5.0))
    for gpu in (1, 2, 3):
        night(tmp_path, gpu, (6.0, 5.0, 5.0))
    assert verdicts(compare(good, "latest", store=tmp_path)) == {1: "slower", 2: "same", 3: "same"}


def test_runs_with_other_software_teach_nothing_about_the_gpus(tmp_path):
    for gpu, us in enumerate((5.0, 7.0, 5.0, 5.0)):
        night(tmp_path, gpu, (us, 5.0, 5.0), driver=f"58{gpu}")
    assert latest(tmp_path).cases["limit"].tolist() == pytest.approx([0.09] * 3)


@pytest.mark.parametrize("change", [{"kernel": "new"}, {"grid": 8}])
def test_a_changed_kernel_passes_only_if_it_is_within_the_threshold(tmp_path, change):
    night(tmp_path, 0, (5.0, 5.0))
    night(tmp_path, 1, (5.05, 5.2), **change)
    assert verdicts(latest(tmp_path)) == {1: "same", 2: "inconclusive"}
    assert "a different kernel seems slower" in latest(tmp_path).findings[0].cause
    night(tmp_path, 2, (5.05, 5.4), **change)
    assert set(verdicts(latest(tmp_path)).values()) == {"same"}


def test_host_time_is_not_judged_across_machines(tmp_path):
    night(tmp_path, 0, host=10)
    night(tmp_path, 1, host=50)
    assert latest(tmp_path).exit_code == 0 and latest(tmp_path).cases["host_ratio"].isna().all()


def test_a_card_offset_that_the_user_sets_replaces_the_spread(tmp_path):
    night(tmp_path, 0, (5.0, 5.0))
    results = [result(1, 5.0, kernel="k1"), result(2, 5.35, kernel="k2")]
    add_run(tmp_path, on(results, card="GPU-1"), criteria=Criteria(card_offset=0.002))
    assert verdicts(latest(tmp_path)) == {1: "same", 2: "slower"}


def test_one_faulty_gpu_in_the_history_hides_no_slowdown(tmp_path):
    for gpu, us in enumerate((6.5, 5.0, 5.0, 6.0)):
        night(tmp_path, gpu, (us, 5.0, 5.0))
    assert verdicts(latest(tmp_path))[1] == "slower"


@pytest.mark.parametrize(
    "slowdown, calibration, driver, verdict, code",
    [
        (1.058, 105.8, "580.1", "same", 0),
        (1.058, 105.8, "590", "same", 3),
        (1.08, 101.2, "580.1", "slower", 1),
        (1.3, 130, "580.1", "inconclusive", 3),
        (1.3, 130, "590", "slower", 1),
    ],
)
def test_the_calibration_excuses_only_what_a_healthy_gpu_explains(
    tmp_path, slowdown, calibration, driver, verdict, code
):
    times = [10.0 + m for m in range(20)]
    night(tmp_path, 0, times)
    night(tmp_path, 1, [slowdown * us for us in times], driver, calibration=calibration)
    found = latest(tmp_path)
    assert (set(verdicts(found).values()), found.exit_code) == ({verdict}, code)
    assert "20 timed on different GPUs" in found.tally
    state = farm_status(store=tmp_path).state
    assert state == {0: "pass", 1: "regressed", 3: "incomplete"}[code]


@pytest.mark.parametrize("kernel, learns", [("gemm", True), ("unnamed", False)])
def test_a_new_case_learns_only_from_cases_with_the_same_named_kernel(tmp_path, kernel, learns):
    for gpu in range(5):
        night(tmp_path, gpu, (5.0,) * (3 if gpu < 3 else 4), kernel=kernel)
    assert (latest(tmp_path).cases["limit"].max() < 0.089) == learns
