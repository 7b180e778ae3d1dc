from math import ceil, log2

from hypothesis import given
from hypothesis import strategies as st

from farm.analysis.search.bisection import BisectOutcome, boundary, is_monotonic, search
from farm.analysis.search.symptom import symptom_of
from tests.support.comparisons import compared, result

GOOD, BAD, INCONCLUSIVE, UNUSABLE = BisectOutcome


def searched(truth, everything=False):
    outcomes, asked = [truth[0], *[None] * (len(truth) - 2), truth[-1]], []
    search(outcomes, lambda place: asked.append(place) or truth[place], everything)
    assert len(asked) == len(set(asked))
    return outcomes, asked


@given(st.integers(1, 60), st.integers(1, 60), st.permutations([GOOD, BAD]))
def test_one_change_is_found_in_few_steps(before, after, ends):
    outcomes, asked = searched([ends[0]] * before + [ends[1]] * after)
    assert boundary(outcomes) == (before - 1, before) and is_monotonic(outcomes)
    assert len(asked) <= ceil(log2(before + after)) + 2


@given(st.lists(st.sampled_from(BisectOutcome), max_size=30))
def test_whatever_the_versions_do_only_undecided_ones_lie_within_the_boundary(middle):
    truth = [GOOD, *middle, BAD]
    outcomes, _ = searched(truth)
    before, after = boundary(outcomes)
    assert (truth[before], truth[after]) == (GOOD, BAD)
    assert set(outcomes[before + 1 : after]) <= {INCONCLUSIVE, UNUSABLE}
    assert searched(truth, everything=True)[0] == truth


def test_a_fault_that_came_earlier_and_went_is_noticed():
    outcomes, _ = searched([GOOD, BAD, GOOD, GOOD, BAD])
    assert not is_monotonic(outcomes) and boundary(outcomes) == (0, 1)


def test_only_the_cases_that_are_worse_at_the_bad_end_decide(tmp_path):
    def against_good(name, *results):
        good = [result(1), result(2), result(3, outcome="exact")]
        return compared(tmp_path / name, good, list(results))

    failing = result(3, outcome="exact")
    symptom = symptom_of(against_good("ends", result(1, us=20), result(2), failing))
    assert len(symptom.cases) == 1 and symptom.needs_times
    other = symptom.read(against_good("other", result(1), result(2, outcome="exact"), failing))
    assert other[:3] == (GOOD, 0, 1)
    slow = symptom.read(against_good("slow", result(1, us=15), result(2), failing))
    assert slow.outcome == BAD and abs(slow.ratio - 1.5) < 0.01
    lacking = symptom.read(against_good("lacking", result(1, outcome="no_memory"), result(2)))
    assert lacking.outcome == INCONCLUSIVE
    refusing = symptom.read(against_good("refusing", result(1, outcome="unsupported"), result(2)))
    assert refusing.outcome == UNUSABLE
    wrong = symptom.read(against_good("wrong", result(1, outcome="exact"), result(2)))
    assert (wrong.outcome, wrong.unlike, slow.unlike) == (BAD, True, False)


def test_a_good_end_that_refuses_a_case_has_mended_nothing(tmp_path):
    ends = compared(tmp_path, [result(outcome="unsupported")], [result(outcome="exact")])
    assert symptom_of(ends).cases.empty
