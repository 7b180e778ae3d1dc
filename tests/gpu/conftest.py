import pytest

from tests.support.benches import make_bench


@pytest.fixture(scope="session")
def gpu():
    from farm.devices.cuda.device import Gpu

    return Gpu()


@pytest.fixture(scope="session")
def bench(gpu):
    return make_bench(gpu, "cublas")
