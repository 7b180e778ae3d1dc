"""The verdict and the grid of a dashboard: no false alarm, and no silent pass."""

from datetime import timedelta

import pytest

from farm.analysis.overview.status import overall_status
from farm.analysis.overview.version_grid import grids_of
from farm.model.run.plan import SuiteCount
from farm.model.run.settings import Settings
from farm.store.location import Store
from farm.workflows._load.review import review_store
from tests.support.comparisons import SKU, add_run, on, result
from tests.support.stories import add_fleet_run


@pytest.fixture
def review(tmp_path):
    return lambda selector=None, runs=100: review_store(Store(tmp_path), selector, (), runs)


def pair_of(us=10.0, outcome="pass", **stack):
    return on([result(1, us, outcome), result(2)], **stack)


def states(review):
    """By SKU, the oldest version first."""
    (grid,) = grids_of(review)
    return {sku: [cell.state for cell in cells] for sku, cells in grid.cells.items()}


def an_hour_after(review):
    return review().runs[-1].started_at + timedelta(hours=1)


def test_an_unchanged_system_and_a_harmless_version_pass(tmp_path, review):
    for stack in ({}, {}, {"driver": "590"}, {"driver": "590", "library": "13.2.0.1"}):
        add_run(tmp_path, pair_of(**stack))
    assert overall_status(review()).headline == "Passed: no failure and no regression."
    assert states(review()) == {SKU: ["pass"] * 3}
    assert [(pair.base, pair.candidate) for pair in review().pairs] == [
        ("driver 580.1", "driver 590"),
        ("cuBLAS 13.1.0.3", "cuBLAS 13.2.0.1"),
    ]


def test_a_regression_stands_on_later_nights_until_a_version_mends_it(tmp_path, review):
    add_run(tmp_path, pair_of())
    first = add_run(tmp_path, pair_of(13.0, driver="590"))
    for _ in range(2):
        add_run(tmp_path, pair_of(13.0, driver="590"), baseline="latest~1")
    for found in (review(), review(runs=1)):
        (alert,) = overall_status(found).alerts
        assert (alert.state, alert.since.run_id) == ("regressed", first)
    add_run(tmp_path, pair_of(driver="591"))
    assert overall_status(review()).state == "pass"
    assert states(review()) == {SKU: ["pass", "regressed", "pass"]}
    assert overall_status(review(first)).state == "regressed"


def test_a_slowdown_with_no_new_version_is_found_against_the_run_before(tmp_path, review):
    for us in (10.0, 13.0):
        add_run(tmp_path, pair_of(us))
    (alert,) = overall_status(review()).alerts
    assert (alert.what, alert.changed) == ("1 case slower by 30%", [])


def test_a_failure_dates_from_the_first_run_of_its_unbroken_line(tmp_path, review):
    ids = [add_run(tmp_path, pair_of(outcome=each)) for each in ("crash", "pass", "crash", "crash")]
    (alert,) = overall_status(review()).alerts
    assert (alert.state, alert.since.run_id) == ("fails", ids[2])


def test_neither_a_selector_nor_a_later_run_of_a_few_cases_hides_a_failure(tmp_path, review):
    failed = add_run(tmp_path, pair_of(outcome="crash"))
    assert overall_status(review("latest,status=pass")).state == "fails"
    soon = review().runs[0].started_at.replace(hour=1)
    add_run(tmp_path, [result(2)], keywords="2x32", started_at=soon)
    assert overall_status(review()).alerts[0].run.run_id == failed
    assert states(review()) == {SKU: ["fails"]}
    add_run(tmp_path, pair_of(), started_at=soon.replace(hour=2))
    assert overall_status(review()).state == "pass"


def test_another_job_of_the_same_night_does_not_hide_a_failure(tmp_path, review):
    add_run(tmp_path, pair_of(outcome="exact"), job="first")
    add_run(
        tmp_path, pair_of(), job="second", started_at=review().runs[0].started_at.replace(hour=3)
    )
    assert overall_status(review()).state == "fails"
    assert overall_status(review("job=second")).state == "pass"


@pytest.mark.parametrize(
    "fields",
    [{"suites": [SuiteCount("dense", 3, 3)]}, {"baseline": "latest~1"}, {}],
    ids=["rows are missing", "the baseline is gone", "a part is damaged"],
)
def test_a_run_that_cannot_be_judged_whole_does_not_pass(tmp_path, review, fields):
    run_id = add_run(tmp_path, pair_of(), **fields)
    if not fields:
        Store(tmp_path).parts(run_id)[0].write_bytes(b"PAR1")
    assert overall_status(review()).state == "incomplete"
    assert states(review()) == {SKU: ["incomplete"]}


def test_a_trial_environment_and_a_canary_get_columns_of_their_own(tmp_path, review):
    usual = pair_of() + on([result(3)], card="GPU-1")
    add_fleet_run(
        tmp_path, usual + on([result(1, 20.0), result(2), result(3)], card="GPU-2", driver="590")
    )
    (pair,) = review().pairs
    assert pair.occasion == "canary" and states(review()) == {SKU: ["pass", "regressed"]}
    add_run(tmp_path, pair_of() + pair_of(outcome="exact", environment="new", library="13.2.0.1"))
    assert states(review()) == {SKU: ["pass", "regressed", "regressed"]}
    (alert,) = overall_status(review()).alerts
    assert (alert.environment, alert.what) == ("new", "1 case broken")


def test_a_few_cases_on_a_version_neither_pass_it_nor_blind_the_next_step(tmp_path, review):
    add_run(tmp_path, pair_of())
    add_run(tmp_path, on([result(2)], driver="585"), keywords="2x32")
    add_run(tmp_path, pair_of(20.0, driver="590"))
    (alert,) = overall_status(review()).alerts
    assert (alert.pair.base, alert.pair.candidate) == ("driver 580.1", "driver 590")
    assert states(review()) == {SKU: ["pass", "incomplete", "regressed"]}


@pytest.mark.parametrize(
    "fields",
    [{"keywords": "2x32"}, {"suites": [SuiteCount("dense", 2, 2)]}],
    ids=["-k", "cut short"],
)
def test_part_of_a_job_on_a_later_day_does_not_clear_its_failure(tmp_path, review, fields):
    failed = add_run(tmp_path, pair_of(outcome="crash"))
    add_run(tmp_path, [result(2)], **fields)
    assert [alert.run.run_id for alert in overall_status(review()).alerts] == [failed]


@pytest.mark.parametrize(
    "us, outcome, state", [(10.0, "exact", "fails"), (20.0, "pass", "regressed")]
)
def test_a_job_that_was_left_bad_is_named_after_another_has_passed(
    tmp_path, review, us, outcome, state
):
    add_run(tmp_path, pair_of(outcome=outcome), job="weekly")
    add_run(tmp_path, pair_of(us, outcome, driver="590"), job="weekly")
    add_run(tmp_path, pair_of(), job="smoke")
    standing = overall_status(review())
    assert standing.headline.endswith(" Not passing when last run: weekly.")
    assert (standing.state, [each.state for each in standing.earlier]) == ("pass", [state])


@pytest.mark.parametrize("baseline", [None, "latest~1"])
def test_a_second_slow_run_does_not_clear_the_first(tmp_path, review, baseline):
    add_run(tmp_path, pair_of())
    add_run(tmp_path, pair_of(driver="590"))
    first = add_run(tmp_path, pair_of(20.0, driver="590"))
    add_run(tmp_path, pair_of(20.0, driver="590"), baseline=baseline)
    (alert,) = overall_status(review()).alerts
    assert (alert.what, alert.since.run_id) == ("1 case slower by 2.0×", first)


def test_a_slowdown_with_no_new_version_stands_for_five_runs(tmp_path, review):
    for us in [10.0] * 3 + [20.0] * 5:
        add_run(tmp_path, pair_of(us))
    assert overall_status(review()).state == "regressed"
    add_run(tmp_path, pair_of(20.0))
    assert overall_status(review()).state == "pass"
    assert len(review().histories[0].events) == 1


def test_a_version_that_is_as_bad_as_the_last_does_not_clear_it(tmp_path, review):
    add_run(tmp_path, pair_of())
    first = add_run(tmp_path, pair_of(20.0, driver="590"))
    add_run(tmp_path, pair_of(20.0, driver="590", library="13.2.0.1"))
    (alert,) = overall_status(review()).alerts
    assert (alert.state, alert.since.run_id) == ("regressed", first)
    assert states(review()) == {SKU: ["pass", "regressed", "regressed"]}


def test_going_back_to_a_version_is_no_regression(tmp_path, review):
    for results in (pair_of(), pair_of(5.0, driver="590"), pair_of()):
        add_run(tmp_path, results)
    assert overall_status(review()).state == "pass"
    assert states(review()) == {SKU: ["pass", "pass"]}


def test_a_case_that_the_job_has_dropped_no_longer_counts(tmp_path, review):
    add_run(tmp_path, pair_of())
    add_run(tmp_path, pair_of(outcome="crash", driver="590"))
    add_run(tmp_path, on([result(2)], driver="590"))
    assert overall_status(review()).state == "pass"


def test_a_step_with_a_gap_is_incomplete_on_that_sku_alone(tmp_path, review):
    for driver, outcome in (("580.1", "pass"), ("590", "no_memory")):
        other = pair_of(driver=driver, sku="other", card="GPU-1")
        add_fleet_run(tmp_path, pair_of(outcome=outcome, driver=driver) + other)
    assert overall_status(review()).state == "incomplete"
    assert states(review()) == {SKU: ["pass", "incomplete"], "other": ["pass", "pass"]}


def test_a_step_from_a_damaged_run_does_not_pass(tmp_path, review):
    Store(tmp_path).parts(add_run(tmp_path, pair_of()))[0].write_bytes(b"PAR1")
    add_run(tmp_path, pair_of(driver="590"))
    assert overall_status(review()).state == "incomplete"


def test_a_run_in_another_timing_mode_does_nothing_over(tmp_path, review):
    hot = Settings(cache="hot")
    add_run(tmp_path, pair_of(), settings=hot)
    add_run(tmp_path, pair_of(20.0, driver="590"), settings=hot)
    add_run(tmp_path, pair_of(driver="590"), started_at=an_hour_after(review))
    assert overall_status(review()).state == "regressed"
    assert states(review()) == {SKU: ["pass", "regressed"]}


@pytest.mark.parametrize("trial", [{"environment": "new"}, {"driver": "590", "card": "GPU-2"}])
def test_a_run_without_the_trial_does_not_do_it_over(tmp_path, review, trial):
    add_fleet_run(tmp_path, pair_of() + pair_of(outcome="exact", **trial))
    add_run(tmp_path, pair_of(), started_at=an_hour_after(review))
    assert overall_status(review()).state in ("regressed", "fails")


def test_a_named_pair_counts_what_it_finds_broken(tmp_path):
    good, bad = add_run(tmp_path, pair_of()), add_run(tmp_path, pair_of(outcome="exact"))
    add_run(tmp_path, pair_of(outcome="exact"))
    found = review_store(Store(tmp_path), None, [(bad, "latest"), (good, bad)], 100)
    assert overall_status(found).headline == f"Regressed: 1 case on {SKU}."


@pytest.mark.parametrize("rows, pages", [(5000, 5), (5001, 3)])
def test_fewer_large_runs_get_pages(tmp_path, review, rows, pages):
    ids = [add_run(tmp_path, pair_of()) for _ in range(5)]
    ids.append(add_run(tmp_path, pair_of(), suites=[SuiteCount("dense", rows, rows)]))
    assert list(review().detailed) == ids[-pages:]
