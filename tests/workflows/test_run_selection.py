"""Tests which runs the selectors of a comparison choose, and how several runs are pooled."""

import pytest

from farm.model.errors import UserError
from farm.model.rules.known_issue import KnownIssue
from farm.model.rules.verdict import Criteria
from farm.model.run.settings import Settings
from farm.store.location import Store
from farm.workflows._load.run_selection import RunSelector
from farm.workflows.compare import compare
from farm.workflows.results import label_run, later_pins, load_results
from tests.support.comparisons import add_run, on, result, verdicts
from tests.support.rows import make_manifest

CASES = [result(1), result(2)]


def run_ids(side):
    return [run.run_id for run in side.runs]


def test_the_baseline_counts_back_through_complete_unfiltered_submits_of_the_same_job(tmp_path):
    older, previous = add_run(tmp_path, CASES), add_run(tmp_path, CASES)
    for unsuitable in (
        {"job": "other"},
        {"command": "hunt"},
        {"keywords": "f16"},
        {"param_mask": "0x1"},
        {"settings": Settings(time=False)},
        {"suites": make_manifest(rows=9).suites},
    ):
        add_run(tmp_path, CASES, **unsuitable)
    add_run(tmp_path, on(CASES, sku="L4"))
    latest = add_run(tmp_path, CASES)
    for back, expected in ((1, previous), (2, older)):
        assert run_ids(compare(f"latest~{back}", "latest", store=tmp_path).base) == [expected]
    with pytest.raises(UserError, match=f'job "job" has 2 before the candidate.*{latest}'):
        compare("latest~3", "latest", store=tmp_path)

    add_run(tmp_path, CASES, keywords="f16")
    upcoming = make_manifest(fingerprints=[on(CASES)[0].fingerprint])
    for selector, expected in (("latest", latest), ("latest~1", latest), ("latest~2", previous)):
        assert run_ids(RunSelector(Store(tmp_path)).baseline_before(selector, upcoming)) == [
            expected
        ]


def test_a_pinned_baseline_keeps_a_regression_from_becoming_the_norm(tmp_path):
    good = add_run(tmp_path, CASES)
    for _ in range(2):
        add_run(tmp_path, [result(1, 20), result(2)])
    assert compare("latest~1", "latest", store=tmp_path).exit_code == 0
    label_run(good, {"baseline": "approved"}, store=tmp_path)
    assert compare("baseline=approved", "latest", store=tmp_path).exit_code == 1
    assert label_run("baseline=approved", {"a": "b"}, ["baseline"], store=tmp_path).labels == {
        "a": "b"
    }
    with pytest.raises(UserError, match="matches several runs"):
        label_run("job=job", {"a": "b"}, store=tmp_path)


def test_a_selector_that_mixes_libraries_is_rejected_with_choices_that_work(tmp_path):
    first = add_run(tmp_path, on(CASES, library="13.1.0.3"))
    add_run(tmp_path, on(CASES, library="13.1.0.4"))
    add_run(tmp_path, on(CASES, driver="590", library="13.1.0.3"))
    for mixed in ("driver=580.1", "library=13.1.0"):
        with pytest.raises(UserError, match=r"library=13\.1\.0\.3, library=13\.1\.0\.4, latest"):
            compare(mixed, "driver=590", store=tmp_path)
    found = compare("driver=580.1,library=13.1.0.3", "driver=590", store=tmp_path)
    assert run_ids(found.base) == [first]

    add_run(tmp_path, on(CASES, "a") + on(CASES, "b"))
    with pytest.raises(UserError, match="environment=a, environment=b"):
        compare(first, "latest", store=tmp_path)


def test_a_run_is_never_its_own_baseline(tmp_path):
    earlier, _ = add_run(tmp_path, CASES), add_run(tmp_path, CASES)
    assert run_ids(compare("driver=580.1", "latest", store=tmp_path).base) == [earlier]
    with pytest.raises(UserError, match="select the same rows"):
        compare("latest", "latest", store=tmp_path)


def test_a_side_pools_its_newest_runs_and_no_pass_hides_a_failure(tmp_path):
    add_run(tmp_path, CASES)
    unfiltered = add_run(tmp_path, on(CASES, driver="590"))
    for outcome in ("pass", "pass", "crash", "pass", "pass", "pass"):
        add_run(tmp_path, on([result(1, outcome=outcome)], driver="590"), keywords="1x")
    comparison = compare("driver=580.1", "driver=590", store=tmp_path)
    assert verdicts(comparison) == {1: "broken", 2: "same"}
    assert len(run_ids(comparison.candidate)) == 6 and unfiltered in run_ids(comparison.candidate)
    assert "matches 1 more run" in comparison.notes[0]


def test_if_one_gpu_measured_both_sides_the_other_gpus_are_ignored(tmp_path):
    add_run(tmp_path, CASES)
    add_run(tmp_path, on([result(1, 9), result(2, 9)], card="GPU-fast"))
    add_run(tmp_path, on(CASES, driver="590"))
    assert verdicts(compare("driver=580.1", "driver=590", store=tmp_path)) == {1: "same", 2: "same"}


def compare_drivers(folder, **options):
    return compare("driver=580.1", "driver=590", store=folder, **options)


def test_a_slowdown_on_any_gpu_that_measured_both_sides_counts(tmp_path):
    for gpu, us in (("GPU-0", 15), ("GPU-1", 10)):
        add_run(tmp_path, on(CASES, card=gpu))
        add_run(tmp_path, on([result(1, us), result(2)], card=gpu, driver="590"))
    assert verdicts(compare_drivers(tmp_path)) == {1: "slower", 2: "same"}


def test_one_run_of_a_side_never_hides_what_another_shows(tmp_path):
    add_run(tmp_path, [result(m) for m in (1, 2, 3, 4)])
    add_run(tmp_path, [result(1, outcome="timeout")])
    first = [result(1, 50), result(2, outcome="crash"), result(3, error=1e-3), result(4, digest=2)]
    add_run(tmp_path, on(first, driver="590"))
    second = [result(1, 50), result(2, outcome="exact"), result(3), result(4)]
    waiver = KnownIssue("r", ("exact",), suites=("dense",))
    add_run(tmp_path, on(second, driver="590"), known_issues=(waiver,))
    gating = [
        each.flag for each in compare_drivers(tmp_path, gate_bits=True).findings if each.gates
    ]
    assert gating == ["broken", "less_accurate", "slower", "bits_changed"]


def test_a_jobs_thresholds_and_known_issues_apply_only_to_its_own_cases(tmp_path):
    waiver = KnownIssue("r", ("exact",), suites=("dense",))
    loose = {"criteria": Criteria(0.3), "known_issues": (waiver,)}
    for job, m, fields in (("a", 1, {}), ("b", 3, loose)):
        add_run(tmp_path, [result(m), result(m + 1)], job=job)
        after = [result(m, 12), result(m + 1, outcome="exact")]
        add_run(tmp_path, on(after, driver="590"), job=job, **fields)
    assert compare_drivers(tmp_path).cases["gates"].tolist() == [True, True, False, False]


def test_the_newest_pin_is_used_and_a_baseline_newer_than_the_candidate_gives_a_warning(tmp_path):
    with pytest.raises(UserError, match='nothing matches "baseline=approved"'):
        compare("baseline=approved", add_run(tmp_path, CASES), store=tmp_path)
    newer = add_run(tmp_path, on(CASES, library="13.6.0.2"), labels={"baseline": "approved"})
    older = label_run("latest~1", {"baseline": "approved"}, store=tmp_path)
    assert later_pins(older, store=tmp_path) == [newer]
    add_run(tmp_path, CASES)
    assert run_ids(compare("baseline=approved", "latest", store=tmp_path).base) == [newer]
    assert compare("latest~1", older.run_id, store=tmp_path).warnings == [
        "The baseline ran after the candidate."
    ]


def test_only_the_runs_that_are_compared_are_read(tmp_path, caplog):
    unread = add_run(tmp_path, on(CASES, driver="570"))
    add_run(tmp_path, CASES)
    add_run(tmp_path, on(CASES, driver="590"))
    Store(tmp_path).parts(unread)[0].write_bytes(b"junk")
    assert compare("driver=580.1", "job=job,driver=590", store=tmp_path).exit_code == 0
    with pytest.raises(UserError, match=r"the store has 570, 580\.1, 590"):
        compare("driver=470", "latest", store=tmp_path)
    assert not caplog.text
    assert load_results(unread, store=tmp_path).empty and "is damaged" in caplog.text


def test_a_side_with_no_rows_is_incomplete(tmp_path):
    add_run(tmp_path, CASES)
    add_run(tmp_path, CASES)
    assert compare("latest~1", "latest,status=fail", store=tmp_path).exit_code == 3
    assert compare("latest~1,status=fail", "latest", store=tmp_path).exit_code == 3
    assert compare("latest~1,status=fail", "latest,status=fail", store=tmp_path).exit_code == 3
