"""Tests that the example backend in docs/backends.md works as written."""

import re
import sys
from pathlib import Path

import pytest

from farm import backends
from farm.devices.cpu import Cpu
from farm.model.run.result import Status
from tests.support.benches import make_bench, make_case, measure

PAGE = Path(__file__).parents[2] / "docs" / "backends.md"


@pytest.fixture
def bench(tmp_path, monkeypatch):
    (tmp_path / "matmul.py").write_text(
        re.search(r"```python\n(.*?)```", PAGE.read_text(), re.S)[1]
    )
    monkeypatch.setattr(backends, "__path__", [*backends.__path__, str(tmp_path)])
    assert backends.catalog()["matmul"] == "cpu"
    yield make_bench(Cpu(), "matmul")
    del sys.modules["farm.backends.matmul"]


@pytest.mark.parametrize("layout", ["col", "row"])
@pytest.mark.parametrize("transpose", ["NN", "NT", "TN", "TT"])
def test_the_example_backend_is_verified_and_timed(bench, transpose, layout):
    case = make_case((5, 7, 33), "f32", "matmul", 3, transpose=transpose, layout=layout, offset_a=1)
    reply = measure(bench, case)
    assert reply.failure is None and reply.verification.digest and reply.replicate.time_us > 0


@pytest.mark.parametrize("axes", [{"dtype": "f16"}, {"alpha": 2.0}, {"beta": 1.0}, {"batch": 2}])
def test_axes_that_the_example_backend_lacks_are_unsupported(bench, axes):
    assert measure(bench, make_case(backend="matmul", **axes)).failure.status is Status.UNSUPPORTED
