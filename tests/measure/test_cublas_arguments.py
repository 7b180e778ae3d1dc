"""Tests the arguments that the `cublas` backend passes, with bindings that record them."""

import ctypes
from unittest.mock import Mock

import pytest

from farm.backends.cublas import Cublas
from farm.model.backend import Backend
from farm.model.memory.layout import place_graph
from tests.support.benches import make_case

HANDLE = 77


def launched(calls, api):
    """Return the name and the arguments of the function that each call runs."""
    api.reset_mock()
    for call in calls:
        call.launch()
    return [(name, arguments) for name, arguments, _ in api.method_calls]


@pytest.fixture
def backend():
    backend = object.__new__(Cublas)
    backend._api, backend._handle = Mock(), HANDLE
    return backend


def test_a_row_major_batch_is_passed_as_its_transpose(backend):
    case = make_case((5, 6, 7), "f16", "cublas", layout="row", transpose="TN", batch=3, beta=0.5)
    a, b, c, *_ = operands = place_graph(case, "gpu", 1 << 20, "cold", 0).copy(0)
    ((name, arguments),) = launched([backend.bind(case, operands)], backend._api)
    alpha, beta = arguments[6], arguments[15]
    assert name == "gemm_strided_batched_ex"
    assert [ctypes.c_float.from_address(each).value for each in (alpha, beta)] == [1, 0.5]
    assert arguments == (
        *(HANDLE, 0, 1, 6, 5, 7, alpha, b.pointer, 2, 6, 42, a.pointer, 2, 5, 35),
        *(beta, c.pointer, 2, 6, 30, 3, 68, -1),
    )


@pytest.mark.parametrize("cache", ["cold", "hot"])
@pytest.mark.parametrize("axes", [{}, {"layout": "row", "beta": 2.0}, {"batch": 2, "offset_b": 1}])
def test_binding_all_copies_at_once_gives_the_same_calls(backend, cache, axes):
    case = make_case((5, 6, 7), "bf16", "cublas", **axes)
    operands = place_graph(case, "gpu", 1 << 20, cache, 3, launches=4)
    one_by_one = launched(Backend.bind_copies(backend, case, operands, 4), backend._api)
    assert launched(backend.bind_copies(case, operands, 4), backend._api) == one_by_one
    assert len(set(one_by_one)) == (4 if cache == "cold" or case.beta else 1)
