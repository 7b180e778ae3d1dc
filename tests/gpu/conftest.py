import pytest

from farm.devices.discovery import local_platform
from farm.devices.drivers import driver_of
from tests.support.benches import make_bench


@pytest.fixture(scope="session")
def gpu():
    return driver_of(local_platform()).open(0)


@pytest.fixture(scope="session")
def bench(gpu):
    return make_bench(gpu, "cublas")
