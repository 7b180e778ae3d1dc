"""Tests the release gate: its decision for each SKU, the reasons, and the checks of a policy."""

from collections import Counter
from dataclasses import replace
from importlib.resources import files

import pytest

from farm.model.errors import UserError
from farm.model.rules.verdict import Criteria
from farm.model.run.plan import FILTERED, MASKED, SuiteCount
from farm.model.run.settings import Settings
from farm.store.location import Store
from farm.store.writer import write_run
from farm.workflows.plan import plan_job
from farm.workflows.qualify import qualify
from tests.support.comparisons import add_run, on, result
from tests.support.rows import make_manifest

CASES = [result(m) for m in range(1, 21)]
POLICY = 'baseline = "driver=580.1"\ncandidate = "driver=590"\n'


@pytest.fixture
def gate(write_job, tmp_path):
    """A function that runs the gate, with these further lines in its policy."""

    def run(lines='skus = "H100"\nsuites = "dense"', **options):
        return qualify(write_job(POLICY + lines, "policy.toml"), store=tmp_path, **options)

    return run


def both(folder, before=CASES, after=CASES, sku="NVIDIA H100 PCIe", **fields):
    """Store a baseline and a candidate. `fields` go into the candidate's manifest."""
    add_run(folder, on(before, sku=sku))
    add_run(folder, on(after, sku=sku, driver="590"), **fields)


def changed(count=1, **change):
    """Return `CASES` with a change applied to the first `count` of them."""
    return [result(m, **change) for m in range(1, count + 1)] + CASES[count:]


@pytest.mark.parametrize(
    "before, after, verdict, reason",
    [
        (CASES, CASES, "pass", None),
        (CASES, changed(us=5), "pass", None),
        (CASES, changed(2, us=10.19), "pass", None),
        (changed(outcome="exact"), CASES, "pass", None),
        (CASES, changed(us=20), "fail", "1 case slower by 2.0×"),
        (changed(outcome="exact"), changed(outcome="exact"), "fail", "1 case failing"),
        (CASES, [*CASES, result(99, suite="optional", outcome="crash")], "fail", "1 case failing"),
        (CASES, CASES[1:], "incomplete", "1 required case missing"),
        (CASES[1:], CASES, "incomplete", "1 required case without a result in the baseline"),
        (CASES, changed(outcome="no_memory"), "incomplete", "out of memory"),
        (changed(outcome="no_memory"), changed(outcome="no_memory"), "incomplete", "out of memory"),
        (changed(outcome="skipped"), changed(outcome="skipped"), "incomplete", "skipped"),
        (CASES, changed(verified=False), "incomplete", "1 required case not verified"),
        (CASES, changed(3, us=10.19), "incomplete", "inconclusive (3 of 20, and the limit is 10%)"),
        (CASES, changed(us=10.33), "incomplete", "1 required case probably slower"),
        (*[changed(20, outcome="unsupported")] * 2, "incomplete", 'nothing passed in "dense"'),
        (
            changed(verified=False),
            CASES,
            "incomplete",
            "1 required case not verified in the baseline",
        ),
        (
            changed(20, outcome="exact"),
            CASES,
            "incomplete",
            "no required case passed on both sides",
        ),
    ],
)
def test_the_decision_for_a_sku_and_its_reason(tmp_path, gate, before, after, verdict, reason):
    both(tmp_path, before, after)
    found = gate()
    (sku,) = found.skus
    assert (sku.verdict, found.exit_code) == (
        verdict,
        {"pass": 0, "fail": 1, "incomplete": 3}[verdict],
    )
    assert reason in sku.reasons[0] if reason else not sku.reasons


def test_every_required_sku_gets_a_decision_and_the_gate_takes_the_worst(tmp_path, gate):
    both(tmp_path)
    both(tmp_path, sku="NVIDIA A100")
    add_run(tmp_path, on(CASES, sku="NVIDIA L4"))
    found = gate('skus = ["H100", "A100", "L4", "A10"]')
    assert [(sku.sku, sku.verdict) for sku in found.skus] == [
        *(("NVIDIA H100 PCIe", "pass"), ("NVIDIA A100", "pass")),
        *(("NVIDIA L4", "incomplete"), ("A10", "incomplete")),
    ]
    assert found.verdict == "incomplete" and "the store has NVIDIA A100" in found.skus[2].reasons[0]
    assert found.headline == (
        'Incomplete: the policy "policy" could not be fully checked on 2 of 4 SKUs (2 passed).'
    )
    both(tmp_path, after=changed(outcome="crash"), sku="NVIDIA H100 NVL")
    assert (
        gate('skus = ["H100", "L4"]').headline
        == 'Failed: the policy "policy" is not met on 1 of 3 SKUs (1 incomplete, 1 passed).'
    )


def test_with_no_store_or_no_baseline_it_is_incomplete_and_a_failure_still_fails(tmp_path, gate):
    assert gate().verdict == "incomplete"
    add_run(tmp_path, on(CASES, driver="590"))
    found = gate()
    assert found.verdict == "incomplete" and "there is no baseline" in found.skus[0].reasons[0]
    add_run(tmp_path, on(changed(outcome="exact"), driver="590"))
    assert gate().verdict == "fail"


@pytest.mark.parametrize("why", [MASKED, FILTERED])
def test_cases_that_both_sides_left_out_are_not_a_pass(tmp_path, gate, why):
    both(tmp_path, suites=[SuiteCount("dense", 25, 20, dropped=Counter({why: 5}))])
    assert gate().skus[0].reasons == ['5 required cases masked or filtered out, in "dense"']
    assert (
        'does not have the required suite "llm"'
        in gate('skus = "H100"\nsuites = "llm"').skus[0].reasons[0]
    )


def test_a_paired_run_that_was_cut_short_is_not_a_pass(tmp_path, gate):
    results = on(CASES[:5], "a") + on(CASES[:5], "b", driver="590")
    fingerprints = list({each.fingerprint for each in results})
    run = make_manifest(rows=20, environments=("a", "b"), fingerprints=fingerprints)
    with write_run(Store(tmp_path), run, [each.entry for each in CASES]) as writer:
        writer.append(results)
    assert gate().skus[0].reasons == [
        f"run {run.run_id} lacks 30 of 40 planned rows (it has not finished)",
        "15 required cases missing",
    ]


def test_the_same_software_on_both_sides_is_not_a_pass(tmp_path, gate):
    add_run(tmp_path, CASES)
    add_run(tmp_path, on(CASES, vbios_version="2"))
    (reason,) = gate(baseline="latest~1", candidate="latest").skus[0].reasons
    assert "the same software" in reason


def test_a_sku_that_last_ran_an_earlier_release_is_not_a_pass(tmp_path, gate):
    for sku, release in (("A100", "13.4.0.1"), ("H100", "13.6.0.2")):
        add_run(tmp_path, on(CASES, "a", sku) + on(CASES, "b", sku, library=release))
    selectors = {"baseline": "latest,environment=a", "candidate": "latest,environment=b"}
    stale, fresh = gate('skus = ["A100", "H100"]', **selectors).skus
    assert stale.reasons == [
        "the candidate has cuBLAS 13.4.0.1 on this SKU, but 13.6.0.2 in its newest run"
    ]
    assert fresh.verdict == "pass"


def test_a_sku_that_last_ran_an_earlier_driver_is_not_a_pass(tmp_path, gate):
    for sku, driver in (("A100", "570.1"), ("A100", "570.2"), ("H100", "580.1"), ("H100", "580.2")):
        add_run(tmp_path, on(CASES, sku=sku, driver=driver))
    stale, fresh = gate('skus = ["A100", "H100"]', baseline="latest~1", candidate="latest").skus
    assert "driver 570.2 on this SKU" in stale.reasons[0] and fresh.verdict == "pass"


def test_one_sku_of_a_pattern_does_not_represent_another(tmp_path, gate):
    both(tmp_path)
    add_run(tmp_path, on(CASES, sku="NVIDIA H100 NVL"))
    assert [sku.verdict for sku in gate().skus] == ["pass", "incomplete"]


def test_a_required_suite_that_is_all_unsupported_needs_a_known_issue(tmp_path, gate):
    cases = [*CASES, result(99, outcome="unsupported", suite="fp8")]
    both(tmp_path, cases, cases)
    assert 'nothing passed in "fp8"' in gate('skus = "H100"').skus[0].reasons[0]
    known = 'known_issue = { reason = "r", waives = "unsupported", suite = "fp8" }'
    assert gate(f'skus = "H100"\n{known}').verdict == "pass"


def test_output_bits_that_gate_must_have_been_compared_and_modes_must_agree(tmp_path, gate):
    both(tmp_path, settings=Settings(seed=9))
    assert gate().verdict == "pass"
    assert "bits of 20 cases" in gate('skus = "H100"\ncompare.gate_bits = true').skus[0].reasons[0]
    add_run(
        tmp_path, on(CASES, sku="NVIDIA H100 PCIe", driver="590"), settings=Settings(cache="hot")
    )
    assert "hot cache" in gate().skus[0].reasons[0]


def test_a_job_cannot_widen_the_gate_and_the_policy_can(tmp_path, gate):
    both(tmp_path, after=changed(us=11), criteria=Criteria(0.5, {"dense": 0.5}))
    assert gate().verdict == "fail"
    for line in (
        'compare.threshold = "20%"',
        'thresholds.dense = "20%"',
        'known_issue = { reason = "r", waives = "slower", m = 1 }',
    ):
        assert gate(f'skus = "H100"\n{line}').verdict == "pass"


@pytest.mark.parametrize(
    "lines, message",
    [
        ("", "policy.toml: skus: this key is missing"),
        ("skus = []", "skus: the list is empty"),
        ('sku = "H100"', 'did you mean "skus"'),
        ('skus = "H100"\nthresholds.dens = "5%"', 'thresholds: unknown suite "dens"; did you mean'),
        ('skus = "H100"\ncompare.budget_s = 5', "belongs in the job"),
        ('skus = "H100"\ncompare.max_inconclusive = "500%"', "is above 100%"),
        (
            'skus = "H100"\nknown_issue = {reason = "r", waives = "exact", suite = "dens"}',
            'unknown suite "dens"',
        ),
    ],
)
def test_a_bad_policy_is_rejected(tmp_path, gate, lines, message):
    both(tmp_path)
    with pytest.raises(UserError, match=message):
        gate(lines)


def test_the_shipped_policy_passes_a_complete_run_of_the_shipped_job(tmp_path):
    job, plan = plan_job(files("jobs") / "release.toml", kind="gpu")
    cases = [result(m, suite=suite.name) for m, suite in enumerate(plan.suites, 1)]
    old, new = (environment.name for environment in job.environments)
    add_run(tmp_path, on(cases, old) + on(cases, new, library="13.6.0.2"), job=job.name)
    found = qualify(files("jobs") / "release-policy.toml", store=tmp_path)
    assert found.verdict == "pass" and set(found.policy.suites) == {s.name for s in plan.suites}


@pytest.mark.parametrize("us", [10, None])
def test_a_pass_without_times_says_so(tmp_path, gate, us):
    both(tmp_path, CASES, changed(20, us=us))
    found = gate('skus = "H100"\ncompare.max_inconclusive = "100%"')
    assert found.verdict == "pass" and ("times were not compared" in found.headline) == (not us)
    assert found.headline.startswith('Passed: the policy "policy" is met on 1 of 1 SKU')
    assert ("20 correct but not timed" in found.skus[0].comparison.tally) == (not us)


@pytest.mark.parametrize(
    "before, after, same",
    [
        (["a", "b=X"], ["b=X", "a"], True),
        (["a"], ["a", "cupy=X"], True),
        (["a", "b"], ["a=X", "b"], False),
    ],
)
def test_the_software_of_every_job_counts_in_any_order(gate, tmp_path, before, after, same):
    for release, runs in (("old", before), ("new", after)):
        for job, _, variables in (each.partition("=") for each in runs):
            axes = {"a": {}, "b": {"suite": "b", "n": 8}, "cupy": {"suite": "c", "backend": "cupy"}}
            results = [
                replace(each, fingerprint=replace(each.fingerprint, variables=variables or None))
                for each in on([result(m, **axes[job]) for m in range(1, 21)])
            ]
            add_run(tmp_path, results, job=job, labels={"release": release})
    found = gate(baseline="release=old", candidate="release=new")
    assert found.exit_code == (3 if same else 0)
    assert any("the same software" in gap for gap in found.skus[0].gaps) == same
