"""Tests variants, tuning, and how comparisons and the gate treat special cases and suites."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from farm.analysis.compare.times.speed import FALSE_ALARMS
from farm.analysis.run.tuning import TUNING_COLUMNS, best_instances, confirmed_gain
from farm.model.errors import NoMatch
from farm.model.rules.verdict import Criteria
from farm.model.run.plan import DISABLED, SuiteCount
from farm.model.run.result import Instance, Status, Sweep
from farm.workflows.compare import compare
from farm.workflows.qualify import qualify
from farm.workflows.results import load_results, load_side_by_side
from tests.support.comparisons import add_run, compared, on, result, verdicts


def test_variants_are_compared_with_the_passing_one_that_is_closest_to_the_defaults(tmp_path):
    add_run(
        tmp_path,
        [
            result(1, 20, backend="cupy", digest=2),
            result(1, 5, backend="cublas", layout="row"),
            result(1, 10, backend="cublas"),
            result(2, outcome="exact", batch=3),
            result(2, 10, batch=3, batch_mode="pointers"),
            result(3),
            result(3, transpose="TN"),
            # These two are not variants, because their biases run in different directions.
            result(4, epilogue="bias"),
            result(4, epilogue="bias", layout="row"),
        ],
    )
    found = load_side_by_side(store=tmp_path).astype(object).fillna("")
    assert found[["variant", "ratio", "same_bits", "note"]].to_numpy().tolist() == [
        ["cublas layout=col", 1.0, True, ""],
        ["cublas layout=row", 0.5, True, ""],
        ["cupy layout=col", 2.0, False, ""],
        ["batch_mode=strided", "", True, "fails where batch_mode=pointers passes"],
        ["batch_mode=pointers", 1.0, True, ""],
    ]
    assert load_side_by_side("status=fail", store=tmp_path)["status"].tolist() == ["fail", "pass"]
    with pytest.raises(NoMatch, match="no cases that differ"):
        load_side_by_side("latest,m=3", store=tmp_path)


def test_noise_does_not_win_and_a_real_gain_does():
    draw = np.random.default_rng(1)

    def wins(gain, noise):
        times = np.exp(noise * draw.standard_t(3, (2000, 2, 12))) * [[gain], [1]]
        return sum(bool(confirmed_gain(*each, FALSE_ALARMS / 100, 0.02)) for each in times)

    assert wins(1.0, 0.1) <= 1 and wins(1.01, 0.001) == 0
    assert wins(1.05, 0.005) > 1980


def swept(m, default="pass", challenger="pass", confirmed_us=5.0):
    """Return a sweep whose challenger took half the default's time, and then `confirmed_us`."""

    def instance(algo, status, time_us):
        passed = status == "pass"
        return Instance(
            algo, Status(status), None, None, algo, None, time_us * passed or None, None
        )

    noise = np.resize([0.999, 1.001], 12)
    instances = instance("default", default, 10.0), instance("0", challenger, 5.0)
    sweep = Sweep(instances, "0", tuple(10 * noise), tuple(confirmed_us * noise[::-1]))
    outcome = "pass" if default == challenger == "pass" else "exact"
    return replace(result(m, outcome=outcome, algo="all"), sweep=sweep)


def test_the_best_instance_is_correct_and_was_faster_in_new_replicates(tmp_path):
    rows = [
        swept(1),
        swept(2, confirmed_us=10.0),
        swept(3, challenger="fail"),
        swept(4, default="fail"),
    ]
    add_run(tmp_path, [*rows, swept(5, "fail", "fail"), result(6, outcome="unsupported")])
    best = best_instances(load_results(store=tmp_path, columns=TUNING_COLUMNS), Criteria())
    assert best["best"].tolist() == ["0", "default", "default", "0", None, None]
    assert best["gain"].tolist() == [pytest.approx(2), 1, 1, None, None, None]
    assert "did not confirm" in best["note"][1] and best["wrong"][2] == "0"


def test_a_contract_case_needs_no_time_to_be_the_same(tmp_path):
    cases = [result(1), result(2, None, kind="contract", probe="zero_m"), result(3, None)]
    assert verdicts(compared(tmp_path, cases, cases)) == {1: "same", 2: "same", 3: "inconclusive"}


def test_a_library_selects_the_other_backends_of_its_environment_too(tmp_path):
    for version, outcome in (("13.1.0.3", "pass"), ("13.6.0.2", "exact")):
        other = on([result(2, outcome=outcome, backend="cupy")], library="14.2.0")
        add_run(tmp_path, [*on([result(1)], library=version), *other])
    found = compare("library=13.1.0", "library=13.6.0", store=tmp_path)
    assert verdicts(found) == {1: "same", 2: "broken"}


@pytest.mark.parametrize("required, verdict", [("", "pass"), ('suites = "off"', "incomplete")])
def test_a_disabled_suite_blocks_only_a_gate_that_requires_it(
    write_job, tmp_path, required, verdict
):
    off = SuiteCount("off", 1, dropped=Counter({f"{DISABLED}it hangs": 1}))
    for driver in ("580", "590"):
        add_run(tmp_path, on([result()], driver=driver), suites=[SuiteCount("dense", 1, 1), off])
    policy = f'baseline = "driver=580"\ncandidate = "driver=590"\nskus = "H100"\n{required}'
    assert qualify(write_job(policy, "policy.toml"), store=tmp_path).verdict == verdict


def test_a_run_of_another_instance_does_not_pass_the_gate(write_job, tmp_path):
    for driver in ("580", "590"):
        add_run(tmp_path, on([result(algo="1")], driver=driver), instance_index=1)
    policy = write_job('baseline = "driver=580"\ncandidate = "driver=590"\nskus = "H100"')
    assert qualify(policy, store=tmp_path).verdict == "incomplete"
