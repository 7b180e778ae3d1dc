"""Tests that the oracle raises no false alarm on a correct library."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from farm.model.run.result import Status
from tests.support.benches import make_case, measure, with_settings

sizes = st.one_of(st.integers(1, 9), st.integers(1, 90))
scalars = st.one_of(
    st.sampled_from([0.0, 1.0, -1.0, 0.5, 60_000.0, 1e-20]),
    st.floats(-1e3, 1e3).filter(lambda value: abs(value) > 1e-6),
)


@st.composite
def cases(draw):
    m, n = draw(sizes), draw(sizes)
    k = draw(st.one_of(sizes, st.integers(1, max(1, 20_000 // (m * n)))))
    dtype, out_dtype = draw(
        st.sampled_from(
            [(t, t) for t in ("f32", "f64", "f16", "bf16")] + [("f16", "f32"), ("bf16", "f32")]
        )
    )
    return make_case(
        (m, n, k),
        dtype,
        out_dtype=out_dtype,
        transpose=draw(st.sampled_from(["NN", "NT", "TN", "TT"])),
        layout=draw(st.sampled_from(["col", "row"])),
        alpha=draw(scalars),
        beta=draw(scalars),
        pad=draw(st.integers(0, 9)),
        init=draw(st.sampled_from(["normal", "uniform", "zeros", "ones", "sequential"])),
        **{f"offset_{name}": draw(st.integers(0, 5)) for name in "abc"},
    )


@settings(max_examples=200)
@given(case=cases(), seed=st.integers(0, 2**63 - 1), cache=st.sampled_from(["cold", "hot"]))
@pytest.mark.parametrize("library", ["openblas", "plain_loops"])
def test_a_correct_library_passes_any_case(request, library, case, seed, cache):
    reply = measure(with_settings(request.getfixturevalue(library), seed=seed, cache=cache), case)
    assert reply.failure is None
    assert reply.replicate.time_us > 0


@pytest.mark.parametrize("dtype", ["f32", "f64", "bf16"])
@pytest.mark.parametrize("scalar", [1e-20, 1e20])
def test_the_most_extreme_scalars_pass(openblas, dtype, scalar):
    for alpha, beta in ((scalar, 0.0), (scalar, 1 / scalar), (0.0, scalar)):
        case = make_case((40, 40, 1), dtype, alpha=alpha, beta=beta)
        assert measure(openblas, case).failure is None


@pytest.mark.parametrize("shape", [(1041, 999, 1), (1041, 1, 9999)])
def test_f16_passes_with_subnormal_results_and_with_long_sums(openblas, shape):
    assert measure(with_settings(openblas, time=False), make_case(shape, "f16")).failure is None


def test_variants_of_a_problem_share_their_operands(plain_loops):
    variants = [{}, {"transpose": "TT"}, {"layout": "row", "pad": 3}, {"offset_a": 1}]
    digests = {measure(plain_loops, make_case(**each)).verification.digest for each in variants}
    assert len(digests) == 1
    reseeded = measure(with_settings(plain_loops, seed=9), make_case())
    assert reseeded.verification.digest not in digests


@pytest.mark.parametrize(
    "axes, reason",
    [
        ({"compute": "tf32"}, "no tf32 compute"),
        ({"dtype": "f16", "compute": "f16"}, "no f16 compute"),
        ({"workspace": 0}, "cannot set workspace"),
        ({"pointer_mode": "device"}, "cannot set pointer_mode"),
        ({"algo": "1"}, "offers 1 instance"),
        ({"algo": "id=6"}, "no configuration"),
    ],
)
def test_an_axis_that_the_backend_does_not_implement_is_unsupported(openblas, axes, reason):
    failure = measure(openblas, make_case(**axes)).failure
    assert failure.status == Status.UNSUPPORTED and reason in failure.message
