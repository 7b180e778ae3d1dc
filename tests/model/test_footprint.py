from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from farm.model.memory.layout import memory_needed, most_memory, place_graph, spare_output
from tests.support.benches import make_case


@given(
    shape=st.tuples(*[st.integers(1, 5000)] * 3),
    pad=st.integers(0, 10**6),
    offset=st.integers(0, 5000),
    setup=st.integers(0, 99),
    transpose=st.sampled_from(["NN", "NT", "TN", "TT"]),
    layout=st.sampled_from(["col", "row"]),
    cache=st.sampled_from(["cold", "hot"]),
    more=st.sampled_from(
        [{}, {"epilogue": "bias"}, {"batch": 3, "gap": 9}, {"batch": 5, "batch_mode": "pointers"}]
    ),
)
def test_operands_never_overlap_or_leave_the_memory_asked_for(
    shape, pad, offset, setup, transpose, layout, cache, more
):
    axes = {"transpose": transpose, "layout": layout, "pad": pad, **more}
    case = make_case(shape, "f16", **axes, offset_c=offset, out_dtype="f32", workspace=1001)
    case = case._replace(beta=setup % 2)
    operands = place_graph(case, "gpu", 0, cache, setup)
    in_order = operands.a, operands.b, *operands.extras, operands.c
    buffers = [each.copy(i) for each in in_order for i in range(each.copies)]
    buffers.append(spare_output(operands).c)
    assert 0 <= operands.workspace <= operands.workspace + case.workspace <= buffers[0].start
    assert all(first.end <= second.start for first, second in pairwise(buffers))
    assert buffers[-1].end <= memory_needed(case, "gpu", cache)
    assert (buffers[-1].end == memory_needed(case, "gpu", cache)) == (setup % 8 == 7)
    for each in buffers:
        last = each.address_of(each.rows - 1, each.cols - 1, each.batch - 1)
        assert each.start < each.pointer <= last < each.end


@given(
    st.lists(st.tuples(*[st.integers(1, 9000)] * 3), min_size=1), st.sampled_from(["cpu", "gpu"])
)
def test_the_most_memory_is_that_of_the_neediest_case(shapes, kind):
    cases = [make_case(shape) for shape in shapes]
    neediest = max(memory_needed(case, kind, "cold") for case in cases)
    assert most_memory(cases, {"blas": kind}, "cold") == neediest


def test_each_set_up_moves_the_workspace_too():
    places = {place_graph(make_case(), "gpu", 0, "cold", setup).workspace for setup in range(8)}
    assert len(places) == 8 and all(place % 256 == 0 for place in places)
