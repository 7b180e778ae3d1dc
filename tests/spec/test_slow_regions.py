"""Tests the searches of a hunt for slowdowns on simulated times, and how draws are steered."""

import math
import random
from collections import Counter

import pytest

from farm.model.run.hunt import KnownKernel
from farm.spec.axis_ranges import AxisValues
from farm.spec.fuzzing.case_source import RandomCase
from farm.spec.fuzzing.nearby_cases import NearbyGenerator
from farm.spec.fuzzing.random_cases import CaseGenerator
from farm.spec.fuzzing.regions import RegionSearch
from farm.spec.fuzzing.remedies import remedies
from tests.spec.test_draws import SUPPORTED_AXES
from tests.support.benches import make_case

DRAWN = make_case((1040, 512, 3072), "bf16", "cublas", transpose="TN", beta=1.0, offset_a=8)


def generator(pinned=None, known=(), seed="1"):
    return CaseGenerator(seed, "gpu", pinned or {}, SUPPORTED_AXES, known)


def explored(slowdown_of, pinned=None):
    """Return the worst case and its region, when each ratio has 2% of noise."""
    noise = random.Random(0)
    source = CaseGenerator("1", "gpu", pinned or {}, SUPPORTED_AXES, timed=True)
    search = RegionSearch(
        source,
        RandomCase(DRAWN, {}),
        lambda x: (1 + slowdown_of(x)) * noise.uniform(0.98, 1.02),
        1.05,
    )
    worst = search.climb(DRAWN, math.inf)
    return worst, search.region(worst)


@pytest.mark.parametrize(
    "is_slow, text",
    [
        (lambda x: 1000 <= x.m <= 1203, "any dtype, any transpose, 1000 ≤ m ≤ 1203, any n, any k"),
        (
            lambda x: x.dtype in ("bf16", "f16") and x.transpose == "TN" and x.k > 2048 > 2 * x.n,
            "bf16 or f16, TN, any m, n ≤ 1023, k ≥ 2049",
        ),
        (
            lambda x: x.m == 1040 and x.n % 64 == 0 and 256 <= x.n < 1000 and x.beta,
            "any dtype, any transpose, m = 1040, 256 ≤ n ≤ 960 in steps of 64, any k, beta = 1.0",
        ),
    ],
)
def test_the_edges_of_a_region_are_found_exactly(is_slow, text):
    worst, region = explored(lambda case: 0.4 * bool(is_slow(case)))
    assert region.text == text and is_slow(worst) and worst.offset_a == 0
    assert region.has(DRAWN) and not region.has(DRAWN._replace(m=8, k=8))


def test_a_climb_reaches_the_worst_case_nearby():
    worst, _ = explored(lambda case: 2 / (1 + 4 * abs(math.log2(case.n / 128))))
    assert worst.n == 128


def test_an_axis_that_only_makes_it_worse_is_in_the_worst_case_but_not_in_the_region():
    worst, region = explored(lambda case: (case.m > 1000) * (1 + 2 * case.beta))
    assert worst.beta == 1 and region.text == "any dtype, any transpose, m ≥ 1001, any n, any k"


def test_a_search_stays_within_the_pinned_axes():
    pinned = {"m": range(16, 2049, 16), "n": (512, 8), "dtype": ("bf16",), "beta": (1.0,)}
    asked = []

    def slowdown_of(case):
        asked.append(case)
        return float(case.m > 700)

    _, region = explored(slowdown_of, {axis: AxisValues((x,)) for axis, x in pinned.items()})
    assert region.text == "bf16, any transpose, m ≥ 704, any n, any k, beta = 1.0"
    assert all(getattr(case, axis) in pinned[axis] for case in asked for axis in pinned)


def test_remedies_are_only_slightly_larger_and_the_least_intrusive_comes_first():
    found = remedies(make_case((4097, 40, 4096), "bf16", "cublaslt"), instances=2)
    assert [each.text for each in found] == [
        "pad lda to 4112 and ldc to 4112",
        *("pad m to 4104", "pad m to 4112", "pad m to 4224"),
        *("use algo = 0", "use algo = 1"),
    ]


def test_nearby_cases_keep_all_but_the_sizes_and_stay_within_a_factor_of_two():
    source = NearbyGenerator("1", "gpu", {}, [DRAWN._replace(lda=3072 + 64)])
    cases = [source.draw().case for _ in range(300)]
    for size in "mnk":
        ratios = {getattr(each, size) / getattr(DRAWN, size) for each in cases}
        assert 0.5 <= min(ratios) < 0.6 and 1.8 < max(ratios) <= 2
    assert {(x.dtype, x.transpose, x.beta, x.offset_a) for x in cases} == {("bf16", "TN", 1.0, 8)}
    assert all(each.lda % 16 == 0 and 64 <= each.lda - each.k < 80 for each in cases)


def test_what_is_always_refused_is_rarely_drawn_and_the_rest_still_is():
    source, late = generator(), Counter()
    for number in range(3000):
        case = source.draw().case
        is_fp8 = case.dtype in ("e4m3", "e5m2")
        source.refusals.record(case, is_fp8 and (case.backend == "cublas" or case.k % 16 > 0))
        late[case.backend] += is_fp8 and number >= 1000
    assert late["cublas"] < 0.1 * late["cublaslt"] and late["cublaslt"] > 150


def kernel_of(case):
    """A library with many kernels, some of which only rare combinations of axes reach."""
    sizes = (min(each.bit_length(), 12) // 2 for each in (case.m, case.n, case.k))
    return str((*sizes, case.transpose, case.epilogue == "gelu"))


def reached(source, count):
    """Return the kernels that a simulated hunt reaches, as a later one would get them."""
    counts, drafts = Counter(), {}
    for draw in (source.draw() for _ in range(count)):
        counts[key := (kernel_of(draw.case), draw.case.dtype)] += 1
        for text in source.record_kernels(draw, [key[0]]).values():
            drafts[key] = draw.case.backend, text
    return counts, [
        KnownKernel(b, key[1], key[0], counts[key], x) for key, (b, x) in drafts.items()
    ]


def test_after_an_upgrade_a_hunt_returns_to_the_kernels_that_it_knows():
    _, known = reached(generator(), 400)
    unchecked = [each._replace(cases=0) for each in known]
    fresh, upgraded = (reached(generator(known=x, seed="2"), 1000)[0] for x in ((), unchecked))
    again = [sum((x.kernel, x.dtype) in counts for x in known) for counts in (fresh, upgraded)]
    assert again[1] > 1.5 * again[0]


def test_stored_drafts_obey_the_pins_of_a_later_hunt():
    pinned = {"dtype": AxisValues((("f16",),)), "n": AxisValues((range(1, 9),))}
    source = generator(pinned, [x._replace(cases=0) for x in reached(generator(), 300)[1]])
    assert {(x.dtype, x.n < 9) for x in (source.draw().case for _ in range(200))} == {("f16", True)}


def test_one_disturbed_measurement_does_not_move_an_edge():
    disturbed = iter([0.6])

    def slowdown_of(case):
        if case.m == 999:
            return next(disturbed, 0)
        return 20 * (1000 <= case.m <= 1203)

    assert "1000 ≤ m ≤ 1203" in explored(slowdown_of)[1].text
