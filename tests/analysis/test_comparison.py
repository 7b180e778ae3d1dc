"""Tests the verdicts, findings, differences and headlines of comparisons of stored runs."""

from dataclasses import replace

import pytest

from farm.analysis.compare.findings import span
from farm.analysis.kernel_names import short_name
from farm.model.errors import UserError
from farm.model.rules.known_issue import KnownIssue
from farm.model.rules.verdict import Criteria
from farm.model.run.attempt import Purpose
from farm.model.run.settings import Settings
from farm.store.location import Store
from farm.store.writer import write_run
from farm.workflows.compare import compare
from tests.support.comparisons import add_run, compared, on, result, verdicts
from tests.support.rows import make_manifest

UNCHANGED = result(1)


@pytest.mark.parametrize(
    "before, after, verdict, code",
    [
        *(("pass", bad, "broken", 1) for bad in ("exact", "crash", "timeout", "unsupported")),
        ("unsupported", "exact", "broken", 1),
        ("exact", "pass", "fixed", 0),
        ("unsupported", "pass", "fixed", 0),
        ("exact", "crash", "same", 1),
        ("unsupported", "unsupported", "same", 0),
        ("exact", "unsupported", "same", 0),
        ("pass", None, "missing", 3),
        ("pass", "no_memory", "missing", 3),
        ("exact", "skipped", "missing", 3),
        ("skipped", "skipped", "missing", 0),
        (None, "pass", "new", 0),
        ("no_memory", "pass", "new", 0),
        (None, "exact", "new", 1),
    ],
)
def test_every_change_of_status_has_its_verdict_and_exit_code(
    tmp_path, before, after, verdict, code
):
    sides = (
        [UNCHANGED, result(2, outcome=each)] if each else [UNCHANGED] for each in (before, after)
    )
    comparison = compared(tmp_path, *sides)
    assert (verdicts(comparison), comparison.exit_code) == ({1: "same", 2: verdict}, code)
    assert comparison.findings and comparison.suites.at[0, "same"] == 1


def test_a_time_is_the_same_only_if_its_interval_is_inside_the_threshold(tmp_path):
    times = {1: 10.0, 2: 10.19, 3: 11.0, 4: 9.0}
    comparison = compared(
        tmp_path, list(map(result, times)), [result(*each) for each in times.items()]
    )
    assert verdicts(comparison) == {1: "same", 2: "inconclusive", 3: "slower", 4: "faster"}
    cases = comparison.cases
    assert cases["ratio"].tolist() == pytest.approx([1, 1.019, 1.1, 0.9])
    assert ((cases["low"] < cases["ratio"]) & (cases["ratio"] < cases["high"])).all()
    assert comparison.tally == "1 slower, 1 inconclusive, 1 faster, 1 same"
    assert comparison.headline == (
        "Failed: 1 slower by 10% out of 4 cases. Improved: 1 faster by 11%."
    )


KNOWN = {"known_issues": (KnownIssue("a bug", ("exact", "less_accurate"), suites=("dense",)),)}
WRONG = result(2, outcome="exact")


@pytest.mark.parametrize(
    "before, after, fields, headline, tally",
    [
        (
            [UNCHANGED, WRONG],
            [UNCHANGED, WRONG],
            KNOWN,
            "Passed: no new failures or slowdowns in 2 cases (1 waived by a known issue).",
            "1 failing with a known issue, 1 same",
        ),
        (
            [UNCHANGED, result(2, outcome="skipped")],
            [UNCHANGED, result(2, outcome="skipped")],
            {},
            "Passed: no new failures or slowdowns in the 1 case that ran.",
            "1 same, 1 not run",
        ),
        (
            [UNCHANGED],
            [result(1, verified=False)],
            {},
            "Passed: no new failures or slowdowns in 1 case, but the candidate was not verified.",
            "1 same; 1 not verified on one or both sides",
        ),
        (
            [UNCHANGED, result(2)],
            [UNCHANGED, result(2, verified=False)],
            {},
            "Passed: no new failures or slowdowns in 2 cases, but the candidate was not verified "
            "in 1 of them.",
            "2 same; 1 not verified on one or both sides",
        ),
        (
            [UNCHANGED, WRONG, result(3, 78), result(4, 20)],
            [result(m) for m in (1, 2, 3, 4)],
            {},
            "Passed: no new failures or slowdowns in 4 cases. "
            "Improved: 1 fixed and 2 faster by up to 7.8×.",
            "1 fixed, 2 faster, 1 same",
        ),
        (
            [UNCHANGED],
            [result(1, us=None)],
            {},
            "Passed: no new failures in 1 case, but times were not compared.",
            "1 correct but not timed",
        ),
        (
            [UNCHANGED, result(2)],
            [UNCHANGED],
            {},
            "Incomplete: the candidate did not run 1 of the baseline's cases.",
            "1 missing, 1 same",
        ),
        (
            [result(m) for m in (1, 2, 3, 64, 5, 6)],
            [
                *(result(1, outcome="crash"), WRONG, result(3, host=60)),
                *(result(64, us=20, error=1.0), result(5, digest=2)),
            ],
            KNOWN,
            "Failed: 1 broken, 1 slower by 2.0× and 1 slower on the host by 5.0× out of 6 cases "
            "(1 waived by a known issue). In addition, the candidate did not run 1 of the "
            "baseline's cases.",
            "1 broken, 1 broken with a known issue, 1 less accurate, 1 slower, 1 missing, 1 same; "
            "1 with different output bits; 1 with both a known issue and another problem",
        ),
        (
            [UNCHANGED, result(2)],
            [UNCHANGED, result(2, digest=2)],
            {"criteria": Criteria(gate_bits=True)},
            "Failed: 1 with different output bits out of 2 cases.",
            "2 same; 1 with different output bits",
        ),
    ],
    ids=[
        "known",
        "not run",
        "unverified",
        "partly",
        "gains",
        "untimed",
        "incomplete",
        "failed",
        "bits",
    ],
)
def test_a_headline_claims_only_what_was_checked_and_the_tally_accounts_for_every_case(
    tmp_path, before, after, fields, headline, tally
):
    comparison = compared(tmp_path, before, after, **fields)
    assert (comparison.headline, comparison.tally) == (headline, tally)


def test_a_suite_has_its_own_threshold_unless_one_is_given(tmp_path):
    def side(us):
        return [result(1, us), result(2, us, suite="loose")]

    criteria = Criteria(suite_thresholds={"loose": 0.15})
    assert verdicts(compared(tmp_path, side(10), side(11), criteria=criteria)) == {
        1: "slower",
        2: "same",
    }
    given = compare("latest~1", "latest", store=tmp_path, threshold=0.05)
    assert verdicts(given) == {1: "slower", 2: "slower"}


def test_what_was_not_measured_is_never_the_same_or_fixed(tmp_path):
    before = [result(1), result(2, us=None), result(3, outcome="exact")]
    after = [result(1, us=None), result(2), result(3, verified=False)]
    comparison = compared(tmp_path, before, after, criteria=Criteria(max_inconclusive=0.5))
    assert set(verdicts(comparison).values()) == {"inconclusive"} and comparison.exit_code == 3


def test_a_comparison_in_which_nothing_passed_on_both_sides_is_incomplete(tmp_path):
    unsupported = [result(outcome="unsupported")]
    assert compared(tmp_path, unsupported, unsupported).exit_code == 3


def test_a_gpu_comparison_in_which_every_time_is_inconclusive_is_incomplete(tmp_path):
    before, unclear = list(map(result, (1, 2, 3))), [result(m, 10.19) for m in (1, 2, 3)]
    assert compared(tmp_path, before, unclear).exit_code == 3
    mostly = compared(tmp_path, before, [before[0], *unclear[1:]])
    assert mostly.exit_code == 0 and "but most cases are inconclusive" in mostly.headline


def test_a_single_outlying_replicate_raises_no_alarm(tmp_path):
    def one_replicate(*times):
        found = [result(*each) for each in enumerate(times, 1)]
        return [replace(each, replicates=each.replicates[:1]) for each in found]

    assert verdicts(compared(tmp_path, one_replicate(10, 10), one_replicate(10.8, 30))) == {
        1: "inconclusive",
        2: "slower",
    }


def test_a_confirmation_that_was_cut_short_does_not_overrule_the_first_measurement(tmp_path):
    def measurement(old, new):
        return on([result(us=old)], "a") + on([result(us=new)], "b")

    fingerprints = [each.fingerprint for each in measurement(1, 1)]
    run = make_manifest(environments=("a", "b"), fingerprints=fingerprints)
    with write_run(Store(tmp_path), run, []) as writer:
        writer.append(measurement(12, 10))
        seen = []
        for number in range(1, 5):
            confirmation = [replace(each, purpose=Purpose.VISIT) for each in measurement(10, 12)]
            writer.append(confirmation, number)
            writer.flush()
            seen += verdicts(compare("environment=a", "environment=b", store=tmp_path)).values()
    assert seen == ["inconclusive"] * 3 + ["slower"]


def test_host_time_has_a_wider_threshold(tmp_path):
    after = [result(1, host=14), result(2, host=17), result(3, host=60)]
    comparison = compared(tmp_path, [result(m) for m in (1, 2, 3)], after)
    assert verdicts(comparison) == {1: "same", 2: "inconclusive", 3: "slower"}
    assert comparison.findings[0].text.startswith("1 case slower on the host by 5.0×")


def test_every_count_of_inconclusive_cases_agrees(tmp_path):
    """The third case is slower, and its host time is unclear. The last one was not timed."""
    after = [result(1, 10.19), result(2, host=17), result(3, 20, host=17), result(4, us=None)]
    before, criteria = list(map(result, range(1, 5))), Criteria(max_inconclusive=0)
    comparison = compared(tmp_path, before, after, criteria=criteria)
    assert comparison.tally == "1 slower, 2 inconclusive, 1 correct but not timed"
    assert "(2 inconclusive and 1 not timed of 4," in comparison.gaps[0]
    listed = [len(each.case_ids) for each in comparison.findings if each.flag == "inconclusive"]
    assert sum(listed) == comparison.suites.at[0, "inconclusive"] == 3


def test_only_a_clear_growth_in_error_is_less_accurate(tmp_path):
    before = [result(64), result(65), result(1, n=1), result(66, error=0.0), result(67)]
    after = [
        *(result(64, error=1.9e-6), result(65, error=3e-4), result(1, n=1, error=3e-5)),
        *(result(66, error=2e-8), result(67, us=5, error=3e-4)),
    ]
    expected = {64: "same", 65: "less_accurate", 1: "same", 66: "same", 67: "less_accurate"}
    assert verdicts(compared(tmp_path, before, after)) == expected


def test_changed_output_bits_are_reported_and_gate_on_request_unless_the_operands_differ(tmp_path):
    sides = [result()], [result(digest=2)]
    shown = compared(tmp_path, *sides)
    assert shown.exit_code == 0 and "1 same; 1 with different output bits" in shown.tally
    assert compare("latest~1", "latest", store=tmp_path, gate_bits=True).exit_code == 1
    assert compared(tmp_path, *sides, criteria=Criteria(gate_bits=True)).exit_code == 1
    reseeded = compared(tmp_path, *sides, {"gate_bits": True}, settings=Settings(seed=9))
    assert (reseeded.findings, reseeded.exit_code, reseeded.differences[0].field) == ([], 3, "seed")


def test_flagged_cases_become_a_few_findings_worst_first(tmp_path):
    def side(changed):
        for dtype in ("f16", "bf16"):
            for transpose in ("NN", "TN"):
                for m in (8, 16, 64, 256, 1024):
                    change = {}
                    if changed and (dtype, transpose) == ("bf16", "TN") and m <= 64:
                        change = {"us": 11.1 if m == 8 else 11.9, "kernel": "other"}
                    elif changed and m == 1024:
                        change = {"us": 30}
                    yield result(m, dtype=dtype, transpose=transpose, **change)

    comparison = compared(tmp_path, list(side(False)), list(side(True)))
    assert [finding.text for finding in comparison.findings] == [
        "4 cases slower by 3.0×: m = 1024; the same kernel, at about the same clock",
        "3 cases slower by 11 to 19%: bf16, TN, m ≤ 64; kernel gemm became other",
    ]


@pytest.mark.parametrize(
    "change, cause",
    [
        ({"grid": 8}, "the same kernel, but its grid 4x1x1 of 128x1x1 became 8x1x1 of 128x1x1"),
        ({"clock": 1700}, "the SM clock changed from 1,980 to 1,700 MHz"),
        ({"kernel": "unnamed", "grid": 8}, "different grids; the kernels' names are unknown"),
        ({"kernel": "unnamed"}, ""),
        ({"clock": 1965}, "the same kernel, at about the same clock"),
    ],
)
def test_a_slowdown_gets_the_cause_that_its_rows_show(tmp_path, change, cause):
    (finding,) = compared(tmp_path, [result()], [result(us=12, **change)]).findings
    assert finding.cause == cause


def test_many_changes_of_kernel_stay_a_few_findings(tmp_path):
    sizes = range(1, 41)
    after = [result(m, 12 + m, kernel="common" if m <= 20 else f"rare{m}") for m in sizes]
    rare, common = compared(tmp_path, list(map(result, sizes)), after).findings
    assert (len(common.case_ids), common.where) == (20, "m ≤ 20")
    assert len(rare.case_ids) == 20 and rare.cause.endswith("gemm became rare40")


def test_a_suites_mean_is_geometric_and_weighted(tmp_path):
    def side(us):
        return [
            result(1, us, weight=3),
            result(2),
            result(3, us, suite="even"),
            result(4, suite="even"),
        ]

    suites = compared(tmp_path, side(10), side(160)).suites.set_index("suite")
    assert suites["ratio"].to_dict() == pytest.approx({"dense": 8, "even": 4})


def test_every_difference_is_listed_and_an_unexpected_one_gives_a_warning(tmp_path):
    add_run(tmp_path, on([UNCHANGED], power_limit_w=700.0))
    add_run(tmp_path, on([UNCHANGED], power_limit_w=700.0, driver="590"))
    add_run(tmp_path, on([UNCHANGED], power_limit_w=500.0, driver="600"))
    assert not compare("driver=580.1", "driver=590", store=tmp_path).warnings
    both = compare("driver=590", "driver=600", store=tmp_path)
    assert [(each.field, each.base, each.candidate) for each in both.differences] == [
        ("driver_version", "590", "600"),
        ("power_limit_w", "700", "500"),
    ]
    assert both.warnings[0].endswith(": power limit.")
    assert "driver, power limit" in compare("latest~1", "latest", store=tmp_path).warnings[0]


def test_times_compare_within_one_sku_and_mode_and_a_lost_sku_is_missing(tmp_path):
    for other in ({"results": on([UNCHANGED], sku="L4")}, {"settings": Settings(cache="hot")}):
        with pytest.raises(UserError, match=r"one SKU and one timing mode.*H100 80GB HBM3 .cold"):
            compared(tmp_path, [UNCHANGED], other.pop("results", [UNCHANGED]), **other)
    two = on([result(1)], driver="1") + on([result(2, 99)], sku="L4", card="GPU-1", driver="1")
    comparison = compared(tmp_path, two, [result(1), result(2)])
    found = comparison.cases[["device_name", "m", "verdict"]].values.tolist()
    assert found[1:] == [["NVIDIA H100 80GB HBM3", 2, "new"], ["L4", 2, "missing"]]


@pytest.mark.parametrize(
    "axis, values",
    [
        ("workspace", [32 << 20, 0, 1024]),
        ("transpose", ["NN", "TN"]),
        ("dtype", ["f16", "f64"]),
        ("pad", [0, 3]),
    ],
)
def test_across_pairs_cases_that_differ_in_one_axis(tmp_path, axis, values):
    run = add_run(
        tmp_path,
        [
            result(m, m * (1 + i), **{axis: value})
            for m in (8, 16)
            for i, value in enumerate(values)
        ],
    )
    cases = compare(run, run, store=tmp_path, across=axis).cases
    assert cases["ratio"].tolist() == pytest.approx([*range(2, len(values) + 1)] * 2)
    assert not cases["paired"].any() and (cases["case_id"] != cases["base_case_id"]).all()


def test_across_takes_its_sides_from_the_selectors_and_rejects_an_unusable_axis(tmp_path):
    add_run(tmp_path, [result(us=10), result(us=20, workspace=0)])
    found = compare("workspace=none", "workspace=32MiB", store=tmp_path, across="workspace")
    assert found.cases["ratio"].tolist() == pytest.approx([0.5])
    for axis, message in (("wrokspace", 'did you mean "workspace"'), ("beta", "only the value 0")):
        with pytest.raises(UserError, match=message):
            compare("latest", "latest", store=tmp_path, across=axis)


def test_factors_and_kernel_names_are_formatted_briefly():
    assert [span(1.031, 1.031), span(1.4, 2.5), span(3.4, 18.7)] == [
        "3.1%",
        "40% to 2.5×",
        "3.4 to 19×",
    ]
    mangled = "_ZN7cutlass7Kernel2I9sgemm_128EEvNT_6ParamsE + _Z6reduceILi32EEv + nvjet_64x8"
    assert short_name(mangled) == "cutlass::Kernel2<sgemm_128> + reduce + nvjet_64x8"
