"""Tests the search through versions, and how a version is judged good or bad."""

from math import ceil, log2

from hypothesis import given
from hypothesis import strategies as st

from farm.analysis.search.bisection import BisectOutcome, boundary, is_monotonic, search
from farm.analysis.search.symptom import symptom_of
from farm.workflows.compare import compare
from tests.support.comparisons import add_run, compared, result

GOOD, BAD, INCONCLUSIVE, UNUSABLE = BisectOutcome


def searched(truth, everything=False):
    """Search versions whose real outcomes are `truth`. Return outcomes and tried indexes."""
    outcomes, tried = [truth[0], *[None] * (len(truth) - 2), truth[-1]], []
    search(outcomes, lambda index: tried.append(index) or truth[index], everything)
    assert len(tried) == len(set(tried))
    return outcomes, tried


@given(st.integers(1, 60), st.integers(1, 60), st.permutations([GOOD, BAD]))
def test_one_change_is_found_in_few_steps(before, after, ends):
    outcomes, tried = searched([ends[0]] * before + [ends[1]] * after)
    assert boundary(outcomes) == (before - 1, before) and is_monotonic(outcomes)
    assert len(tried) <= ceil(log2(before + after)) + 2


@given(st.lists(st.sampled_from(BisectOutcome), max_size=30))
def test_only_undecided_versions_lie_within_the_boundary(middle):
    truth = [GOOD, *middle, BAD]
    outcomes, _ = searched(truth)
    before, after = boundary(outcomes)
    assert (truth[before], truth[after]) == (GOOD, BAD)
    assert set(outcomes[before + 1 : after]) <= {INCONCLUSIVE, UNUSABLE}
    assert searched(truth, everything=True)[0] == truth


def test_a_fault_that_appeared_earlier_and_disappeared_is_noticed():
    outcomes, _ = searched([GOOD, BAD, GOOD, GOOD, BAD])
    assert not is_monotonic(outcomes) and boundary(outcomes) == (0, 1)


def test_only_the_cases_that_are_worse_at_the_bad_end_decide(tmp_path):
    def against_good(*results):
        return compare(good, add_run(tmp_path, list(results)), store=tmp_path)

    failing = result(3, outcome="exact")
    good = add_run(tmp_path, [result(1), result(2), failing])
    symptom = symptom_of(against_good(result(1, us=20), result(2), failing))
    assert len(symptom.cases) == 1 and symptom.needs_times
    other = symptom.read(against_good(result(1), result(2, outcome="exact"), failing))
    assert other[:3] == (GOOD, 0, 1)
    slow = symptom.read(against_good(result(1, us=15), result(2), failing))
    assert slow.outcome == BAD and abs(slow.ratio - 1.5) < 0.01
    not_run = symptom.read(against_good(result(1, outcome="no_memory"), result(2)))
    assert not_run.outcome == INCONCLUSIVE
    unsupported = symptom.read(against_good(result(1, outcome="unsupported"), result(2)))
    assert unsupported.outcome == UNUSABLE
    wrong = symptom.read(against_good(result(1, outcome="exact"), result(2)))
    assert (wrong.outcome, wrong.unlike, slow.unlike) == (BAD, True, False)


def test_a_case_that_the_good_version_does_not_support_is_not_part_of_the_symptom(tmp_path):
    ends = compared(tmp_path, [result(outcome="unsupported")], [result(outcome="exact")])
    assert symptom_of(ends).cases.empty
