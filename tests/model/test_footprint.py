from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from farm.model.memory.layout import max_memory_needed, memory_needed, place_graph, spare_output
from tests.support.benches import make_case


@given(
    shape=st.tuples(*[st.integers(1, 5000)] * 3),
    pad=st.integers(0, 10**6),
    offset=st.integers(0, 5000),
    replicate=st.integers(0, 99),
    transpose=st.sampled_from(["NN", "NT", "TN", "TT"]),
    layout=st.sampled_from(["col", "row"]),
    cache=st.sampled_from(["cold", "hot"]),
    extra_axes=st.sampled_from(
        [{}, {"epilogue": "bias"}, {"batch": 3, "gap": 9}, {"batch": 5, "batch_mode": "pointers"}]
    ),
)
def test_operands_do_not_overlap_and_fit_in_the_memory_needed(
    shape, pad, offset, replicate, transpose, layout, cache, extra_axes
):
    axes = {"transpose": transpose, "layout": layout, "pad": pad, **extra_axes}
    case = make_case(shape, "f16", **axes, offset_c=offset, out_dtype="f32", workspace=1001)
    case = case._replace(beta=replicate % 2)
    operands = place_graph(case, "gpu", 0, cache, replicate)
    in_order = operands.a, operands.b, *operands.extras, operands.c
    buffers = [each.copy(i) for each in in_order for i in range(each.copies)]
    buffers.append(spare_output(operands).c)
    assert 0 <= operands.workspace <= operands.workspace + case.workspace <= buffers[0].start
    assert all(first.end <= second.start for first, second in pairwise(buffers))
    assert buffers[-1].end <= memory_needed(case, "gpu", cache)
    assert (buffers[-1].end == memory_needed(case, "gpu", cache)) == (replicate % 8 == 7)
    for each in buffers:
        last = each.address_of(each.rows - 1, each.cols - 1, each.batch - 1)
        assert each.start < each.pointer <= last < each.end


@given(
    st.lists(st.tuples(*[st.integers(1, 9000)] * 3), min_size=1), st.sampled_from(["cpu", "gpu"])
)
def test_most_memory_is_the_maximum_over_the_cases(shapes, device_kind):
    cases = [make_case(shape) for shape in shapes]
    largest = max(memory_needed(case, device_kind, "cold") for case in cases)
    assert max_memory_needed(cases, {"blas": device_kind}, "cold") == largest


def test_each_replicate_also_moves_the_workspace():
    places = {
        place_graph(make_case(), "gpu", 0, "cold", replicate).workspace for replicate in range(8)
    }
    assert len(places) == 8 and all(place % 256 == 0 for place in places)


def test_the_second_gemm_of_a_concurrent_case_has_its_own_memory():
    large, small = make_case((512, 512, 512)), make_case((64, 64, 64), concurrent=True)
    extra = max_memory_needed([large, small], {"blas": "cpu"}, "cold")
    extra -= memory_needed(large, "cpu", "cold")
    assert 3 * 64 * 64 * 4 <= extra < 512 * 512 * 4
