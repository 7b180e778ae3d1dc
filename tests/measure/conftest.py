import ctypes
import shutil

import pytest

from farm.devices.cpu import Cpu
from tests.support.benches import make_bench


@pytest.fixture(scope="session")
def openblas():
    return make_bench(Cpu(), "blas")


@pytest.fixture(scope="session")
def plain_loops(faulty_library):
    """The test library with no fault: it sums in order, the least accurate way that is right."""
    return make_bench(Cpu(), "blas", [ctypes.CDLL(str(faulty_library))])


@pytest.fixture
def faulty(faulty_library, monkeypatch, tmp_path):
    def bench(fault, **settings):
        monkeypatch.setenv("FAULT", fault)
        # A copy of its own, whose count of calls starts at zero.
        library = ctypes.CDLL(shutil.copy(faulty_library, tmp_path))
        return make_bench(Cpu(), "blas", [library], **settings)

    return bench
