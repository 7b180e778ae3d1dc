import os

import pytest

from tests.support.rocm import build_rocm, built_once


@pytest.fixture(scope="session")
def rocm(tmp_path_factory):
    """The folder of the test doubles, which all test processes share."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    return built_once(shared / "rocm", build_rocm)
