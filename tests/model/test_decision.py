import pytest

from farm.model.rules.decision import Decision, combine, decide


@pytest.mark.parametrize(
    ("failed", "complete", "text", "exit_code"),
    [
        (True, True, "fail", 1),
        (True, False, "fail", 1),
        (False, False, "incomplete", 3),
        (False, True, "pass", 0),
    ],
)
def test_any_failure_fails_and_a_pass_needs_everything_checked(failed, complete, text, exit_code):
    decision = decide(failed=failed, complete=complete)
    assert (decision, decision.exit_code) == (text, exit_code)


def test_combine_takes_the_worst_part_and_is_incomplete_without_parts():
    assert combine(Decision) is Decision.FAIL
    assert combine([Decision.PASS, Decision.INCOMPLETE]) is Decision.INCOMPLETE
    assert combine([Decision.PASS, Decision.PASS]) is Decision.PASS
    assert combine([]) is Decision.INCOMPLETE
