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
    """A bench for the test library with no fault.

    The library sums in order, which is the least accurate method that is still correct.
    """
    return make_bench(Cpu(), "blas", [ctypes.CDLL(str(faulty_library))])


@pytest.fixture
def faulty(faulty_library, monkeypatch, tmp_path):
    """A function that returns a bench for the test library with the named fault."""

    def bench(fault, **settings):
        monkeypatch.setenv("FAULT", fault)
        # Load a separate copy of the library, so that its call counter starts at zero.
        library = ctypes.CDLL(shutil.copy(faulty_library, tmp_path))
        return make_bench(Cpu(), "blas", [library], **settings)

    return bench
